"""The time that a call spends getting into and out of a wrapper, which no bracket can see."""

from __future__ import annotations

from collections import deque
from time import monotonic_ns

from specprof.collectors.probe.declare import Timed
from specprof.collectors.probe.tracker import Tracker
from specprof.collectors.probe.wrappers import guard
from specprof.records import Phase

KEPT_SAMPLES = 9
STEPS_APART = 64  # at least, so that a typical step does not pay for a sample


class PassageTimer:
    """Times an empty wrapper in the server's own steps."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._wrapped = guard(_nothing, Timed(None, "", Phase.SAMPLE), tracker, lambda _: False)
        self._samples_ns: deque[int] = deque(maxlen=KEPT_SAMPLES)
        self._next_step = 0

    def start(self) -> None:
        """This first figure is from warm caches. A process that starts no step keeps it."""
        for _ in range(KEPT_SAMPLES):
            self._sample()
        self._samples_ns.clear()

    def order_sample(self) -> None:
        if (steps := self._tracker.stamper.steps) >= self._next_step:
            self._next_step = steps + STEPS_APART
            self._tracker.at_next_step(self._rehearse)

    def _rehearse(self) -> None:
        """So that it has last run a step ago, and the caches hold as much of it as of a hook."""
        self._time_ns()
        self._tracker.at_next_step(self._sample)

    def _sample(self) -> None:
        self._samples_ns.append(max(self._time_ns(), 0))
        self._tracker.stamper.passage_ns = sorted(self._samples_ns)[len(self._samples_ns) // 2]

    def _time_ns(self) -> int:
        stamper, lane, wrapped = self._tracker.stamper, self._tracker.lane, self._wrapped
        probe_ns, start_ns = lane.probe_ns, monotonic_ns()
        _nothing(lane)
        middle_ns = monotonic_ns()
        wrapped(lane)
        added_ns = (monotonic_ns() - middle_ns) - (middle_ns - start_ns)
        seen_ns, lane.probe_ns = lane.probe_ns - probe_ns - stamper.passage_ns, probe_ns
        return added_ns - seen_ns


def _nothing(_: object) -> None:
    pass
