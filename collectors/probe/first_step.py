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

LONGEST_TRACE_S = 10.0
RECHECK_S = 0.01


class FirstLines:
    def __init__(self, is_looking: Callable[[], bool]) -> None:
        self._is_looking = is_looking
        self._alarm = allocate_lock()  # released to end the probe's sleep
        self._alarm.acquire()
        self._waiting: list[_thread.LockType] = []
        self._deadline = time.monotonic() + LONGEST_TRACE_S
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
        """On the main thread."""
        if sys.gettrace() is None and not self._is_over():
            sys.settrace(self._trace)

    def _is_over(self) -> bool:
        # Dynamo must not meet a tracer. Nor must the server's threads: before 3.13, a traced
        # frame writes its variables back over what another thread has just stored in them.
        is_alone = "torch" not in sys.modules and _thread._count() <= 1
        has_time = time.monotonic() < self._deadline and not sys.is_finalizing()
        return not (is_alone and has_time and self._is_looking())

    def _trace(self, frame: FrameType, event: str, _: Any) -> Any:
        if self._is_over():
            if sys.gettrace() == self._trace:
                sys.settrace(None)
            return None
        if event == "call" and frame.f_code.co_filename.startswith(self._libraries):
            return None
        if event == "line" and (frame.f_code, frame.f_lineno) not in self._seen:
            self._seen.add((frame.f_code, frame.f_lineno))
            self._let_probe_look()
        return self._trace

    def _let_probe_look(self) -> None:
        looked = allocate_lock()
        looked.acquire()
        self._waiting.append(looked)
        if self._alarm.locked():
            self._alarm.release()
        while not (self._is_over() or looked.acquire(timeout=RECHECK_S)):
            pass
