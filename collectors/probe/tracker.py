"""The steps of one process: what hooks report is gathered here and sent to the ring."""

from __future__ import annotations

import itertools
import json
import sys
from collections.abc import Callable, Sequence, Sized
from functools import lru_cache
from struct import Struct
from time import monotonic_ns
from typing import Any

from specprof.collectors.probe.burst.orders import BurstOrders
from specprof.collectors.probe.device_clock import (
    MOST_MARKS_A_STEP,
    DeviceClock,
    Reading,
    Unread,
    find_gpu,
)
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.lane import HOST, Lane, Lanes
from specprof.collectors.probe.outbox import Outbox
from specprof.collectors.probe.ring import BURST_ORDERS, COUNTS, FACTS, TIMING, Ring
from specprof.collectors.probe.tap.orders import TapOrders
from specprof.collectors.probe.trial.orders import TrialOrders
from specprof.records import ABSENT, ALL_PARTS, Clock, Part

# A step that never ends, as in a paused server, must not grow without limit.
MOST_WORDS_A_STEP = 200_000
HOST_CLOCK, COLLECTIVES = int(Clock.HOST), int(Part.COLLECTIVES)
NO_QUEUE = (ABSENT, ABSENT)
pack_counts = Struct("9n").pack


class Tracker:
    def __init__(self, ring: Ring) -> None:
        self.active = False
        self.measured = ALL_PARTS
        self.facts: dict[str, Any] = {}
        self.lanes = Lanes(itertools.count())
        self.device: DeviceTiming | None = None  # set where the model is on a GPU
        self.gpu_index: int | None = None  # an adapter may name it; or it is the current one
        outbox = Outbox(ring)
        self._send, self.flush = outbox.send, outbox.flush
        self.bursts = BurstOrders(ring, self._send, self.facts)
        self._ring = ring
        self.tap = TapOrders(ring, self._send)
        self.trial = TrialOrders(ring, self._send)
        self._notices: set[str] = set()
        self._queue = NO_QUEUE

    @property
    def lane(self) -> Lane:
        return self.lanes.lane

    def begin(self, key: int = 0) -> None:
        """Start a step, which ends the one before. `key` must be the same on every rank."""
        lane, now = self.lanes.lane, monotonic_ns()
        if lane.is_open:
            self._end(lane, now)
        if self.device is not None:
            self.device.before_step(lane)
        if self._ring.words[BURST_ORDERS]:
            lane.burst_step = self.bursts.next_step(self.gpu_index)
            now = monotonic_ns()  # the profiler's own start and stop belong to no step
        lane.is_open, lane.key, lane.start_ns, lane.measured = True, key, now, self.measured

    def idle(self) -> None:
        """The server has nothing to do: the time from here on belongs to no step."""
        lane = self.lanes.lane
        was_open = lane.is_open
        if was_open:
            self._end(lane, monotonic_ns())
        self._rest(lane, was_open)

    def discard(self) -> None:
        """Forget the open step, which did not run to its end."""
        lane = self.lanes.lane
        self._rest(lane, lane.is_open)
        lane.clear()

    def recover(self) -> None:
        """An exception has left the probe's own code at any point, so nothing half done is kept."""
        if self.device is not None:
            self.device.start_afresh(self.lanes.lane)
        self.discard()

    def enter(self, phase: int) -> bool:
        """Start a phase. One that starts inside another belongs to the outer: that gives False."""
        lane = self.lanes.lane
        if lane.phase != HOST or not lane.is_open:
            return False
        if (burst := self.bursts.burst) is not None:
            burst.enter(phase)
        if self.device is not None:
            self.device.mark(lane)
        lane.phase, lane.phase_start_ns = phase, monotonic_ns()
        return True

    def leave(self, now: int = 0) -> None:
        lane, now = self.lanes.lane, now or monotonic_ns()
        if lane.phase != HOST:
            if len(lane.spans) < MOST_WORDS_A_STEP:
                lane.spans += (lane.phase, lane.phase_start_ns, now - lane.phase_start_ns)
            else:
                lane.measured = 0
            lane.phase = HOST
            if self.device is not None:
                self.device.mark(lane)
            if (burst := self.bursts.burst) is not None:
                burst.leave()

    def count(
        self, key: int, kind: int, batch: int, tokens: int, context_tokens: int, rows: Sequence[int]
    ) -> None:
        """Report a step's result. `rows` has REQUEST_FIELDS for each request that decoded."""
        lane, now = self.lanes.lane, monotonic_ns()
        previous_ns, lane.last_result_ns = lane.last_result_ns, now
        waiting, kv_permille = self._queue
        head = pack_counts(
            key, now, previous_ns, kind, batch, tokens, context_tokens, waiting, kv_permille
        )
        self._send(COUNTS, head + _packer(len(rows))(*rows))

    def see_queue(self, waiting: Sized | None, kv_share: Callable[[], float | None]) -> None:
        """Note who waits for a place, for the next `count`. A full KV cache matters only then."""
        self._queue = NO_QUEUE
        try:
            if waiting is not None:
                self._queue = (length := len(waiting), ABSENT)
                if length and (share := kv_share()) is not None and 0 <= share <= 1:
                    self._queue = (length, round(1000 * share))
        except Exception as error:  # counting goes on where a cache cannot say how full it is
            if is_interruption(error):
                raise

    def describe(self, **facts: Any) -> None:
        """Say what the server is. Only what changed is sent."""
        changed = {k: v for k, v in facts.items() if k not in self.facts or self.facts[k] != v}
        if changed:
            self._send(FACTS, json.dumps(changed).encode())
            self.facts.update(changed)

    def notice(self, text: str, absent: int = 0) -> None:
        """Tell the user of a limit, and stop claiming to measure the parts in `absent`."""
        self.measured &= ~absent
        if text not in self._notices:
            parts = [part.name.lower() for part in Part if part & absent]
            self._send(FACTS, json.dumps({"notice": text, "absent": parts}).encode())
            self._notices.add(text)

    def send_timing(self, header: tuple[int, ...], spans: list[int], calls: list[int]) -> None:
        """The words are in the order that `messages.decode_timing` reads."""
        words = (*header, len(spans), *spans, *calls)
        self._send(TIMING, _packer(len(words))(*words))

    def tend(self) -> None:
        """On the probe's thread: see to specprof's orders for kernels, and for a trial."""
        self.trial.tend()
        self.bursts.tend()
        is_timing = self.device is not None and self.device.is_timing
        self.tap.tend(self.gpu_index if is_timing else None, self.facts.get("settings") or {})
        self.flush()

    def _rest(self, lane: Lane, was_open: bool) -> None:
        lane.last_result_ns = ABSENT
        if self.device is not None:
            self.device.rest(lane, was_open)
        if (burst := self.bursts.burst) is not None:
            burst.idle()

    def _end(self, lane: Lane, now: int) -> None:
        if lane.is_torn:
            self.recover()
            return
        if lane.phase != HOST:
            self.leave(now)
        measured = lane.measured & self.measured
        start_ns = lane.start_ns
        on_host = (lane.key, now, start_ns, lane.number, lane.burst_step)
        if self.device is not None:
            self.device.end_step(lane, on_host, measured)
        else:
            timed = (measured, HOST_CLOCK, start_ns, now - start_ns, ABSENT, ABSENT, ABSENT)
            calls = lane.collectives if measured & COLLECTIVES else []
            self.send_timing(on_host + timed, lane.spans if measured else [], calls)
        lane.clear()


@lru_cache(maxsize=256)
def _packer(word_count: int) -> Callable[..., bytes]:
    """For 64-bit words. It takes a fraction of the time that `array` does."""
    return Struct(f"{word_count}n").pack


class DeviceTiming:
    """The steps on a GPU. If the device's clock fails, they go on without their phases."""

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
