"""The time that a call spends getting into and out of a wrapper, which no bracket can see."""

from __future__ import annotations

from collections import deque
from time import monotonic_ns

from specprof.collectors.probe.declare import Watch
from specprof.collectors.probe.tracker import Tracker
from specprof.collectors.probe.wrappers import guard

KEPT_SAMPLES = 9


class PassageTimer:
    """Times an empty wrapper. A sample at the start of a step finds the caches as the hooks do."""

    def __init__(self, tracker: Tracker) -> None:
        self._stamper, self._lanes = tracker.stamper, tracker.lanes
        self._wrapped = guard(_nothing, Watch(None, ""), tracker, lambda _: False)
        self._samples_ns: deque[int] = deque(maxlen=KEPT_SAMPLES)

    def start(self) -> None:
        for _ in range(KEPT_SAMPLES):
            self.sample()

    def sample(self) -> None:
        stamper, lane, wrapped = self._stamper, self._lanes.lane, self._wrapped
        probe_ns, start_ns = lane.probe_ns, monotonic_ns()
        _nothing(lane)
        middle_ns = monotonic_ns()
        wrapped(lane)
        added_ns = (monotonic_ns() - middle_ns) - (middle_ns - start_ns)
        seen_ns, lane.probe_ns = lane.probe_ns - probe_ns - stamper.passage_ns, probe_ns
        self._samples_ns.append(max(added_ns - seen_ns, 0))
        stamper.passage_ns = sorted(self._samples_ns)[len(self._samples_ns) // 2]


def _nothing(_: object) -> None:
    pass
