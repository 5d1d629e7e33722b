"""Borrowing the main thread of another process for a few function calls, on x86-64."""

from __future__ import annotations

import ctypes
import errno
import os
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

CONT, GETREGS, SETREGS, DETACH = 7, 12, 13, 17
GETREGSET, SETREGSET, SEIZE, INTERRUPT = 0x4204, 0x4205, 0x4206, 0x4207
GETSIGMASK, SETSIGMASK = 0x420A, 0x420B
EVENT_STOP = 128
WAIT_ALL = 0x40000000
NT_X86_XSTATE = 0x202
XSTATE_BYTES = 32768
DIRECTION_FLAG = 0x400
STACK_GAP_BYTES = 512  # well clear of the 128-byte red zone
NOT_IN_SYSCALL = -1
RESTART_CODES = (-512, -513, -514, -516)
ALL_SIGNALS_BUT_SEGV = (2**64 - 1) & ~(1 << (signal.SIGSEGV - 1))
ARGUMENT_REGISTERS = ("rdi", "rsi", "rdx", "rcx", "r8", "r9")
REGISTER_NAMES = (
    "r15 r14 r13 r12 rbp rbx r11 r10 r9 r8 rax rcx rdx rsi rdi orig_rax rip cs eflags rsp ss "
    "fs_base gs_base ds es fs gs"
)
SAFE_POINT_TIMEOUT_S = 10.0
CALL_TIMEOUT_S = 5.0

_libc = ctypes.CDLL(None, use_errno=True)
_libc.ptrace.argtypes = (ctypes.c_long, ctypes.c_long, ctypes.c_void_p, ctypes.c_void_p)
_libc.ptrace.restype = ctypes.c_long


class Registers(ctypes.Structure):
    _fields_ = [(name, ctypes.c_int64) for name in REGISTER_NAMES.split()]


class IoVector(ctypes.Structure):
    _fields_ = [("base", ctypes.c_void_p), ("length", ctypes.c_size_t)]


class InjectionError(Exception):
    """The message goes on from "process N"."""


class Thread:
    """A seized thread. SIGCHLD must be blocked in the caller, which waits for it."""

    def __init__(self, pid: int, memory_fd: int) -> None:
        self.pid = pid
        self._memory_fd = memory_fd
        self._saved = Registers()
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

    def stop_at_safe_point(self, unsafe_ranges: Sequence[Sequence[int]]) -> None:
        """In a system call, or outside CPython and libc, it cannot hold the pending-call lock."""
        deadline = time.monotonic() + SAFE_POINT_TIMEOUT_S
        while True:
            self._interrupt(deadline)
            now = self._registers()
            if now.orig_rax >= 0 or not any(low <= now.rip < high for low, high in unsafe_ranges):
                return
            if time.monotonic() > deadline:
                raise InjectionError("never paused at a point that is safe to enter. Try again")
            self.request(CONT)
            time.sleep(0.001)

    @contextmanager
    def state_kept(self, wake: bool) -> Iterator[None]:
        """Put back the registers, the vector state and the signal mask, whatever happens."""
        self._saved = saved = self._registers()
        xstate = ctypes.create_string_buffer(XSTATE_BYTES)
        vector = IoVector(ctypes.addressof(xstate), XSTATE_BYTES)
        mask = ctypes.c_uint64()
        self.request(GETREGSET, NT_X86_XSTATE, ctypes.byref(vector))
        self.request(GETSIGMASK, 8, ctypes.byref(mask))
        self.request(SETSIGMASK, 8, ctypes.byref(ctypes.c_uint64(ALL_SIGNALS_BUT_SEGV)))
        try:
            yield
        finally:
            if wake and saved.orig_rax >= 0 and saved.rax in RESTART_CODES:
                saved.rax, saved.orig_rax = -errno.EINTR, NOT_IN_SYSCALL
            self.request(SETREGS, None, ctypes.byref(saved))
            self.request(SETREGSET, NT_X86_XSTATE, ctypes.byref(vector))
            self.request(SETSIGMASK, 8, ctypes.byref(mask))

    def push(self, data: bytes) -> int:
        """Put a short argument on the stack, below the red zone and above any call's frame."""
        address = int(self._saved.rsp) - STACK_GAP_BYTES // 2
        self.write(address, data)
        return address

    def call(self, function: int, *arguments: int) -> int:
        """Run a function that returns to address 0. That fault is ours, and is not delivered."""
        registers = Registers.from_buffer_copy(self._saved)
        registers.rsp = ((self._saved.rsp - STACK_GAP_BYTES) & ~0xF) - 8
        self.write(registers.rsp, bytes(8))
        for name, value in zip(ARGUMENT_REGISTERS, arguments, strict=False):
            setattr(registers, name, value)
        registers.rip, registers.rax, registers.orig_rax = function, 0, NOT_IN_SYSCALL
        registers.eflags &= ~DIRECTION_FLAG
        self.request(SETREGS, None, ctypes.byref(registers))
        deadline, gave_up = time.monotonic() + CALL_TIMEOUT_S, False
        while True:
            self.request(CONT)
            stop = self._wait(deadline)
            if stop is None:
                self.request(INTERRUPT)
                gave_up, stop = True, self._wait(None)
            assert stop is not None
            stop_signal, event = stop
            if stop_signal == signal.SIGSEGV and not event:
                registers = self._registers()
                if registers.rip != 0:
                    raise InjectionError("faulted in a call, which was undone")
                return int(registers.rax)
            if not event:
                self.held_signals.append(stop_signal)
            if gave_up:
                raise InjectionError("did not finish a call in time, which was undone. Try again")

    def _registers(self) -> Registers:
        registers = Registers()
        self.request(GETREGS, None, ctypes.byref(registers))
        return registers

    def _interrupt(self, deadline: float) -> None:
        while True:
            # Any stop uses up the request, so it is made again after each signal.
            self.request(INTERRUPT)
            stop = self._wait(deadline + 1)
            if stop is None:
                raise InjectionError("is stuck in the kernel and did not pause. Try again")
            stop_signal, event = stop
            if event != EVENT_STOP:
                self.request(CONT, None, stop_signal)
            elif stop_signal == signal.SIGTRAP:
                return
            else:
                raise InjectionError(f"is stopped. Continue it with `kill -CONT {self.pid}`")

    def _wait(self, deadline: float | None) -> tuple[int, int] | None:
        """The next stop's signal and ptrace event, or None at the deadline."""
        while True:
            pid, status = os.waitpid(self.pid, WAIT_ALL | os.WNOHANG)
            if pid:
                if not os.WIFSTOPPED(status):
                    raise ProcessLookupError(errno.ESRCH, "the process ended")
                return os.WSTOPSIG(status), status >> 16
            if deadline is not None and time.monotonic() > deadline:
                return None
            signal.sigtimedwait({signal.SIGCHLD}, 0.05)


@contextmanager
def seized(pid: int) -> Iterator[Thread]:
    """Trace the main thread alone: before 3.13, only it runs pending calls promptly."""
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        thread = Thread(pid, memory.fileno())
        thread.request(SEIZE)
        try:
            yield thread
        finally:
            # A thread that never stopped refuses this; the kernel lets it go when we exit.
            with suppress(ProcessLookupError):
                thread.request(DETACH)
                for held in thread.held_signals:
                    os.kill(pid, held)
