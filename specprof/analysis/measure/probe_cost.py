"""What specprof's own hooks took from the server, in this recording."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_US
from specprof.model.figure import Absent, Known
from specprof.model.reasons import Why


@dataclass(frozen=True)
class ProbeCost:
    us_per_step: Known  # the median over the timed decode steps
    share: Known  # of their median time


def measure_probe_cost(seen: Observations) -> ProbeCost | Absent:
    if not seen.source.has_probe:
        return Absent(Why.SOURCE_HAS_NO_HOOKS())
    if seen.timed.steps.empty:
        return seen.lacking("step_ms")
    steps = seen.timed.steps.dropna(subset="probe_ns")
    if steps.empty:
        return Absent(Why.HOOKS_NOT_TIMED())
    probe_ns = Known(float(steps["probe_ns"].median()), Why.TIMED_HOOKS())
    return ProbeCost(probe_ns / NS_PER_US, probe_ns / float(steps["step_ns"].median()))
