"""Making calls on a paused thread, which finds its own way back if the tracer dies.

Every call returns into the kernel's sigreturn, above a signal frame with all of the thread's state.
Frames in between hold calls that clean up. One request changes all registers, so at any moment the
thread is either where it was or on a course that leads there.

A tracer that lives stops the thread short of sigreturn and restores it itself, because sigreturn
makes the kernel forget how much of a time-out is left.
"""

from __future__ import annotations

import math
import signal
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from specprof.collectors.inject.borrowed_thread.calls import Call, Stack
from specprof.collectors.inject.borrowed_thread.pausing import Context, Thread
from specprof.collectors.inject.borrowed_thread.snippets import Snippets
from specprof.collectors.inject.borrowed_thread.tracee import (
    INTERRUPT,
    NT_PRSTATUS,
    SYSCALL,
    SYSCALL_STOP,
    InjectionError,
)

# The kernel takes away the handler of a fault that is blocked.
FAULTS: tuple[int, ...] = (signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE)
FAULTS += (signal.SIGTRAP, signal.SIGSYS)
BLOCKED = 2**64 - 1 - sum(1 << (n - 1) for n in (*FAULTS, signal.SIGKILL, signal.SIGSTOP))
CALL_TIMEOUT_S = 5.0


class Borrowed:
    def __init__(self, thread: Thread, snippets: Snippets) -> None:
        self._thread, self._snippets, self._saved = thread, snippets, thread.paused
        self._vector_state, self._mask = self._saved.vector_state(), thread.signal_mask()
        self._stack = Stack(thread, self._saved.sp)
        self._way_back = self._saved.push_way_back(self._stack, snippets, self._mask)
        self._is_away = False

    @property
    def was_on_a_course(self) -> bool:
        """It had not yet come back from an earlier tracer's calls."""
        return self._mask == BLOCKED

    def push(self, data: bytes) -> int:
        """Put a short argument for a system call on the stack."""
        return self._stack.push(data)

    def call(self, call: Call, then: Sequence[Call] = (), may_be_cut_short: bool = True) -> int:
        """Gives the result, a function's as a C int. Left alone, the thread goes on to `then`."""
        sp = self.set_course([call, *then])
        deadline = time.monotonic() + CALL_TIMEOUT_S if may_be_cut_short else math.inf
        now = self._run_to_syscall(deadline)
        if call.is_syscall:
            return self._run_to_syscall(deadline).result
        while now.pc != self._snippets["sigreturn"][1] or now.sp < sp:
            now = self._run_to_syscall(deadline)
        result = now.take_result_and_stay(self._snippets)
        self._run_to_syscall(deadline)
        return result

    def set_course(self, calls: Sequence[Call]) -> int:
        """Left alone, the thread makes these calls and returns. Gives the first's stack pointer."""
        sp = self._way_back
        for call in reversed(calls[1:]):
            registers = self._saved.registers_for(call, self._snippets, sp)
            sp = self._saved.push_frame(self._stack, self._snippets, registers, BLOCKED)
        registers = self._saved.registers_for(calls[0], self._snippets, sp)
        self._thread.set_register_set(NT_PRSTATUS, registers)
        if not self._is_away:
            self._is_away = True
            self._thread.set_signal_mask(BLOCKED)
        return sp

    def give_back(self) -> None:
        if not self._is_away:
            return
        self._thread.run_to_pause(time.monotonic() + CALL_TIMEOUT_S)
        self._thread.set_register_set(*self._vector_state)
        if (call := self._saved.call_before_restoring) is not None:
            self.call(call)
            self._thread.request(INTERRUPT)  # so that the kernel looks at the call's result
        self._thread.set_signal_mask(self._mask)
        self._saved.restore()

    def _run_to_syscall(self, deadline: float) -> Context:
        """Its entry into the next system call, or else its exit from this one."""
        thread = self._thread
        while True:
            stop = thread.run(SYSCALL, deadline)
            if stop.signal == SYSCALL_STOP:
                return thread.context()
            if stop.is_signal and stop.signal in FAULTS and thread.has_caused_its_signal():
                raise InjectionError("faulted in a call, which was undone")
            if stop.is_signal:
                thread.held_signals.append(stop.signal)
            elif time.monotonic() > deadline:
                raise InjectionError("did not finish a call in time, which was undone. Try again")


@contextmanager
def borrowed(thread: Thread, snippets: Snippets) -> Iterator[Borrowed]:
    """Puts back the registers, the vector state and the signal mask, whatever happens."""
    loan = Borrowed(thread, snippets)
    try:
        yield loan
    finally:
        loan.give_back()
