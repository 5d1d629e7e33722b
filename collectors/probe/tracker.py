"""The steps of one process, as adapters report them.

The core stamps and sends them. The tracker is the core's observer, and does the rest: it follows a
GPU, a burst and the tap, and tells specprof about the server.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable
from typing import Any

from specprof.collectors.probe.burst.orders import BurstOrders
from specprof.collectors.probe.core.events import is_timed
from specprof.collectors.probe.core.lane import HOST, Lane
from specprof.collectors.probe.core.loading import Core
from specprof.collectors.probe.core.stamper import Lanes
from specprof.collectors.probe.device_timing import DeviceTiming
from specprof.collectors.probe.interruptions import is_interruption
from specprof.collectors.probe.mistakes import Mistake
from specprof.collectors.probe.ring import BURST_ORDERS, FACTS, Ring
from specprof.collectors.probe.tap.orders import TapOrders
from specprof.collectors.probe.trial.orders import TrialOrders
from specprof.records import ABSENT, Part


class Tracker:
    def __init__(self, ring: Ring, core: Core) -> None:
        self.core, self._ring = core, ring
        self.facts: dict[str, Any] = {}
        self.lanes = Lanes(core.lane, itertools.count())
        self.stamper = stamper = core.stamper(ring, self.lanes, self)
        # Bound here, so that an adapter's call of one runs no Python of ours.
        self.begin: Callable[..., None] = stamper.begin
        self.count: Callable[..., None] = stamper.count
        self.enter: Callable[[int], bool] = stamper.enter
        self.leave, self.idle, self.discard = stamper.leave, stamper.idle, stamper.discard
        self.device: DeviceTiming | None = None  # set where the model is on a GPU
        self.gpu_index: int | None = None  # an adapter may name it; or it is the current one
        self.bursts = BurstOrders(ring, stamper.send, self.facts)
        self.tap = TapOrders(ring, stamper.send)
        self.trial = TrialOrders(ring, stamper.send)
        self._observes_steps = False  # their phases and their ends
        self._notices: set[str] = set()
        self._errands: dict[Callable[[], None], None] = {}  # in order, and none twice

    @property
    def lane(self) -> Lane:
        return self.lanes.lane

    def describe(self, **facts: Any) -> None:
        """Say what the server is. Only what changed is sent."""
        changed = {k: v for k, v in facts.items() if k not in self.facts or self.facts[k] != v}
        if changed:
            self.stamper.send(FACTS, json.dumps(changed).encode())
            self.facts.update(changed)

    def notice(self, text: str, absent: int = 0) -> None:
        """Tell the user of a limit, and stop claiming to measure the parts in `absent`."""
        self.stamper.measured &= ~absent
        if text not in self._notices:
            self._send_notice(text, absent)
            self._notices.add(text)

    def time_on_device(self) -> None:
        self.device = DeviceTiming(self.stamper, self.tap, self.notice)
        self.stamper.is_observed = True

    def at_next_step(self, errand: Callable[[], None]) -> None:
        """From any thread: have the model's thread run it once, as a step starts."""
        self._errands[errand] = None
        self.stamper.is_observed = True

    def tend(self) -> None:
        """On the probe's thread: see to specprof's orders for kernels, and for a trial."""
        self.trial.tend()
        self.bursts.tend()
        is_timing = self.device is not None and self.device.is_timing
        self.tap.tend(self.gpu_index if is_timing else None, self.facts.get("settings") or {})
        if self.tap.windows is not None:
            self.stamper.is_observed = True
        self.stamper.flush()

    def close(self) -> None:
        """Before the ring closes."""
        self.stamper.close()
        self._errands.clear()  # a cycle would wait for a full collection

    # The stamper calls these. `Observer` describes them.

    def before_step(self, lane: Lane) -> bool:
        if self._errands:
            for errand in [*self._errands]:
                errand()
                self._errands.pop(errand, None)  # only now, in case a signal interrupts it
        if self.device is not None:
            self._before_step_on_gpu(self.device, lane)
        lane.is_observed = self._observes_steps or self.tap.windows is not None
        is_unstarted = self.device is not None and not self.device.has_looked
        self.stamper.is_observed = lane.is_observed or is_unstarted or self._errands != {}
        if self._ring.words[BURST_ORDERS] == self.stamper.settled_burst_orders:
            return False
        lane.burst_step, lane.is_observed = self.bursts.next_step(self.gpu_index), True
        if (settled := self.bursts.settled_orders) is not None:
            self.stamper.settled_burst_orders = settled
        return True  # the profiler's own start and stop belong to no step

    def at_edge(self, lane: Lane, phase: int) -> None:
        if (windows := self.tap.windows) is not None:
            windows.mark(lane)
        if (burst := self.bursts.burst) is None:
            return
        if phase == HOST:
            burst.leave()
        else:
            burst.enter(phase)

    def end_step(self, lane: Lane) -> None:
        if (windows := self.tap.windows) is not None:
            windows.end_step(lane, is_timed(lane))

    def at_rest(self, lane: Lane) -> None:
        if (windows := self.tap.windows) is not None:
            windows.passed = self.stamper.passed_tap_step
            windows.rest(lane)
        if (burst := self.bursts.burst) is not None:
            burst.idle()

    def events_failed(self, error: BaseException) -> None:
        assert self.device is not None
        self.device.fail(error)

    def recover(self) -> None:
        """An exception has left the probe's own code at any point, so nothing half done is kept."""
        self.lane.is_added_whole = False
        if self.device is not None:
            self.device.start_afresh()
        self.discard()

    def at_nested_step(self) -> None:
        raise Mistake("one Step ran inside another")

    def _before_step_on_gpu(self, device: DeviceTiming, lane: Lane) -> None:
        try:
            if not device.has_looked:
                device.start(self.gpu_index, self._start_on_gpu)
            if (windows := self.tap.windows) is not None:
                windows.passed = self.stamper.passed_tap_step
                windows.begin_step(lane)
        except Exception as error:
            device.fail(error)

    def _start_on_gpu(self, index: int, uuid: str) -> None:
        self.gpu_index = index
        self.describe(gpu=uuid)

    def _send_notice(self, text: str, absent: int) -> None:
        parts = [part.name.lower() for part in Part if part & absent]
        self.stamper.send(FACTS, json.dumps({"notice": text, "absent": parts}).encode())


def kv_permille(share_in_use: Callable[[], float | None]) -> int:
    """A full KV cache matters only while requests wait. Counting goes on where it cannot say."""
    try:
        share = share_in_use()
        return round(1000 * share) if share is not None and 0 <= share <= 1 else ABSENT
    except Exception as error:
        if is_interruption(error):
            raise
        return ABSENT
