"""How fast B is against A at each load that both saw, and at all of those together."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from specprof.analysis.comparison.factors import Factors, Means, logarithmic_mean
from specprof.analysis.comparison.matching import Load, Pair
from specprof.analysis.measure.against_plain.speedup import range_of_few
from specprof.analysis.observe.timed import NS_PER_MS
from specprof.analysis.report import Report
from specprof.analysis.resampling import Groups, Sampled
from specprof.model.figure import Absent, Figure, Interval, Known, derived
from specprof.model.reasons import Why

RUN_TO_RUN = 0.03  # of the whole: two runs of one server differ by this much, beyond any interval


def ends(ratio: Known) -> Interval:
    return ratio.interval or (0, math.inf)


def direction(ratio: Known) -> int:
    """1 where B is faster beyond noise, -1 where it is slower, and otherwise 0."""
    low, high = ends(ratio)
    if low <= 1 <= high or max(ratio.value, 1 / ratio.value) <= 1 + RUN_TO_RUN:
        return 0
    return 1 if ratio.value > 1 else -1


@dataclass(frozen=True)
class Side:
    """A batch and its tok/s are one replica's."""

    batch: Known
    tokens_per_s: Figure
    step_ms: Known


@dataclass(frozen=True)
class SharedLoad:
    a: Side
    b: Side
    ratio: Known
    weight: float  # in the overall ratio
    by_demand: bool
    is_well_measured: bool

    @property
    def is_beyond_noise(self) -> bool:
        return self.is_well_measured and direction(self.ratio) != 0


@dataclass(frozen=True)
class LikeLoad:
    """A ratio is B's tok/s over A's, or is of steps a second where tokens are not counted."""

    ratio: Known
    of_steps: Known  # as if each step gave as many tokens in B as in A
    parts: dict[str, Known]  # whose product is `ratio`
    by_load: list[SharedLoad]

    @property
    def largest_part(self) -> str:
        """Of those that pull the way of the whole."""
        whole = math.log(self.ratio.value)
        return max(self.parts, key=lambda name: math.log(self.parts[name].value) * whole)

    @property
    def extremes(self) -> tuple[SharedLoad, SharedLoad] | None:
        """The loads at which B does worst and best, if the two surely differ."""
        judged = [load for load in self.by_load if load.is_well_measured]
        if not judged:
            return None
        worst = min(judged, key=lambda load: ends(load.ratio)[1])
        best = max(judged, key=lambda load: ends(load.ratio)[0])
        differ = ends(best.ratio)[0] > (1 + RUN_TO_RUN) * ends(worst.ratio)[1]
        return (worst, best) if differ else None


class _Noise(NamedTuple):
    """What the draws of a ratio's logarithm need, to give its interval."""

    groups: list[Groups]  # that were drawn from
    margins: Sampled  # below and above, for what drawing cannot show

    def ratio(self, logarithm: Sampled, marks: Known) -> Known:
        value = float(logarithm[0])
        fewest = min(self.groups, key=lambda each: each.count, default=None)
        drawn = fewest.interval(logarithm, least=-np.inf, size=2) if fewest else None
        low, high = np.exp(self.margins + (drawn or value)).tolist()
        interval = (low, high) if np.isfinite(self.margins).all() else None
        return Known(math.exp(value), marks.estimated_from, marks.bound, interval)


def at_like_load(a: Report, b: Report, pairs: list[Pair], factors: Factors) -> LikeLoad | Absent:
    if not pairs:
        return Absent(Why.NO_SHARED_LOAD())
    speeds = (s.budget.tokens_per_s if factors.has_tokens else s.budget.step_ms for s in (a, b))
    marks = derived(1, *(each for each in speeds if isinstance(each, Known)))
    # A load counts by the time that both runs spent at it, so that swapping them inverts the ratio.
    weights = np.array([min(pair.a.time_share, pair.b.time_share) for pair in pairs])
    weights /= weights.sum()
    logarithms = [_logarithms(pair, factors) for pair in pairs]
    noises = [_noise(pair, factors.has_tokens) for pair in pairs]
    by_load = [
        SharedLoad(
            _side(pair.a, factors.has_tokens),
            _side(pair.b, factors.has_tokens),
            noise.ratio(np.sum(list(parts.values()), axis=0), marks),
            weight,
            pair.by_demand,
            pair.a.is_well_measured and pair.b.is_well_measured,
        )
        for pair, parts, noise, weight in zip(
            pairs, logarithms, noises, weights.tolist(), strict=True
        )
    ]
    noise = _Noise(
        [groups for each in noises for groups in each.groups],
        weights @ np.array([each.margins for each in noises]),
    )
    parts = {
        name: weights @ np.array([each[name] for each in logarithms]) for name in logarithms[0]
    }
    return LikeLoad(
        noise.ratio(np.sum(list(parts.values()), axis=0), marks),
        noise.ratio(np.sum([parts[name] for name in factors.step_parts], axis=0), marks),
        {name: noise.ratio(logarithm, marks) for name, logarithm in parts.items()},
        by_load,
    )


def _side(load: Load, has_tokens: bool) -> Side:
    steps, run = load.timed.steps, load.run
    step_ns = float(steps["step_ns"].sum())
    rate: Figure = Absent(Why.EITHER_LACKS_TOKENS())
    if has_tokens:
        rate = run.known("tokens_per_s", float(steps["delivered"].sum()) / step_ns * 1e9)
    return Side(load.batch, rate, run.known("step_ms", step_ns / len(steps) / NS_PER_MS))


def _logarithms(pair: Pair, factors: Factors) -> dict[str, Sampled]:
    """Of each part's factor on the ratio.

    Both sides get the same draws. Where the same requests came in order, their spread cancels.
    """
    a, b = (_means(load, factors) for load in (pair.a, pair.b))
    step_ms = logarithmic_mean(a["step_ms"], b["step_ms"])
    parts = {name: (a[name] - b[name]) / step_ms for name in factors.step_parts}
    if not factors.has_tokens:
        return parts
    requests = np.log(b["request_steps"] / a["request_steps"])
    return {
        "acceptance": np.log(b["delivered"] / a["delivered"]) - requests,
        "batch": requests - math.log(pair.batch_mismatch),
        **parts,
    }


def _can_be_resampled(load: Load) -> bool:
    return load.timed.blocks.shows_spread


def _means(load: Load, factors: Factors) -> Means:
    means = factors.means(load.timed)
    if _can_be_resampled(load):
        return means
    return {name: np.full_like(draws, draws[0]) for name, draws in means.items()}


def _noise(pair: Pair, has_tokens: bool) -> _Noise:
    # The ratio takes a step to cost the same at both batches. At most, it grows with the batch.
    mismatch = math.log(pair.batch_mismatch)
    margins = np.array([min(mismatch, 0), max(mismatch, 0)])
    margins += _range_if_few(pair.b, has_tokens) - _range_if_few(pair.a, has_tokens)[::-1]
    loads = filter(_can_be_resampled, (pair.a, pair.b))
    return _Noise([load.timed.blocks for load in loads], margins)


def _range_if_few(load: Load, has_tokens: bool) -> Sampled:
    """As logarithms, around its speed."""
    if _can_be_resampled(load):
        return np.zeros(2)
    if load.timed.are_few:  # one step, which shows no spread
        return np.array([-np.inf, np.inf])
    steps = load.timed.steps
    if has_tokens:
        steps = steps[steps["delivered"] > 0]
    work = (
        (steps["delivered"] / steps["batch"]).astype(float) if has_tokens else np.ones(len(steps))
    )
    ns = steps["step_ns"].astype(float)
    return np.log(range_of_few(pd.Series(work / ns / (work.sum() / ns.sum()))))
