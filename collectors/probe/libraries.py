"""Loading specprof's compiled code from memory. It arrives with the probe's source."""

from __future__ import annotations

import _thread
import os
import re
from contextlib import suppress
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctypes import CDLL

MFD_CLOEXEC_AND_SEALING = 3  # as the injector asks for them, so a seccomp filter has allowed that


class NotBuilt(Exception):
    """specprof was installed without a compiler."""


class NotLoaded(Exception):
    """Why the server cannot load it."""


def unpacked(packed_image: str) -> bytes:
    import binascii

    try:
        import zlib
    except ImportError:
        raise NotLoaded("the server's Python has no zlib") from None
    return zlib.decompress(binascii.a2b_base64(packed_image))


def loaded_library(name: str) -> CDLL | None:
    """One that the process has already. A second copy of CUPTI would crash it."""
    import ctypes

    try:
        return ctypes.CDLL(name, os.RTLD_NOLOAD | os.RTLD_NOW)
    except OSError:
        return None


def load_library(image: bytes) -> CDLL:
    """It stays for the life of the process, so a later attach finds it by its own name."""
    found = re.search(rb"libspecprof-\w+-\w+\.so", image)
    if found is None:
        raise NotBuilt
    try:
        import ctypes
    except ImportError:
        raise NotLoaded("the server's Python has no ctypes") from None
    name = found[0].decode()
    if not (library := loaded_library(name)):
        with suppress(OSError):
            # Through libc, since conda's Python lacks os.memfd_create.
            fd = ctypes.pythonapi["memfd_create"](found[0], MFD_CLOEXEC_AND_SEALING)
            try:
                if os.pwrite(fd, image, 0) == len(image):
                    # The loader remembers paths, and the server might use /proc/self/fd/N later.
                    library = ctypes.CDLL(f"/proc/self/task/{_thread.get_native_id()}/fd/{fd}")
            finally:
                os.close(fd)
    if library is None:
        raise NotLoaded(
            "the server cannot load specprof's C code: it is barred from running code in memory, "
            "or has another kind of processor"
        )
    return library
