"""The ptrace requests that the injector makes, which are the same on every architecture."""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import time
from typing import NamedTuple

CONT, DETACH, SYSCALL = 7, 17, 24
GETSIGINFO, GETREGSET, SETREGSET, SEIZE, INTERRUPT = 0x4202, 0x4204, 0x4205, 0x4206, 0x4207
GETSIGMASK, SETSIGMASK = 0x420A, 0x420B
MARK_SYSCALL_STOPS, SYSCALL_STOP = 1, signal.SIGTRAP | 0x80
EVENT_STOP = 128
WAIT_ALL = 0x40000000
NT_PRSTATUS = 1
LARGEST_REGISTER_SET_BYTES = 32768
SIGINFO_INTS, SI_CODE_AT = 32, 2

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
_libc.ptrace.restype = ctypes.c_long


class IoVector(ctypes.Structure):
    _fields_ = [("base", ctypes.c_void_p), ("length", ctypes.c_size_t)]


class InjectionError(Exception):
    """The message goes on from "process N"."""


class Stop(NamedTuple):
    signal: int
    event: int

    @property
    def is_signal(self) -> bool:
        return not self.event and self.signal != SYSCALL_STOP


class Tracee:
    """A seized thread. SIGCHLD must be blocked in the caller, which waits for it."""

    def __init__(self, pid: int, memory_fd: int) -> None:
        self.pid = pid
        self._memory_fd = memory_fd
        self.held_signals: list[int] = []

    def request(self, request: int, address: object = None, data: object = None) -> None:
        if _libc.ptrace(request, self.pid, address, data) == -1:
            code = ctypes.get_errno()
            raise OSError(code, os.strerror(code))

    def read(self, address: int, size: int) -> bytes:
        return os.pread(self._memory_fd, size, address)

    def write(self, address: int, data: bytes) -> None:
        if os.pwrite(self._memory_fd, data, address) != len(data):
            raise InjectionError("did not take all that was written to its memory")

    def register_set(self, kind: int, most_bytes: int = LARGEST_REGISTER_SET_BYTES) -> bytes:
        buffer = ctypes.create_string_buffer(most_bytes)
        vector = IoVector(ctypes.addressof(buffer), most_bytes)
        self.request(GETREGSET, kind, ctypes.byref(vector))
        return buffer.raw[: vector.length]

    def set_register_set(self, kind: int, values: bytes) -> None:
        buffer = ctypes.create_string_buffer(values)
        self.request(SETREGSET, kind, ctypes.byref(IoVector(ctypes.addressof(buffer), len(values))))

    def signal_mask(self) -> int:
        mask = ctypes.c_uint64()
        self.request(GETSIGMASK, 8, ctypes.byref(mask))
        return mask.value

    def set_signal_mask(self, mask: int) -> None:
        self.request(SETSIGMASK, 8, ctypes.byref(ctypes.c_uint64(mask)))

    def has_caused_its_signal(self) -> bool:
        """As opposed to being sent it by a process."""
        info = (ctypes.c_int32 * SIGINFO_INTS)()
        self.request(GETSIGINFO, None, ctypes.byref(info))
        return bool(info[SI_CODE_AT] > 0)

    def wait(self, deadline: float | None) -> Stop | None:
        """The next stop, or None at the deadline."""
        while True:
            # It only looks: a signal whose stop has been collected is lost if the tracer dies.
            seen = os.waitid(os.P_PID, self.pid, WAIT_ALL | os.WEXITED | os.WNOHANG | os.WNOWAIT)
            if seen is not None:
                if seen.si_code != os.CLD_TRAPPED:
                    os.waitpid(self.pid, WAIT_ALL)  # so that its parent is told
                    raise ProcessLookupError(errno.ESRCH, "the process ended")
                return Stop(seen.si_status & 0xFF, seen.si_status >> 8)
            if deadline is not None and time.monotonic() > deadline:
                return None
            signal.sigtimedwait({signal.SIGCHLD}, 0.05)

    def run(self, how: int, deadline: float) -> Stop:
        """Resume until the next stop, which is forced at the deadline."""
        self.request(how)
        stop = self.wait(deadline)
        if stop is None:
            self.request(INTERRUPT)
            stop = self.wait(None)
        assert stop is not None
        return stop

    def run_to_pause(self, deadline: float) -> None:
        """From any stop, to one where all registers can be set. None of its own code runs."""
        while True:
            self.request(INTERRUPT)
            stop = self.run(CONT, deadline)
            if stop.event == EVENT_STOP:
                return
            self.held_signals.append(stop.signal)
