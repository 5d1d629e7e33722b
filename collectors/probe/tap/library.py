"""The tap's compiled code, loaded from memory."""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from ctypes import byref, c_char_p, c_int, c_uint8, c_uint32, c_uint64, c_void_p
from typing import Any

from specprof.collectors.probe.kernel_names import meaning_of
from specprof.collectors.probe.libraries import NotBuilt, NotLoaded, load_library
from specprof.collectors.probe.tap.sums import COPY_NAMES
from specprof.records import LONGEST_KERNEL_NAME, KernelClass

MOST_NAMES = 4096


class TapError(Exception):
    """Why kernels cannot be traced, or no longer."""


class Tap:
    """All but `begin_window` and the questions are for one thread at a time."""

    def __init__(self, image: bytes) -> None:
        self.code = code = _load(image)
        self.last_launch = c_uint32.in_dll(code, "tap_last_launch")
        self.last_decoded_launch = c_uint32.in_dll(code, "tap_last_decoded_launch")
        self.lost_records = c_uint32.in_dll(code, "tap_lost_records")
        self._name_count = c_uint32.in_dll(code, "tap_name_count")
        self._classes = (c_uint8 * MOST_NAMES).in_dll(code, "tap_classes")
        self._record = ctypes.addressof(c_uint64.in_dll(code, "tap_record"))
        code.tap_name.restype, code.tap_sum_step.restype = c_char_p, c_uint64
        self.begin_window: Callable[[], object] = code.tap_begin_window
        self.buffers_with_cupti: Callable[[], int] = code.tap_buffers_with_cupti
        self.is_half_full: Callable[[], int] = code.tap_is_half_full
        self._demangled = _demangler()
        self.reset()

    def reset(self) -> None:
        self.code.tap_reset(ctypes.pythonapi["madvise"])
        self._named = 0

    def decode(self, next_record: Any) -> list[str]:
        """Turn the buffers that CUPTI has filled into rows. Gives the names that are new."""
        self.code.tap_decode(next_record)
        names = []
        for number in range(self._named, self._name_count.value):
            name = self._demangled(self.code.tap_name(number))[:LONGEST_KERNEL_NAME]
            is_copy = number in COPY_NAMES
            self._classes[number] = KernelClass.COPY if is_copy else meaning_of(name).kernel_class
            names.append(name)
        self._named += len(names)
        return names

    def sum_step(self, edges: Sequence[int], follows_last: bool, wants_every_kernel: bool) -> bytes:
        """`edges` has the last launch at the step's start, each end of each phase, and its end."""
        ids = b"".join(edge.to_bytes(4, "little") for edge in edges)
        size_bytes = self.code.tap_sum_step(ids, len(edges), follows_last, wants_every_kernel)
        return ctypes.string_at(self._record, size_bytes)


def _load(image: bytes) -> ctypes.CDLL:
    try:
        return load_library(image)
    except NotBuilt:
        problem = "specprof was installed without a C compiler; install it again with one"
    except NotLoaded as error:
        problem = f"{error}; use --kernels 20"
    raise TapError(problem)


def _demangler() -> Callable[[bytes], str]:
    """CUPTI gives a C++ name as the linker has it. torch has loaded the library that reads it."""
    demangle, free = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"], ctypes.pythonapi["free"]
    demangle.restype, free.restype = c_void_p, None

    def demangled(name: bytes) -> str:
        if name.startswith(b"_Z") and (address := demangle(name, None, None, byref(c_int()))):
            name = ctypes.string_at(address)
            free(c_void_p(address))
        return name.decode(errors="replace")

    return demangled
