"""Phase times on a GPU, where the host only launches work: CUDA events, read once they are past.

Everything here runs on the model's thread. A query from another could break a graph capture.
`channel.device_times` places the readings on the host's clock.
"""

from __future__ import annotations

import _thread
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from struct import Struct
from time import monotonic_ns
from typing import Any

from specprof.collectors.probe.core.cuda_calls import (
    MOST_MARKS_A_STEP,
    MOST_STEPS_UNREAD,
    CudaCalls,
)
from specprof.collectors.probe.core.lane import Lane
from specprof.collectors.probe.step_records import READING_FIELDS
from specprof.records import SPAN_FIELDS


def is_timed(lane: Lane) -> bool:
    """Whether a step that has ended has an event at each end of each span."""
    return lane.measured != 0 and len(lane.marks) * len(SPAN_FIELDS) == 2 * lane.span_words


class Events:
    def __init__(self, cuda: CudaCalls) -> None:
        self._cuda = cuda
        self._pool: list[Any] = []
        # Each has the step before's last event, if any, the step's own, its record and `tap_step`.
        self._unread: deque[tuple[list[Any], list[Any], bytes | None, int]] = deque()
        self._reading = _thread.allocate_lock()

    def mark(self, lane: Lane) -> None:
        """A graph capture would take the event into the graph. That step is not timed."""
        cuda = self._cuda
        if len(lane.marks) >= MOST_MARKS_A_STEP or cuda.is_capturing():
            lane.measured = 0
            return
        stream = cuda.stream_with(cuda.stream_handle())
        event = self._pool.pop() if self._pool else cuda.new_event()
        cuda.record(event, stream)
        lane.marks.append(event)

    def add(self, lane: Lane, timing: bytes | None) -> None:
        """Without a record, it is idle time."""
        if timing is None or not is_timed(lane):
            self._pool += lane.marks
            lane.marks.clear()
        self._unread.append((lane.last_mark[:], lane.marks[:], timing, lane.tap_step))
        lane.last_mark[:] = lane.marks[-1:]

    def read(self, send: Callable[[bytes, int], None]) -> None:
        """Sends the steps that the device has finished, in order. This never waits for it."""
        cuda = self._cuda
        if not self._unread or not self._reading.acquire(False):
            return
        try:
            is_allowed = not cuda.is_capturing()
            while is_allowed and self._unread:
                last, marks, timing, tap_step = self._unread[0]
                events = last + marks
                is_past = not marks or all(map(cuda.query, reversed(events)))
                if not is_past and len(self._unread) <= MOST_STEPS_UNREAD:
                    break
                self._unread.popleft()
                reading = b""
                if marks and is_past:
                    gaps_ms = [] if last else [0.0]
                    gaps_ms += map(cuda.elapsed_ms, events, events[1:])
                    reading = _reading_packer(len(marks))(monotonic_ns(), len(last), *gaps_ms)
                self._pool += last + marks[:-1]  # the next step is timed from the last of them
                if timing is not None:
                    send(timing + reading, tap_step)
        finally:
            self._reading.release()


@lru_cache(maxsize=64)
def _reading_packer(marks: int) -> Callable[..., bytes]:
    return Struct(f"{len(READING_FIELDS)}n{marks}d").pack
