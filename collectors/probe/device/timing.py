"""The tracker's steps on a GPU. If the device's clock fails, they go on without their phases."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from specprof.collectors.probe.device.clock import (
    MOST_MARKS_A_STEP,
    DeviceClock,
    Reading,
    Unread,
    find_gpu,
)
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.lane import Lane
from specprof.records import ABSENT, ALL_PARTS, Clock

if TYPE_CHECKING:
    from specprof.collectors.probe.tracker import Tracker


class DeviceTiming:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._clock: DeviceClock | None = None
        self._has_looked = False

    @property
    def is_timing(self) -> bool:
        return self._clock is not None

    def before_step(self, lane: Lane) -> None:
        try:
            if not self._has_looked:
                self._start()
                self._has_looked = True
            self._read()
            if (windows := self._tracker.tap.windows) is not None:
                windows.begin_step(lane)
        except Exception as error:
            self._fail(error)

    def mark(self, lane: Lane) -> None:
        if self._clock is None or not lane.measured:
            return
        try:
            mark = self._clock.mark() if len(lane.marks) < MOST_MARKS_A_STEP else None
        except Exception as error:
            self._fail(error)
            return
        if mark is None:
            lane.measured = 0
            return
        lane.marks.append(mark)
        if lane.edges and (windows := self._tracker.tap.windows) is not None:
            lane.edges.append(windows.last_launch.value)

    def end_step(self, lane: Lane, on_host: tuple[int, ...], measured: int) -> None:
        phases = lane.spans[::3]
        is_timed = bool(measured) and len(lane.marks) == 2 * len(phases)
        if (windows := self._tracker.tap.windows) is not None:
            windows.end_step(lane, is_timed)
        step = (on_host, measured, lane.graph_use(), phases, lane.tap_step)
        if self._clock is None:
            self._send(step, None)
        elif is_timed:
            self._clock.add(Unread(lane.number, lane.marks, step))
        else:
            self._clock.release(lane.marks)
            self._clock.add(Unread(lane.number, [], step))

    def rest(self, lane: Lane, was_open: bool) -> None:
        """The gap before the next step is idle time."""
        if self._clock is not None:
            self._clock.release(lane.marks)
            if was_open:
                self._clock.add(Unread(lane.number, [], None))
            try:
                self._read()
            except Exception as error:
                self._fail(error)
        if (windows := self._tracker.tap.windows) is not None:
            windows.rest(lane)

    def start_afresh(self, lane: Lane) -> None:
        """An event may be both in the pool and in use. Unread steps lose their times."""
        lane.marks = []
        if self._clock is not None:
            self._clock = self._clock.emptied()

    def _start(self) -> None:
        found = find_gpu(self._tracker.gpu_index)
        if isinstance(found, str):
            self._tracker.notice(found, ALL_PARTS)
            return
        cuda = sys.modules["torch.cuda"]
        self._tracker.gpu_index, self._clock = found, DeviceClock(cuda, found)
        self._tracker.describe(gpu=str(getattr(cuda.get_device_properties(found), "uuid", "")))

    def _read(self) -> None:
        if self._clock is not None:
            for step, reading in self._clock.read():
                if step is not None:
                    self._send(step, reading)

    def _fail(self, error: Exception) -> None:
        if is_interruption(error):
            raise error
        self._clock, self._has_looked = None, True
        self._tracker.notice(f"CUDA events failed ({type(error).__name__})", ALL_PARTS)
        if (windows := self._tracker.tap.windows) is not None:
            windows.stop("CUDA events failed")

    def _send(self, step: Any, reading: Reading | None) -> None:
        on_host, measured, graph_use, phases, tap_step = step
        if tap_step > 0 and (windows := self._tracker.tap.windows) is not None:
            windows.passed = tap_step
        spans: list[int] = []
        if reading is None:
            if not phases:
                graph_use = (graph_use[0], ABSENT)
            _, end_ns, start_ns, *_ = on_host
            timed = (0, int(Clock.HOST), start_ns, end_ns - start_ns)
        else:
            start_ns, marks_ns = reading
            for phase, begin_ns, end_ns in zip(phases, marks_ns[::2], marks_ns[1::2], strict=True):
                spans += (phase, begin_ns, end_ns - begin_ns)
            timed = (measured, Clock.DEVICE, start_ns, marks_ns[-1] - start_ns)
        self._tracker.send_timing((*on_host, *timed, *graph_use, tap_step), spans, [])
