"""Phase times on a GPU, where the host only launches work: CUDA events, read once they are past.

Everything here runs on the model's thread. A query from another could break a graph capture.
`channel.device_times` places the readings on the host's clock.
"""

from __future__ import annotations

import _thread
import sys
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from struct import Struct
from time import monotonic_ns
from typing import Any

from specprof.collectors.probe.declare import look_up
from specprof.collectors.probe.step_records import READING_FIELDS

ONLY_LAUNCHES = "where a host timer would see only the launch of the work"
MOST_MARKS_A_STEP = 512
MOST_STEPS_UNREAD = 64  # engines launch a step or two ahead; more means that the device hangs
MOST_STREAMS = 256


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
        # The Python around these in `torch.cuda` takes longer than they do.
        inner = look_up(sys.modules.get("torch"), "_C")
        event = look_up(inner, "_CudaEventBase") or cuda.Event
        self._record, self._query, self._elapsed_ms = event.record, event.query, event.elapsed_time
        self._is_capturing = (
            look_up(inner, "_cuda_isCurrentStreamCapturing") or cuda.is_current_stream_capturing
        )
        self._handle = look_up(inner, "_cuda_getCurrentRawStream") or cuda.current_stream
        self._stream_with = lru_cache(MOST_STREAMS)(lambda _: cuda.current_stream(gpu_index))
        self._pool: list[Any] = []
        # Each has the last event of the step before, if any, then the step's own, and the step.
        self._unread: deque[tuple[list[Any], list[Any], Any]] = deque()
        self._last: dict[int, list[Any]] = {}  # by thread
        self._reading = _thread.allocate_lock()

    def emptied(self) -> DeviceClock:
        return DeviceClock(self._cuda, self._gpu_index)

    def mark(self, marks: list[Any]) -> bool:
        """False in a graph capture, which would take the event into the graph."""
        if len(marks) >= MOST_MARKS_A_STEP or self._is_capturing():
            return False
        event = self._pool.pop() if self._pool else self._cuda.Event(enable_timing=True)
        self._record(event, self._stream_with(self._handle(self._gpu_index)))
        marks.append(event)
        return True

    def release(self, marks: list[Any]) -> None:
        self._pool += marks
        marks.clear()

    def add(self, thread: int, marks: list[Any], step: Any) -> None:
        """Without marks, it is a step that was not timed, or idle time."""
        self._unread.append((self._last.pop(thread, []), marks[:], step))
        if marks:
            self._last[thread] = marks[-1:]

    def read(self, send: Callable[[Any, bytes], None]) -> None:
        """Sends the steps that the device has finished, in order. This never waits for it."""
        if not self._unread or self._is_capturing() or not self._reading.acquire(False):
            return
        try:
            while self._unread:
                last, marks, step = self._unread[0]
                events = last + marks
                is_past = not marks or all(map(self._query, reversed(events)))
                if not is_past and len(self._unread) <= MOST_STEPS_UNREAD:
                    break
                self._unread.popleft()
                reading = b""
                if marks and is_past:
                    gaps_ms = [] if last else [0.0]
                    gaps_ms += map(self._elapsed_ms, events, events[1:])
                    reading = _reading_packer(len(marks))(monotonic_ns(), len(last), *gaps_ms)
                self._pool += last + marks[:-1]  # the next step is timed from the last of them
                if step is not None:
                    send(step, reading)
        finally:
            self._reading.release()


@lru_cache(maxsize=64)
def _reading_packer(marks: int) -> Callable[..., bytes]:
    return Struct(f"{len(READING_FIELDS)}n{marks}d").pack
