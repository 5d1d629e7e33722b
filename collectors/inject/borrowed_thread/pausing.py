"""Pausing the main thread of another process where it is safe to borrow, unnoticed."""

from __future__ import annotations

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

from specprof.collectors import architectures
from specprof.collectors.inject.borrowed_thread import aarch64, x86_64
from specprof.collectors.inject.borrowed_thread.sighting import Sighting, sight, wait_for_sleep
from specprof.collectors.inject.borrowed_thread.tracee import (
    CONT,
    DETACH,
    EVENT_STOP,
    INTERRUPT,
    MARK_SYSCALL_STOPS,
    SEIZE,
    SYSCALL,
    SYSCALL_STOP,
    InjectionError,
    Stop,
    Tracee,
)
from specprof.collectors.inject.syscalls import may_be_half_done
from specprof.collectors.procfs import has_handler, process_status

SAFE_POINT_TIMEOUT_S = 10.0
OTHER_TRACER_S = 0.5  # for the helper of another specprof, or of a killed one, to let go
BETWEEN_TRIES_S = 0.001
STORM_SIGNALS = 2  # after so many, another is sure to come and end a wait

Context = aarch64.Context | x86_64.Context


class Thread(Tracee):
    paused: Context  # where `stop_at_safe_point` has left it

    def __init__(self, pid: int, memory_fd: int, check_identity: Callable[[], None]) -> None:
        super().__init__(pid, memory_fd)
        self._check_identity = check_identity
        self._sighting: Sighting | None = None
        self._handled_signals = 0

    def context(self) -> Context:
        return aarch64.Context(self) if architectures.is_aarch64() else x86_64.Context(self)

    def seize_in_turn(self, deadline: float) -> None:
        while True:
            if architectures.is_aarch64():
                wait_for_sleep(self.pid)
            self._sighting = self._sight_outside_transfer()
            try:
                return self.request(SEIZE, None, MARK_SYSCALL_STOPS)
            except PermissionError:
                if time.monotonic() > deadline:
                    raise
            time.sleep(BETWEEN_TRIES_S)

    def _sight_outside_transfer(self) -> Sighting | None:
        """A pause would end a transfer half-way, and C code may take the rest for done."""
        deadline = time.monotonic() + SAFE_POINT_TIMEOUT_S
        while True:
            self._check_identity()  # a stranger that has taken the pid is not even paused
            sighting = sight(self.pid)
            if sighting is None or not may_be_half_done(sighting.words[0], sighting.words[1:7]):
                return sighting
            if time.monotonic() > deadline:
                raise InjectionError(
                    "is waiting in a transfer of data, which a pause could cut short. "
                    "Try again while it has traffic and its output is being read"
                )
            time.sleep(BETWEEN_TRIES_S)

    def pause(self) -> Context:
        """Wherever it is: enough to look at it, but not to borrow it."""
        return self._interrupt(time.monotonic() + SAFE_POINT_TIMEOUT_S)

    def stop_at_safe_point(self, unsafe_ranges: Sequence[Sequence[int]]) -> None:
        """In a system call, or outside CPython and libc, it cannot hold the pending-call lock."""
        deadline = time.monotonic() + SAFE_POINT_TIMEOUT_S
        while True:
            now = self._interrupt(deadline)
            # In a storm, a signal would always come before the call could be entered.
            is_calm = self._handled_signals < STORM_SIGNALS
            if isinstance(now, aarch64.Context) and now.is_before_syscall and is_calm:
                now = self._enter_syscall(now, deadline)
            is_inside = any(low <= now.pc < high for low, high in unsafe_ranges)
            is_safe = now.is_in_syscall or not is_inside
            if is_safe and not (now.is_before_syscall and is_calm) and now.can_make_calls:
                self.paused = now
                return
            if time.monotonic() > deadline:
                raise InjectionError("never paused at a point that is safe to enter. Try again")
            # Each signal stops a traced thread, so under a fast timer it would never move on.
            self.request(DETACH)
            time.sleep(BETWEEN_TRIES_S)
            self.seize_in_turn(deadline)

    def _interrupt(self, deadline: float) -> Context:
        while True:
            # Any stop uses up the request, so it is made again after each signal.
            self.request(INTERRUPT)
            stop = self.wait(deadline + 1)
            if stop is None:
                raise InjectionError("is stuck in the kernel and did not pause. Try again")
            now = self._see(stop)
            if stop.event != EVENT_STOP:
                self.request(CONT, None, stop.signal)
            elif stop.signal == signal.SIGTRAP:
                return now
            else:
                raise InjectionError(f"is stopped. Continue it with `kill -CONT {self.pid}`")

    def _see(self, stop: Stop) -> Context:
        """Being traced can make a wait fail, even for a signal that the thread ignores."""
        now = self.context()
        if isinstance(now, x86_64.Context):
            now.mend_wait()
        elif stop.is_signal and has_handler(process_status(self.pid), stop.signal):
            self._sighting = None  # the wait is meant to fail
            self._handled_signals += 1
        else:
            now.mend_wait(self._sighting)
        return now

    def _enter_syscall(self, before: aarch64.Context, deadline: float) -> Context:
        stop = self.run(SYSCALL, deadline)
        if stop.signal != SYSCALL_STOP:
            self._see(stop)
            self.request(CONT, None, stop.signal if stop.is_signal else 0)
            return self._interrupt(deadline)
        self.request(INTERRUPT)  # a call that would wait returns at once
        self.run(SYSCALL, deadline)
        does_wait = before.learn_whether_it_waits()
        self.run_to_pause(deadline)
        return before if does_wait else self.context()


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
