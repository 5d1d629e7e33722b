"""Phase times on a GPU, where the host only launches work: CUDA events, read once they are past.

Everything here runs on the model's thread. A query from another could break a graph capture.
"""

from __future__ import annotations

import _thread
import sys
from collections import deque
from collections.abc import Iterator
from time import monotonic_ns
from typing import Any, NamedTuple

ONLY_LAUNCHES = "where a host timer would see only the launch of the work"
MOST_MARKS_A_STEP = 512
MOST_STEPS_UNREAD = 64  # engines launch a step or two ahead; more means that the device hangs
LARGEST_OVERLAP_NS = 5000  # events on two streams that are joined can still swap by this much

Mark = tuple[Any, int]  # an event, and when the host recorded it


class Unread(NamedTuple):
    lane: int
    marks: list[Mark]  # each phase's start and end. Empty for idle time or an untimed step
    step: Any  # the tracker's own


class Reading(NamedTuple):
    """Device times, placed on the host's clock."""

    start_ns: int  # the end of the step before, so that the gap ahead of a step belongs to it
    marks_ns: list[int]


def find_gpu(named_index: int | None) -> int | str:
    """The GPU that the model runs on, or why that is unknown. The current one is the thread's."""
    cuda = sys.modules.get("torch.cuda")
    if cuda is None or not cuda.is_initialized():
        return f"the model runs on cuda without torch, {ONLY_LAUNCHES}"
    if named_index is not None:
        return named_index
    current: int = cuda.current_device()
    held_bytes = [cuda.memory_reserved(index) for index in range(cuda.device_count())]
    if held_bytes[current] < max(held_bytes):
        return f"the model is not on the thread's current GPU, {ONLY_LAUNCHES}"
    return current


class DeviceClock:
    def __init__(self, cuda: Any, gpu_index: int) -> None:
        self._cuda, self._gpu_index = cuda, gpu_index
        self._pool: list[Any] = []
        self._unread: deque[Unread] = deque()
        self._last: dict[int, Mark] = {}  # by lane: the previous step's end, and its placed time
        self._reading = _thread.allocate_lock()

    def emptied(self) -> DeviceClock:
        return DeviceClock(self._cuda, self._gpu_index)

    def mark(self) -> Mark | None:
        """None in a graph capture, which would take the event into the graph."""
        if self._cuda.is_current_stream_capturing():
            return None
        event = self._pool.pop() if self._pool else self._cuda.Event(enable_timing=True)
        event.record(self._cuda.current_stream(self._gpu_index))
        return event, monotonic_ns()

    def release(self, marks: list[Mark]) -> None:
        self._pool += (event for event, _ in marks)

    def add(self, step: Unread) -> None:
        self._unread.append(step)

    def read(self) -> Iterator[tuple[Any, Reading | None]]:
        """The steps that the device has finished, in order. This never waits for it."""
        if not self._unread or self._cuda.is_current_stream_capturing():
            return
        if not self._reading.acquire(False):
            return
        try:
            while self._unread:
                oldest = self._unread[0]
                is_past = all(event.query() for event, _ in reversed(oldest.marks))
                if not is_past and len(self._unread) <= MOST_STEPS_UNREAD:
                    break
                self._unread.popleft()
                yield oldest.step, self._finish(oldest, is_past)
        finally:
            self._reading.release()

    def _finish(self, step: Unread, is_past: bool) -> Reading | None:
        previous = self._last.pop(step.lane, None)
        reading = _place(previous, step.marks) if is_past and step.marks else None
        used = step.marks if previous is None else [previous, *step.marks]
        if reading is not None:
            self._last[step.lane] = used[-1][0], reading.marks_ns[-1]
            used = used[:-1]
        self.release(used)
        return reading


def _place(previous: Mark | None, marks: list[Mark]) -> Reading | None:
    event, at_ns = previous or marks[0]
    times_ns = [at_ns]
    for following, _ in marks:
        elapsed_ns = 0 if following is event else round(event.elapsed_time(following) * 1e6)
        if elapsed_ns < -LARGEST_OVERLAP_NS:
            return None  # the phases ran side by side, so they do not add up to a step
        times_ns.append(times_ns[-1] + max(elapsed_ns, 0))
        event = following
    # The clocks drift. An event fires after it is recorded and before it is read; lengths stay.
    late_ns = max(host_ns - at for (_, host_ns), at in zip(marks, times_ns[1:], strict=True))
    shift_ns = min(max(late_ns, 0), monotonic_ns() - times_ns[-1])
    return Reading(times_ns[0] + shift_ns, [at + shift_ns for at in times_ns[1:]])
