"""Borrowing the main thread of another process for a few function calls."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from specprof.collectors import machines
from specprof.collectors.inject import aarch64, x86_64
from specprof.collectors.inject.tracee import (
    CONT,
    DETACH,
    EVENT_STOP,
    INTERRUPT,
    MARK_SYSCALL_STOPS,
    SEIZE,
    SYSCALL,
    SYSCALL_STOP,
    InjectionError,
    IoVector,
    Tracee,
)
from specprof.collectors.inject.x86_64 import Registers

__all__ = ["InjectionError", "IoVector", "Registers", "Thread", "seized"]

STACK_GAP_BYTES = 512  # well clear of x86-64's 128-byte red zone
# The kernel takes away the handler of a fault that is blocked.
FAULTS: tuple[int, ...] = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
FAULTS += (signal.SIGTRAP, signal.SIGSYS)
ALL_SIGNALS_BUT_FAULTS = 2**64 - 1 - sum(1 << (number - 1) for number in FAULTS)
SAFE_POINT_TIMEOUT_S = 10.0
OTHER_TRACER_S = 0.5  # for the helper of another specprof, or of a killed one, to let go
BETWEEN_TRIES_S = 0.001
CALL_TIMEOUT_S = 5.0

Context = aarch64.Context | x86_64.Context


class Thread(Tracee):
    _saved: Context

    def __init__(self, pid: int, memory_fd: int, check_identity: Callable[[], None]) -> None:
        super().__init__(pid, memory_fd)
        self._check_identity = check_identity

    def seize_in_turn(self, deadline: float) -> None:
        while True:
            self._check_identity()  # a stranger that has taken the pid is not even paused
            try:
                return self.request(SEIZE, None, MARK_SYSCALL_STOPS)
            except PermissionError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(BETWEEN_TRIES_S)

    def stop_at_safe_point(self, unsafe_ranges: Sequence[Sequence[int]]) -> None:
        """In a system call, or outside CPython and libc, it cannot hold the pending-call lock."""
        deadline = time.monotonic() + SAFE_POINT_TIMEOUT_S
        self._interrupt(deadline)
        if self._context().is_before_syscall:
            # Let the kernel restart the call once. It then switches to one that remembers how
            # much of a timeout is left, where the original would start over.
            stop = self.run(SYSCALL, deadline)
            self.request(CONT, None, stop.signal if stop.is_signal else 0)
            self._interrupt(deadline)
        while True:
            now = self._context()
            is_inside = any(low <= now.pc < high for low, high in unsafe_ranges)
            if (now.is_in_syscall or not is_inside) and now.can_make_calls:
                return
            if time.monotonic() > deadline:
                raise InjectionError("never paused at a point that is safe to enter. Try again")
            # Each signal stops a traced thread, so under a fast timer it would never move on.
            self.request(DETACH)
            time.sleep(BETWEEN_TRIES_S)
            self.seize_in_turn(deadline)
            self._interrupt(deadline)

    @contextmanager
    def state_kept(self, wake: bool) -> Iterator[None]:
        """Put back the registers, the vector state and the signal mask, whatever happens."""
        self._saved = saved = self._context()
        vector_state, mask = saved.vector_state(), self.signal_mask()
        self.set_signal_mask(ALL_SIGNALS_BUT_FAULTS)
        try:
            yield
        finally:
            saved.restore()
            self.set_register_set(*vector_state)
            # A signal that came meanwhile must interrupt the wait. Handled before the call,
            # it would leave the thread waiting as if nothing had happened.
            has_entered = saved.is_before_syscall and self._run_to_syscall_stop()
            self.set_signal_mask(mask)
            if wake and has_entered:
                self.request(INTERRUPT)  # a call that would wait returns at once
                if self._run_to_syscall_stop():
                    self._context().end_wait()
            elif wake:
                saved.end_wait()

    def push(self, data: bytes) -> int:
        """Put a short argument on the stack, below the red zone and above any call's frame."""
        address = self._saved.sp - STACK_GAP_BYTES // 2
        self.write(address, data)
        return address

    def call(self, function: int, *arguments: int) -> int:
        """Run a function that returns to address 0. That fault is ours, and is not delivered."""
        self._saved.start_call(function, arguments, (self._saved.sp - STACK_GAP_BYTES) & ~0xF)
        deadline = time.monotonic() + CALL_TIMEOUT_S
        while True:
            stop = self.run(CONT, deadline)
            if stop.is_signal and stop.signal in FAULTS and self.has_caused_its_signal():
                now = self._context()
                if now.pc != 0:
                    raise InjectionError("faulted in a call, which was undone")
                return now.result
            if stop.is_signal:
                self.held_signals.append(stop.signal)
            elif time.monotonic() > deadline:
                raise InjectionError("did not finish a call in time, which was undone. Try again")

    def _context(self) -> Context:
        return aarch64.Context(self) if machines.is_aarch64() else x86_64.Context(self)

    def _run_to_syscall_stop(self) -> bool:
        """Its entry into the next system call, or else its exit from this one."""
        deadline = time.monotonic() + CALL_TIMEOUT_S
        while (stop := self.run(SYSCALL, deadline)).signal != SYSCALL_STOP:
            if stop.is_signal:
                self.held_signals.append(stop.signal)
            if time.monotonic() > deadline:
                return False
        return True

    def _interrupt(self, deadline: float) -> None:
        while True:
            # Any stop uses up the request, so it is made again after each signal.
            self.request(INTERRUPT)
            stop = self.wait(deadline + 1)
            if stop is None:
                raise InjectionError("is stuck in the kernel and did not pause. Try again")
            if stop.event != EVENT_STOP:
                self.request(CONT, None, stop.signal)
            elif stop.signal == signal.SIGTRAP:
                return
            else:
                raise InjectionError(f"is stopped. Continue it with `kill -CONT {self.pid}`")


@contextmanager
def seized(pid: int, check_identity: Callable[[], None] = lambda: None) -> Iterator[Thread]:
    """Trace the main thread alone: before 3.13, only it runs pending calls promptly."""
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        thread = Thread(pid, memory.fileno(), check_identity)
        thread.seize_in_turn(time.monotonic() + OTHER_TRACER_S)
        try:
            yield thread
        finally:
            # A thread that never stopped refuses this; the kernel lets it go when we exit.
            with suppress(ProcessLookupError):
                thread.request(DETACH)
                for held in thread.held_signals:
                    os.kill(pid, held)
