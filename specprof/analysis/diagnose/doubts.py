"""What too little data leaves open, and how much more would settle it."""

from __future__ import annotations

import math
from enum import Enum, auto

from specprof.analysis.measure.against_plain.baseline import Baseline
from specprof.analysis.measure.against_plain.speedup import pays
from specprof.analysis.measure.budget import Budget
from specprof.analysis.predict.pricing import Measurements
from specprof.analysis.references import FEWEST_STEPS
from specprof.model.figure import Figure, Interval, Known, unless_absent

FEWEST_REQUESTS = 3
WIDE_INTERVAL = 0.3  # of tok/s, from end to end
ERRATIC_RATIO = 2.0  # from one end of an interval to the other
STEADY_BATCH = 0.25  # its standard deviation, as a share of its mean
NO_DIFFERENCE = 1.05  # a speed-up that is surely within this of 1 needs no more data
MARGIN = 2  # times the data that would just do, since the next estimate may lie nearer to 1
WITHOUT_A_CLUE = 10  # times the data, where an interval reaches 0


class Doubt(Enum):
    FEW_STEPS = auto()
    FEW_REQUESTS = auto()
    NOISY_RATE = auto()
    NOISY_SPEEDUP = auto()  # its interval holds 1, and is wide


def find_doubts(m: Measurements) -> list[Doubt]:
    if not m.acceptance.is_measured:
        return []
    if steps_with_tokens(m.budget) < FEWEST_STEPS:
        return [Doubt.FEW_STEPS] if m.seen.source.has_single_steps or m.budget.steps else []
    ends, breakdown = _at_steady_load(m.budget.tokens_per_s, m), unless_absent(m.breakdown)
    has_few_requests = breakdown is not None and breakdown.requests < FEWEST_REQUESTS
    is_found = {
        Doubt.FEW_REQUESTS: m.acceptance.drafts.value and has_few_requests,
        Doubt.NOISY_RATE: ends
        and ends[1] - ends[0] > WIDE_INTERVAL * (m.budget.tokens_per_s.value or 0),
        Doubt.NOISY_SPEEDUP: _undecided_speedup(m) is not None,
    }
    return [doubt for doubt, holds in is_found.items() if holds]


def is_erratic(m: Measurements) -> bool:
    """The step time or the speed-up is not known within a factor of two."""
    speedup = _undecided_speedup(m)
    intervals = (
        _at_steady_load(m.budget.step_ms, m),
        None if speedup is None else speedup.interval,
    )
    return any(ends and ends[1] > ERRATIC_RATIO * ends[0] for ends in intervals)


def steps_with_tokens(budget: Budget) -> int:
    return 0 if budget.tokens_per_s.value == 0 else budget.steps


def makes_no_difference(speedup: Figure) -> bool:
    ends = speedup.interval
    return ends is not None and ends[0] >= 1 / NO_DIFFERENCE and ends[1] <= NO_DIFFERENCE


def times_longer(ratio: Figure) -> int:
    """How many times the data would take a ratio's interval clear of 1, or near enough to it."""
    if not ratio.value or not ratio.interval or ratio.interval[0] <= 0:
        return WITHOUT_A_CLUE
    low, high = ratio.interval
    spread = math.log(high / low) / 2
    distance = max(abs(math.log(ratio.value)), math.log(NO_DIFFERENCE))
    times = max(MARGIN * (spread / distance) ** 2, MARGIN)
    unit = 10 ** int(math.log10(times))  # one digit is all that it is good for
    return int(math.ceil(times / unit) * unit)


def _at_steady_load(figure: Figure, m: Measurements) -> Interval | None:
    """Its interval, unless that comes from a changing load or a warm-up, which are no noise."""
    batches = m.timed.steps["batch"]
    is_steady = len(batches) > 1 and batches.std() < STEADY_BATCH * batches.mean()
    return figure.interval if is_steady and not m.warm_up else None


def _undecided_speedup(m: Measurements) -> Known | None:
    baseline = m.baseline
    if not m.acceptance.speculating or not isinstance(baseline, Baseline) or baseline.has_drifted:
        return None
    if baseline.speedup.bound or not baseline.speedup.interval:  # more of the same would not tell
        return None
    is_open = pays(baseline.speedup) is None and not makes_no_difference(baseline.speedup)
    return baseline.speedup if is_open else None
