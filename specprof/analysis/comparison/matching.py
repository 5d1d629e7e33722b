"""Which steps of A can be set against which steps of B."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pandas as pd

from specprof.analysis.measure.against_plain.likeness import is_same_asked_load
from specprof.analysis.measure.against_plain.loads import FEWEST_STEPS_A_LOAD
from specprof.analysis.measure.against_plain.speedup import FEWEST_WINDOWS_A_LOAD
from specprof.analysis.measure.capacity import plain_under_same_demand
from specprof.analysis.measure.warm_up import once_warm
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import TimedSteps, batch_cells
from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.report import Report
from specprof.model.figure import Known

NOTICEABLY_OTHER_BATCH = 0.01


@dataclass(frozen=True)
class Load:
    """Some of a run's steps."""

    run: Observations
    timed: TimedSteps

    @property
    def batch(self) -> Known:
        return self.run.known("batch", float(self.timed.steps["batch"].mean()))

    @property
    def time_share(self) -> float:
        return float(self.timed.steps["step_ns"].sum() / self.run.timed.steps["step_ns"].sum())

    @property
    def is_well_measured(self) -> bool:
        if self.timed.are_few:  # its interval allows for that
            return self.timed.blocks.shows_spread
        if self.run.source.has_single_steps:
            return len(self.timed.steps) >= FEWEST_STEPS
        return self.timed.steps["window"].nunique() >= FEWEST_WINDOWS_A_LOAD


@dataclass(frozen=True)
class Pair:
    a: Load
    b: Load
    by_demand: bool = False  # as many requests came to both, but they ran other batches

    @property
    def batch_mismatch(self) -> float:
        """B's batch over A's, where that is due to the traffic. A load spans half an octave."""
        return 1.0 if self.by_demand else self.b.batch.value / self.a.batch.value

    @property
    def has_unlike_batches(self) -> bool:
        return abs(self.batch_mismatch - 1) > NOTICEABLY_OTHER_BATCH


@dataclass(frozen=True)
class Matching:
    pairs: list[Pair]  # by rising batch
    unshared_batches: dict[str, list[Known]]  # of "a" and "b"

    @property
    def time_shares(self) -> tuple[float, float]:
        """How much of each run the pairs cover."""
        return sum(p.a.time_share for p in self.pairs), sum(p.b.time_share for p in self.pairs)


def lacks_batch(*sides: Report) -> bool:
    return any("batch" in side.seen.absent for side in sides)


def match_loads(first: Report, second: Report, has_tokens: bool) -> Matching:
    if lacks_batch(first, second):
        return Matching([], {"a": [], "b": []})
    a, b = (once_warm(side.seen, side.warm_up) for side in (first, second))
    if is_same_asked_load(a.facts, b.facts):
        whole = Pair(Load(a, a.timed), Load(b, b.timed))
        return Matching([replace(whole, by_demand=whole.has_unlike_batches)], {"a": [], "b": []})
    short_in_a, short_in_b = (
        _short_of_room(*runs) if has_tokens else [] for runs in ((a, b), (b, a))
    )
    loads_a, loads_b = (
        _loads(run, [queued for queued, _ in short], has_tokens)
        for run, short in ((a, short_in_a), (b, short_in_b))
    )
    pairs = [Pair(load, loads_b[cell]) for cell, load in loads_a.items() if cell in loads_b]
    pairs += [Pair(queued, roomy, by_demand=True) for queued, roomy in short_in_a]
    pairs += [Pair(roomy, queued, by_demand=True) for queued, roomy in short_in_b]
    pairs.sort(key=lambda pair: pair.a.batch.value * pair.b.batch.value)
    shared_a, shared_b = [pair.a for pair in pairs], [pair.b for pair in pairs]
    if not (_are_enough(shared_a) and _are_enough(shared_b)):
        pairs, shared_a, shared_b = [], [], []
    return Matching(pairs, {"a": _unshared(loads_a, shared_a), "b": _unshared(loads_b, shared_b)})


def _loads(run: Observations, left_out: list[Load], has_tokens: bool) -> dict[float, Load]:
    """By their cell, in order."""
    steps = run.timed.steps
    taken = [row for load in left_out for row in load.timed.steps.index]
    cells = batch_cells(steps).mask(steps.index.isin(taken))
    loads = {
        cell: Load(run, run.timed.only(cells == cell)) for cell in sorted(cells.dropna().unique())
    }
    return {cell: load for cell, load in loads.items() if _is_usable(load, has_tokens)}


def _is_usable(load: Load, has_tokens: bool) -> bool:
    steps = load.timed.steps
    needed = ["batch", "step_ns", *(["delivered", "request_steps"] if has_tokens else [])]
    fewest = 1 if _takes_any_length(load) else FEWEST_STEPS_A_LOAD
    return len(steps) >= fewest and bool((steps[needed].sum() > 0).all())


def _short_of_room(run: Observations, other: Observations) -> list[tuple[Load, Load]]:
    """The run's steps with a queue, each with the other's larger ones under the same demand."""
    steps = run.timed.steps
    like = plain_under_same_demand(steps, other.timed.steps)
    if like.empty or not plain_under_same_demand(steps, steps).empty:  # it has that room itself
        return []
    roomy = _loads(other, [], has_tokens=True)
    if not roomy:
        return []
    cells = batch_cells(like)
    nearest = {own: min(roomy, key=lambda cell: abs(cell - own)) for own in cells.unique()}
    partners: pd.Series = cells.map(nearest).reindex(steps.index)
    queued = {cell: Load(run, run.timed.only(partners == cell)) for cell in set(nearest.values())}
    return [(load, roomy[cell]) for cell, load in queued.items() if _is_usable(load, True)]


def _are_enough(loads: list[Load]) -> bool:
    """A few steps, on a server's way to its real load, do not speak for the run."""
    steps = sum(len(load.timed.steps) for load in loads)
    return any(map(_takes_any_length, loads)) or steps >= FEWEST_STEPS


def _takes_any_length(load: Load) -> bool:
    """A window holds many steps, and a short trace has no more."""
    return not load.run.source.has_single_steps or load.run.timed.are_few


def _unshared(loads: dict[float, Load], shared: list[Load]) -> list[Known]:
    first_rows = {load.timed.steps.index[0] for load in shared}
    return [load.batch for load in loads.values() if load.timed.steps.index[0] not in first_rows]
