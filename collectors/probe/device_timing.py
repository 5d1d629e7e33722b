"""The steps on a GPU. If the device's clock fails, they go on without their phases."""

from __future__ import annotations

import sys
from collections.abc import Callable

from specprof.collectors.probe.core.lane import Lane
from specprof.collectors.probe.core.stamper import Stamper
from specprof.collectors.probe.device_clock import DeviceClock, find_gpu
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.ring import TIMING
from specprof.collectors.probe.tap.orders import TapOrders
from specprof.records import ALL_PARTS, SPAN_FIELDS

SPAN_WORDS = len(SPAN_FIELDS)


class DeviceTiming:
    def __init__(
        self,
        stamper: Stamper,
        tap: TapOrders,
        on_start: Callable[[int, str], None],
        notice: Callable[[str, int], None],
    ) -> None:
        """`on_start` is given the GPU's index and UUID."""
        self._stamper, self._tap, self._on_start, self._notice = stamper, tap, on_start, notice
        self._clock: DeviceClock | None = None
        self._has_looked = False

    @property
    def is_timing(self) -> bool:
        return self._clock is not None

    def before_step(self, lane: Lane, named_gpu: int | None) -> None:
        try:
            if not self._has_looked:
                self._start(named_gpu)
                self._has_looked = True
            if self._clock is not None:
                self._clock.read(self._send)
            if (windows := self._tap.windows) is not None:
                windows.begin_step(lane)
        except Exception as error:
            self._fail(error)

    def mark(self, lane: Lane) -> None:
        if self._clock is None or not lane.measured:
            return
        try:
            if not self._clock.mark(lane.marks):
                lane.measured = 0
            elif (windows := self._tap.windows) is not None:
                windows.mark(lane)
        except Exception as error:
            self._fail(error)

    def end_step(self, lane: Lane) -> None:
        marks = lane.marks
        is_timed = lane.measured != 0 and len(marks) == 2 * lane.span_words // SPAN_WORDS
        if (windows := self._tap.windows) is not None:
            windows.end_step(lane, is_timed)
        lane.is_on_gpu = True
        step = (self._stamper.timing(lane), lane.tap_step)
        if self._clock is None:
            self._send(step, b"")
            return
        if not is_timed:
            self._clock.release(marks)
        self._clock.add(lane.thread, marks, step)

    def rest(self, lane: Lane, was_open: bool) -> None:
        """The gap before the next step is idle time."""
        if self._clock is not None:
            self._clock.release(lane.marks)
            if was_open:
                self._clock.add(lane.thread, [], None)
            try:
                self._clock.read(self._send)
            except Exception as error:
                self._fail(error)
        if (windows := self._tap.windows) is not None:
            windows.rest(lane)

    def start_afresh(self, lane: Lane) -> None:
        """An event may be both in the pool and in use. Unread steps lose their times."""
        lane.marks.clear()
        if self._clock is not None:
            self._clock = self._clock.emptied()

    def _start(self, named_gpu: int | None) -> None:
        found = find_gpu(named_gpu)
        if isinstance(found, str):
            self._notice(found, ALL_PARTS)
            return
        cuda = sys.modules["torch.cuda"]
        self._clock = DeviceClock(cuda, found)
        self._on_start(found, str(getattr(cuda.get_device_properties(found), "uuid", "")))

    def _fail(self, error: Exception) -> None:
        if is_interruption(error):
            raise error
        self._clock, self._has_looked = None, True
        self._notice(f"CUDA events failed ({type(error).__name__})", ALL_PARTS)
        if (windows := self._tap.windows) is not None:
            windows.stop("CUDA events failed")

    def _send(self, step: tuple[bytes, int], reading: bytes) -> None:
        timing, tap_step = step
        if tap_step > 0 and (windows := self._tap.windows) is not None:
            windows.passed = tap_step
        self._stamper.send(TIMING, timing + reading)
