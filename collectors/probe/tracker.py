"""The steps of one process: what hooks report is gathered here and sent to the ring."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Sequence, Sized
from functools import lru_cache
from struct import Struct
from time import monotonic_ns
from typing import Any

from specprof.collectors.probe.burst.orders import BurstOrders
from specprof.collectors.probe.device.timing import DeviceTiming
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.lane import HOST, Lane, Lanes
from specprof.collectors.probe.outbox import Outbox
from specprof.collectors.probe.ring import BURST_ORDERS, COUNTS, FACTS, TIMING, Ring
from specprof.collectors.probe.tap.orders import TapOrders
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
        """On the probe's thread: see to specprof's orders for kernels."""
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
