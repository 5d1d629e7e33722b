"""What a step costs in plain steps, for a source that times its steps and counts no tokens."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from specprof.analysis.measure.against_plain.baseline import GIVEN
from specprof.analysis.measure.against_plain.likeness import why_unfit
from specprof.analysis.measure.against_plain.speedup import LEAST_COVER, origin_of_times
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_MS, TimedSteps, batch_cells
from specprof.analysis.resampling import relative
from specprof.model.figure import Absent, Interval, Known
from specprof.model.reasons import Why


@dataclass(frozen=True)
class BreakEven:
    origin: str  # as in `Baseline`
    step_ms: Known  # of a plain step at like load
    tokens: Known  # that a step must give, for speculation neither to gain nor to lose


def break_even_alone(
    given: Observations | float | None, seen: Observations
) -> BreakEven | Absent | None:
    """None without a baseline, and where the tokens are counted and give a speed-up."""
    if given is None or not seen.source.traces_every_step:
        return None
    if seen.timed.steps.empty or "batch" in seen.absent:
        return seen.lacking("step_ms" if seen.timed.steps.empty else "batch")
    if isinstance(given, Observations):
        reason = why_unfit(given, seen)
        if reason is None and given.counts.speculating:
            reason = Why.BASELINE_SPECULATES()
        return Absent(reason) if reason else _against_steps(given, seen)
    plain_ms = 1000 * float(seen.timed.steps["batch"].mean()) / given
    tokens = Known(_step_ms(seen.timed) / plain_ms, Why.PROFILED_STEPS())
    return BreakEven(GIVEN, Known(plain_ms, None), _with_spread(tokens, seen.timed))


def _against_steps(plain: Observations, seen: Observations) -> BreakEven | Absent:
    cells, plain_cells = (batch_cells(side.timed.steps) for side in (seen, plain))
    own, like = seen.timed.only(cells.isin(plain_cells)), plain.timed.only(plain_cells.isin(cells))
    if own.steps["step_ns"].sum() < LEAST_COVER * seen.timed.steps["step_ns"].sum():
        return Absent(Why.BASELINE_AT_OTHER_LOADS())
    by_cell_ns = like.steps["step_ns"].groupby(plain_cells).mean()
    plain_ms = float(cells.map(by_cell_ns).mean()) / NS_PER_MS
    # Where both were traced, the profiler slows both.
    slowed = None if plain.source.traces_every_step else Why.PROFILED_STEPS()
    tokens = Known(_step_ms(own) / plain_ms, origin_of_times(seen, plain) or slowed)
    return BreakEven(
        plain.source.name, plain.known("step_ms", plain_ms), _with_spread(tokens, own, like)
    )


def _step_ms(timed: TimedSteps) -> float:
    return float(timed.steps["step_ns"].mean()) / NS_PER_MS


def _with_spread(ratio: Known, *sides: TimedSteps) -> Known:
    """It has no interval unless each side has. Their noises are independent."""
    spreads = [ends for side in sides if (ends := _spread(side))]
    if len(spreads) < len(sides):
        return ratio
    margin = math.exp(math.hypot(*(max(-low, high) for low, high in spreads)))
    return ratio.within((ratio.value / margin, ratio.value * margin))


def _spread(timed: TimedSteps) -> Interval | None:
    """Of the logarithm of the mean step, around 0."""
    draws = np.log(relative(timed.mean_ms(timed.steps, timed.steps["step_ns"])))
    return timed.blocks.interval(draws, least=-np.inf, size=1)
