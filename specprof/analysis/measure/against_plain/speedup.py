"""The speed-up of some steps over plain ones at like load, and whether it shows a gain."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from specprof.analysis.measure.against_plain.likeness import is_same_asked_load, states_everything
from specprof.analysis.measure.capacity import (
    FEWEST_PLAIN_STEPS,
    MORE_ROOM,
    Capacity,
    lost_capacity,
    plain_under_same_demand,
)
from specprof.analysis.measure.machine.cpu import measure_cpu, unlike_waits
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import TimedSteps, batch_cells, load_cells
from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.resampling import FEWEST_GROUPS, Blocks, Sampled, relative
from specprof.model.figure import Bound, Figure, Interval, Known, derived
from specprof.model.reasons import Reason, Why

LEAST_COVER = 0.8  # the share of the time whose steps must have like plain ones
UNUSABLE_BELOW = 0.8  # plain steps, that a speculative one seems to cost
FEWEST_WINDOWS_A_LOAD = 3  # for it to be judged on its own
FEWEST_TRACED_STEPS = 2  # of a baseline at one load: one step shows no spread
LEAST_RUNNING_SHARE = 0.01
KEEPS_UP = 1.1  # two servers whose tok/s are this close both served all that was asked
FEW_WINDOWS_MARGIN = 1.05  # around their range, since so few may agree by chance


@dataclass(frozen=True)
class Speedup:
    figure: Known
    break_even: Known  # means nothing where the steps were compared `by_demand`
    plain_ns: float
    without_collectives_ns: float
    by_demand: bool


@dataclass(frozen=True)
class LikePlain:
    """For each timed step that has like plain ones, what those took."""

    seen: Observations
    plain: Observations  # `seen` itself, where its draft-free steps stand in
    # `ns` gives each of the step's requests a token, and `own_ns` is that without collectives.
    # `batch` is the plain steps' cell. It is another than the step's own where `by_demand`.
    likes: pd.DataFrame
    costs: pd.DataFrame  # of the plain steps themselves
    capacity: Capacity | None
    ignores_context: bool  # it was not measured, so steps are alike by batch size alone
    unlike_waits: tuple[float, float] | None  # for a core: the profiled run's, and the plain one's

    @property
    def stand_in(self) -> Reason | None:
        return Why.DRAFT_FREE_STEPS() if self.plain.counts.speculating else None

    @property
    def queued_steps(self) -> pd.Series:
        """The numbers of those that are compared by demand."""
        return self.seen.timed.steps["step"].reindex(self.likes.index[self.likes["by_demand"]])

    def speedup(self, timed: TimedSteps) -> Speedup | None:
        """Of all of the timed steps, or a part. None where too few of them have a like."""
        like = self.likes[self.likes.index.isin(timed.steps.index)]
        steps = timed.steps.loc[like.index]
        if like.empty or steps["step_ns"].sum() < LEAST_COVER * timed.steps["step_ns"].sum():
            return None
        plain_ns = float(like["ns"].mean())
        if plain_ns <= 0 or not steps["request_steps"].sum():
            return None
        origin = origin_of_times(self.seen, self.plain) or self.stand_in
        break_even = Known(float(steps["step_ns"].mean()) / plain_ns, origin)
        tokens = float(steps["delivered"].sum() / steps["request_steps"].sum())
        rate = self.seen.known("tokens_per_s", tokens)
        figure = derived(tokens / break_even.value, -break_even, rate)
        # Draft-free steps are a rough stand-in, so all the spread around them counts as noise.
        usual_ns = like["ns"] * (1 if self.stand_in else _usual_break_even(steps, like["ns"]))
        own = _Noise.of_speedup(timed, steps, usual_ns)
        figure = figure.within(own.interval(figure.value, self._plain_noise(like["batch"])))
        figure, by_demand = timed.fairly(figure), bool(like["by_demand"].any())
        if not by_demand:
            figure = allowing_for_drift(figure, break_even.value)
        return Speedup(
            _allowing_for_waits(figure, self.unlike_waits),
            break_even,
            plain_ns,
            float(like["own_ns"].mean()),
            by_demand,
        )

    def _plain_noise(self, cells: pd.Series) -> _Noise:
        """Of the plain steps' own time, at those batches."""
        is_same = self.costs["batch"].isin(cells.unique())
        costs = self.costs[is_same] if is_same.any() else self.costs  # by demand, it may be a mean
        timed = self.plain.timed.only(self.plain.timed.steps["step"].isin(costs["step"]))
        usual_ns = costs.groupby(["batch", "context"])["ns"].transform("mean")
        blocks = Blocks(costs["step"], FEWEST_GROUPS, 1, timed.most_blocks, timed.are_few)
        draws = blocks.over(costs["step"], costs["ns"]) / blocks.over(costs["step"], usual_ns)
        return _Noise(blocks, relative(draws), costs["ns"] / usual_ns)


@dataclass(frozen=True)
class _Noise:
    """How a figure varies, as a factor on it."""

    blocks: Blocks
    draws: Sampled
    by_row: pd.Series

    @staticmethod
    def of_speedup(timed: TimedSteps, steps: pd.DataFrame, usual_ns: pd.Series) -> _Noise:
        """`usual_ns` is in proportion to what each step's load explains of its time."""
        delivered, request_steps, step_ns, expected_ns = (
            timed.blocks.over(steps["step"], values)
            for values in (steps["delivered"], steps["request_steps"], steps["step_ns"], usual_ns)
        )
        draws = delivered / request_steps * expected_ns / step_ns
        each = steps["delivered"] / steps["request_steps"] * usual_ns / steps["step_ns"]
        return _Noise(timed.blocks, relative(draws), each.astype(float) / (draws[0] or 1))

    @property
    def ends(self) -> Interval:
        return self.blocks.interval(self.draws) or range_of_few(self.by_row)

    def interval(self, value: float, other: _Noise) -> Interval:
        """Of a figure that has both noises."""
        both = self.blocks.interval(value * self.draws * other.draws)
        if both and other.blocks.shows_spread and not other.blocks.are_few:
            return both
        return value * self.ends[0] * other.ends[0], value * self.ends[1] * other.ends[1]


def _usual_break_even(steps: pd.DataFrame, like_ns: pd.Series) -> pd.Series:
    """At each step's load. One with little data gets that of all, so that its noise counts."""
    cells, step_ns = batch_cells(steps), steps["step_ns"].astype(float)
    at_load = step_ns.groupby(cells).transform("sum") / like_ns.groupby(cells).transform("sum")
    has_enough = step_ns.groupby(cells).transform("size") >= FEWEST_STEPS
    if "window" in steps:
        has_enough &= steps["window"].groupby(cells).transform("nunique") >= FEWEST_WINDOWS_A_LOAD
    return at_load.where(has_enough, step_ns.sum() / like_ns.sum())


def range_of_few(factors: pd.Series) -> Interval:
    """In place of an interval, where the windows or steps are too few to resample."""
    finite = factors[np.isfinite(factors)].tolist()
    return min([1, *finite]) / FEW_WINDOWS_MARGIN, max([1, *finite]) * FEW_WINDOWS_MARGIN


def pays(speedup: Figure) -> bool | None:
    """None where it is absent, its interval holds 1, or it is a bound that leaves 1 open."""
    low, high = speedup.interval or (1, 1)
    if low > 1 and speedup.bound is not Bound.AT_MOST:
        return True
    return False if high < 1 and speedup.bound is not Bound.AT_LEAST else None


def allowing_for_drift(speedup: Known, break_even: float) -> Known:
    """A speculative step cannot be cheaper than a plain one, so one that seems so shows a drift.

    That is only the least that the drift can be. The interval makes room for twice as much, and
    a large drift leaves no gain sure at all.
    """
    if speedup.interval is None:
        return speedup
    low, high = speedup.interval
    low *= min(break_even, 1) ** 2
    return speedup.within((min(low, 1.0) if break_even < UNUSABLE_BELOW else low, high))


def _allowing_for_waits(speedup: Known, shares: tuple[float, float] | None) -> Known:
    """The interval also holds what it would be if neither run had waited for a core."""
    if shares is None or speedup.interval is None:
        return speedup
    own, plain = (max(1 - share, LEAST_RUNNING_SHARE) for share in shares)
    low, high = speedup.interval
    return speedup.within((low * min(plain / own, 1), high * max(plain / own, 1)))


def plain_steps(timed: TimedSteps) -> pd.DataFrame:
    steps = timed.steps
    # Empty slots, which the target verifies all the same, do not make a plain step.
    has_no_slots = (steps["tokens"] <= steps["batch"]).fillna(True)
    return steps[steps["gives_one_token"] & has_no_slots & (steps["drafted"] == 0)]


def origin_of_times(*sides: Observations) -> Reason | None:
    if any(side.estimated.get("step_ms") == Why.PROFILED_STEPS() for side in sides):
        return Why.PROFILED_STEPS()
    is_estimate = any("step_ms" in side.estimated for side in sides)
    return Why.ESTIMATED_STEP_TIMES() if is_estimate else None


def match_plain(seen: Observations, other: Observations) -> LikePlain:
    plain, steps = plain_steps(other.timed), seen.timed.steps
    lacks_context = any(each["context_tokens"].isna().all() for each in (plain, steps))
    if lacks_context and not states_everything(seen, other):
        plain, steps = (each.assign(context_tokens=np.nan) for each in (plain, steps))
    costs = _costs(plain, other.timed.collective_sums)
    # A cell also stands for its neighbours in context, which are within a factor of two.
    widened = pd.concat([costs.assign(context=costs["context"] + shift) for shift in (-1, 0, 1)])
    by_cell = widened.groupby(["batch", "context"])[["ns", "own_ns"]]
    fewest = FEWEST_TRACED_STEPS if other.timed.may_be_few else FEWEST_PLAIN_STEPS
    means = by_cell.mean()[by_cell.size() >= fewest]
    likes = load_cells(steps).join(means, on=["batch", "context"], how="inner")
    likes, capacity = likes.assign(by_demand=False), None
    ignores_context = steps["context_tokens"].hasnans
    if is_same_asked_load(seen.facts, other.facts) and other is not seen and len(plain):
        likes = _under_same_benchmark(steps, plain, seen.facts.asked_load.get("requests_per_s"))
        ignores_context = False
    elif not other.counts.speculating:
        roomier = plain_under_same_demand(steps, plain)
        capacity = lost_capacity(seen, other, roomier)
    if capacity:
        # The plain server would not have run such a small batch, so its whole rate counts.
        ns = roomier["step_ns"] * steps.loc[roomier.index, "batch"] / roomier["batch"]
        queued = pd.DataFrame({"batch": batch_cells(roomier), "ns": ns, "by_demand": True})
        likes = pd.concat([likes[~likes.index.isin(queued.index)], queued]).sort_index()
    waits = None if other is seen else unlike_waits(measure_cpu(seen), measure_cpu(other))
    return LikePlain(seen, other, likes, costs, capacity, ignores_context, waits)


def _under_same_benchmark(
    steps: pd.DataFrame, plain: pd.DataFrame, requests_per_s: float | None
) -> pd.DataFrame:
    """The two are alike whatever batches they made of it, and the whole rate counts.

    But at a set rate of requests, both deliver the same, and only each request's speed differs.
    """
    plain_batch, plain_ns = float(plain["batch"].mean()), float(plain["step_ns"].mean())
    rates = [each["delivered"].sum() / each["step_ns"].sum() for each in (steps, plain)]
    is_set_by_client = requests_per_s and max(rates) < KEEPS_UP * min(rates)
    ns = plain_ns if is_set_by_client else plain_ns * steps["batch"] / plain_batch
    by_demand = plain_batch > MORE_ROOM * steps["batch"]
    return pd.DataFrame(
        {"batch": batch_cells(steps), "ns": ns, "own_ns": ns, "by_demand": by_demand}
    )


def _costs(plain: pd.DataFrame, sums: pd.DataFrame) -> pd.DataFrame:
    # A lookup that found nothing still took time, which a plain server would not spend.
    ns = (plain["step_ns"] - plain["draft_ns"].fillna(0)).astype(float)
    outside_drafting = sums[sums["phase"] != "draft"]
    collectives_ns = plain["step"].map(outside_drafting.groupby("step")["total_ns"].sum())
    return load_cells(plain).assign(step=plain["step"], ns=ns, own_ns=ns - collectives_ns.fillna(0))
