"""Switching the tap on and off between steps, on the model's thread.

Ranks cannot talk about it, so a window opens by the key of the step before, which they share.
Flushing is left to the probe's thread: whatever CUPTI's header says, it may wait for the GPU.
"""

from __future__ import annotations

import _thread
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from specprof.collectors.probe.burst.orders import AFTER_BURST
from specprof.collectors.probe.core.lane import Lane
from specprof.collectors.probe.interruptions import INTERRUPTED, NO_WAIT, is_interruption
from specprof.collectors.probe.tap.cupti import Cupti
from specprof.collectors.probe.tap.gpu_memory import GpuMemory
from specprof.collectors.probe.tap.library import Tap, TapError
from specprof.collectors.probe.tap.sums import CERTAIN, TOUCHED, WINDOW_STEPS

MOST_UNSENT_STEPS = 1024
FIRST_STEPS_WITH_EVERY_KERNEL = 24
EVERY_KERNEL_CHANCE = CERTAIN // 64  # of a later step. Its lot opens a window too, if any does
# CUPTI keeps a buffer until all its kernels have ended, and may keep an empty one for good.
MOST_FLUSHES_AT_REST, FLUSH_AGAIN_S = 3, 0.02
LONGEST_STEP_S = 1.0
POLL_S = 0.01
LOST_RECORDS = "CUPTI lost kernel records"


class TracedStep(NamedTuple):
    serial: int
    edges: list[int]  # the last launch at its start, at each end of each phase, and at its end
    follows_last: bool  # or else it is a window's first, which may lack kernels
    is_whole: bool
    replays: int
    wants_every_kernel: bool


class Windows:
    def __init__(
        self, tap: Tap, cupti: Cupti, cuda: Any, gpu_index: int, chance: Callable[[], int]
    ) -> None:
        """`chance` is that of a step to open a window or prolong it, out of CERTAIN."""
        self.last_launch = tap.last_launch
        self.unsent: deque[TracedStep] = deque()
        # Serials of traced steps, up to which:
        self.passed = 0  # the device has ended them
        self.flushed = 0  # a flush has followed that
        self.delivered = 0  # CUPTI has handed over all that it had of them
        self.stall_ms: float | None = None
        self.problem = ""
        self.has_left = False
        self._tap, self._cupti, self._cuda, self._chance = tap, cupti, cuda, chance
        self._memory = GpuMemory(cuda, gpu_index)
        self._steering, self._flushing = _thread.RLock(), _thread.RLock()
        self._capturing_threads: set[int] = set()
        self._switches = 0
        self._flush_edges = self._seen_flush_edges = 0  # starts and ends, so odd during a flush
        self._is_on = self._is_ending = self._follows_last = False
        self._serial = self._steps_left = self._flushes_at_rest = 0
        self._edge = tap.last_launch.value  # CUPTI may still hold records of an earlier attach
        self._key = self._repeats = 0
        # A step that opens a window is left out, so its lot counts for the one after the next.
        self._lots = deque([CERTAIN] * 3, maxlen=3)
        self._open_lane: Lane | None = None
        self.edges: list[int] = []  # of that lane's step: the last launch at its start and marks
        self._thread, self._stepped_at, self._flushed_at = 0, 0.0, 0.0

    def begin_step(self, lane: Lane) -> None:
        self._thread, self._stepped_at = _thread.get_ident(), time.monotonic()
        if self._lots[-1] < self._chance():
            self._steps_left = WINDOW_STEPS
        is_wanted, self._steps_left = self._steps_left > 0, max(self._steps_left - 1, 0)
        if self._open_lane not in (None, lane):
            self.stop(
                "several threads run the model at once, so their kernels cannot be told apart"
            )
        had_started = self.stall_ms is not None
        if self._steer(is_wanted):
            lane.tap_step = TOUCHED
        if self.stall_ms is not None and not had_started:
            lane.burst_step = AFTER_BURST  # the stall is left out of the step time
        if self._is_on and not self.problem:
            self.edges, self._open_lane = [self._edge], lane
        elif self._open_lane is lane:
            self._open_lane = None

    def mark(self, lane: Lane) -> None:
        if self._open_lane is lane:
            self.edges.append(self.last_launch.value)

    def end_step(self, lane: Lane, is_timed: bool) -> None:
        self._repeats = self._repeats + 1 if lane.key == self._key else 0
        self._key, is_drawn = lane.key, self._lots[0] < EVERY_KERNEL_CHANCE
        self._lots.append(lot_of(lane.key + self._repeats))
        if self._open_lane is not lane:
            return
        self._edge, self._open_lane = self.last_launch.value, None
        self._serial = lane.tap_step = self._serial + 1
        is_whole = is_timed and len(self.edges) == len(lane.marks) + 1
        edges = [*(self.edges if is_whole else self.edges[:1]), self._edge]
        wants_all = self._serial <= FIRST_STEPS_WITH_EVERY_KERNEL or is_drawn
        self.unsent.append(
            TracedStep(self._serial, edges, self._follows_last, is_whole, lane.replays, wants_all)
        )
        self._follows_last = True

    def rest(self, lane: Lane) -> None:
        """The server is idle or has dropped a step, and its thread may now block."""
        if self._open_lane in (None, lane):
            self._open_lane = None
            self._steer(False)

    def stop(self, problem: str = "") -> None:
        """For good, from the next step on."""
        self.problem, self._is_ending = self.problem or problem, True

    def begin_capture(self) -> None:
        """A flush that waits for the GPU could break a capture, so none starts during one.

        The capture waits for a flush that has begun, but for no longer than LONGEST_STEP_S.
        """
        self._capturing_threads.add(_thread.get_ident())
        [is_held] = map(self._flushing.acquire, [True], [LONGEST_STEP_S])  # see NO_WAIT
        if is_held:
            self._flushing.release()

    def end_capture(self) -> None:
        self._capturing_threads.discard(_thread.get_ident())

    def flush(self) -> None:
        """Take what CUPTI has of the steps that the device has ended, if enough is due."""
        with self._flushing:
            switches, passed, now = self._switches, self.passed, time.monotonic()
            is_at_rest = not self._is_on and self.delivered < passed == self._serial
            if is_at_rest:
                is_due = not self._flushes_at_rest or now - self._flushed_at > FLUSH_AGAIN_S
            else:
                is_due = passed - self.flushed >= WINDOW_STEPS
            if not is_due or self.has_left or self._capturing_threads:
                return
            self._flush_edges += 1
            try:
                lost_records = self._cupti.flush()
            finally:
                self._flush_edges += 1
            self.flushed, self._flushed_at = passed, now
            was_at_rest = is_at_rest and switches == self._switches
            self._flushes_at_rest = self._flushes_at_rest + 1 if was_at_rest else 0
            if self._flushes_at_rest >= MOST_FLUSHES_AT_REST or not self._tap.buffers_with_cupti():
                self.delivered = passed
            if lost_records or self._tap.lost_records.value:
                raise TapError(LOST_RECORDS)

    def leave(self) -> None:
        """From any thread. A busy model's own ends it between two steps, with the last records."""
        self.stop()
        deadline = time.monotonic() + LONGEST_STEP_S
        while self._thread != _thread.get_ident() and not self.has_left:
            try:
                self.flush()
            except TapError as error:
                self.stop(str(error))
            if time.monotonic() > min(deadline, self._stepped_at + LONGEST_STEP_S):
                break
            time.sleep(POLL_S)
        with self._steering, self._flushing:
            self._leave(may_flush=not self._capturing_threads)

    def _steer(self, is_wanted: bool) -> bool:
        """Whether a call to CUPTI, on any thread, may have slowed the step."""
        flush_edges = self._flush_edges
        has_flushed = flush_edges != self._seen_flush_edges or flush_edges % 2 == 1
        self._seen_flush_edges = flush_edges
        if not (is_wanted or self._is_on or self._is_ending or has_flushed):
            return False
        if self.has_left:
            return False
        switches = self._switches
        [is_held] = map(self._steering.acquire, NO_WAIT)
        try:
            if not is_held or self.has_left or self._cuda.is_current_stream_capturing():
                return False
            self.end_capture()  # of one that failed
            has_switched = self._switch(is_wanted and not self._is_ending and self._has_room())
            if self._is_ending and self.delivered == self._serial:
                self._leave(may_flush=False)
            elif has_flushed:
                self._memory.check()
            return has_switched or has_flushed
        except BaseException as error:
            is_servers = not isinstance(error, Exception) or is_interruption(error)
            if is_servers and switches == self._switches:
                raise
            self.stop(INTERRUPTED if is_servers else described(error))
            if self.stall_ms is None:  # it never started, and CUPTI may be another's
                self._leave(may_flush=False)
            if is_servers:
                raise
            return True
        finally:
            if is_held:
                self._steering.release()

    def _has_room(self) -> bool:
        return len(self.unsent) < MOST_UNSENT_STEPS and not self._tap.is_half_full()

    def _switch(self, on: bool) -> bool:
        if on == self._is_on:
            return False
        self._switches += 1
        self._is_on, self._follows_last, self._flushes_at_rest = on, False, 0
        if not on:
            self._cupti.switch_off()
        elif self.stall_ms is not None:
            self._cupti.switch_on()
        else:
            began = time.monotonic()
            self._memory.start()
            self._cupti.subscribe()
            self._cupti.switch_on()
            self.stall_ms = (time.monotonic() - began) * 1000
        return True

    def _leave(self, may_flush: bool) -> None:
        if not self.has_left:
            self._is_on, self._open_lane = False, None
            try:
                self._cupti.leave(may_flush)
            except Exception as error:
                self.has_left = not is_interruption(error)
                raise
            self.has_left = True


def described(error: BaseException) -> str:
    return str(error) if isinstance(error, TapError) else f"it failed ({type(error).__name__})"


def lot_of(key: int) -> int:
    """Evenly spread below CERTAIN, even for keys that count up. This is SplitMix64's mixing."""
    key += 0x9E3779B97F4A7C15
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        key = (key ^ key >> shift) * factor % 2**64
    return key * CERTAIN >> 64
