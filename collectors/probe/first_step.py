"""Catching the first step of a small script that `specprof run` started.

Such a script can make its engine and use it within a millisecond, which no polling would see.
So its main thread lets the probe look before each line that it reaches for the first time.
"""

from __future__ import annotations

import _thread
import sys
import time
from _thread import allocate_lock  # the real one, even if gevent comes later
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import CodeType, FrameType
from typing import Any

from specprof.collectors.probe.interruptions import is_interruption

LONGEST_TRACE_S = 10.0
LONGEST_HANDOVER_S = 1.0
RECHECK_S = 0.01


class FirstLines:
    def __init__(self, is_looking: Callable[[], bool]) -> None:
        self._is_looking = is_looking
        self._alarm = _held_lock()  # released to end the probe's sleep
        self._waiting: list[_thread.LockType] = []
        self._deadline = time.monotonic() + LONGEST_TRACE_S
        self._was_refused = False
        self._seen: set[tuple[CodeType, int]] = set()
        self._libraries = ("<frozen", "<specprof", f"{sys.prefix}/lib", f"{sys.base_prefix}/lib")

    def sleep(self, duration_s: float) -> None:
        """On the probe's thread, between two looks."""
        self._alarm.acquire(timeout=duration_s)

    @contextmanager
    def looking(self) -> Iterator[None]:
        """On the probe's thread, around a look."""
        waiting = [self._waiting.pop() for _ in range(len(self._waiting))]
        try:
            yield
        finally:
            for lock in waiting:
                lock.release()

    def start(self) -> None:
        """On the main thread. An earlier probe may still be leaving, with its thread and tracer."""
        tracer = sys.gettrace()
        if tracer is not None and getattr(tracer, "__qualname__", "") != self._trace.__qualname__:
            return
        give_up_at = time.monotonic() + LONGEST_HANDOVER_S
        while self._is_wanted() and _has_other_threads() and time.monotonic() < give_up_at:
            _held_lock().acquire(timeout=RECHECK_S)  # a seccomp filter could kill for a sleep
        if not self._is_over():
            self._set_tracer(self._trace)

    def _is_wanted(self) -> bool:
        has_time = time.monotonic() < self._deadline and not sys.is_finalizing()
        may_meet_dynamo = "torch" in sys.modules  # which must not find a tracer
        return has_time and not (may_meet_dynamo or self._was_refused) and self._is_looking()

    def _is_over(self) -> bool:
        # Before 3.13, a traced frame writes its variables back over what another thread has just
        # stored in them.
        return _has_other_threads() or not self._is_wanted()

    def _set_tracer(self, tracer: Callable[..., Any] | None) -> None:
        try:
            sys.settrace(tracer)
        except BaseException as error:  # an audit hook may raise anything
            if is_interruption(error):
                raise
            self._was_refused = True

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if self._is_over():
            if not self._was_refused and sys.gettrace() == self._trace:
                self._set_tracer(None)
            return None
        if event == "call" and frame.f_code.co_filename.startswith(self._libraries):
            return None
        if event == "line" and (frame.f_code, frame.f_lineno) not in self._seen:
            self._seen.add((frame.f_code, frame.f_lineno))
            self._let_probe_look()
        return self._trace

    def _let_probe_look(self) -> None:
        looked = _held_lock()
        self._waiting.append(looked)
        if self._alarm.locked():
            self._alarm.release()
        while not (self._is_over() or looked.acquire(timeout=RECHECK_S)):
            pass


def _has_other_threads() -> bool:
    """Besides the main thread, which is not counted, and this probe's."""
    return _thread._count() > 1


def _held_lock() -> _thread.LockType:
    lock = allocate_lock()
    lock.acquire()
    return lock
