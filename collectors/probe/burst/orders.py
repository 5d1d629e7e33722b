"""Taking specprof's order for a burst from the ring, and sending back what came of it."""

from __future__ import annotations

import json
import time
from collections.abc import Callable, Mapping
from typing import Any

from specprof.collectors.probe.burst.profiling import ENDED, LONGEST_BURST_S, WAITING, Burst
from specprof.collectors.probe.burst.support import Idling
from specprof.collectors.probe.ring import BURST_ORDERS, BURST_STEPS, FACTS, TRACE, Ring, fence
from specprof.records import ABSENT

POLL_S = 0.02
AFTER_BURST = -2  # the step that waits for the slowest rank to stop its profiler


class BurstOrders:
    def __init__(
        self, ring: Ring, send: Callable[[int, bytes], None], facts: Mapping[str, Any]
    ) -> None:
        self.burst: Burst | None = None  # until its outcome has been sent
        self.idling = Idling.MAY_BLOCK
        self.on_start: Callable[[], None] | None = None
        self._ring, self._send, self._facts = ring, send, facts
        self._orders = 0
        self._has_run = False

    @property
    def settled_orders(self) -> int | None:
        """The number of orders so far, once no step has anything left to do for them."""
        return self._orders if self.burst is None and not self._has_run else None

    def next_step(self, gpu_index: int | None) -> int:
        """On the model's thread: the coming step's number in the burst, AFTER_BURST or ABSENT."""
        words = self._ring.words
        if self.burst is None and self._orders != words[BURST_ORDERS] and words[BURST_STEPS]:
            fence()
            self.burst = Burst(words[BURST_STEPS], gpu_index, self.idling, self._facts)
            self._orders = words[BURST_ORDERS]
        burst = self.burst
        number = ABSENT if burst is None else burst.next_step()
        if number != ABSENT and self.on_start is not None:
            self.on_start()
        has_run, self._has_run = self._has_run, number != ABSENT
        return AFTER_BURST if has_run and number == ABSENT else number

    def make_way(self) -> None:
        """The server is starting a profiler of its own, which would crash beside ours.

        On a thread other than the model's, this holds that start until the step is over.
        """
        burst, deadline = self.burst, time.monotonic() + LONGEST_BURST_S
        while burst is not None and burst.is_profiling and time.monotonic() < deadline:
            burst.end("the server started its own profiler")
            time.sleep(0 if burst.state == ENDED else POLL_S)

    def tend(self) -> None:
        """On the probe's thread."""
        burst, words = self.burst, self._ring.words
        if burst is None:
            is_ordered = self._orders != words[BURST_ORDERS]
            fence()  # if the two loads swapped, a fresh order would look called off
            if is_ordered and not words[BURST_STEPS]:
                self._orders = words[BURST_ORDERS]
                problem = "the server took no step before specprof ended it"
                self._report({"problem": problem, "was_called_off": True})
            return
        if not words[BURST_STEPS]:
            if burst.state == WAITING:
                burst.outcome["was_called_off"] = True
            burst.end("specprof ended it")
        burst.watch_deadline()
        # The other half of the ring stays free for steps.
        while burst.state == ENDED and not self._ring.is_half_full():
            chunk = burst.next_chunk()
            if chunk is None:
                self._report(burst.outcome)
                self.burst = None
                return
            self._send(TRACE, chunk)

    def abandon(self) -> None:
        """Before the hooks go, since they are what can stop the profiler. It takes up to a step."""
        burst = self.burst
        if burst is not None:
            burst.is_wanted = False
            while not burst.end("specprof left"):
                time.sleep(POLL_S)
            burst.drop_trace()

    def _report(self, outcome: dict[str, Any]) -> None:
        self._send(FACTS, json.dumps({"burst": outcome}).encode())
