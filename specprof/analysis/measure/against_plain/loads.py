"""The main figures at each load that was seen. Nothing here speaks of any other load."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.measure.against_plain.baseline import Baseline
from specprof.analysis.measure.against_plain.speedup import LikePlain, pays
from specprof.analysis.measure.trial import Trial
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_MS, TimedSteps, batch_cells
from specprof.analysis.references import FEWEST_STEPS
from specprof.model.figure import Absent, Figure, Known, predicted
from specprof.model.reasons import Reason, Why

FEWEST_STEPS_A_LOAD = 5  # fewer are a server on its way from one load to another
CLEAR_LOSS = 0.95  # among many loads, one will be just under 1 by chance
LARGE_LOSS = 0.9  # at the most


@dataclass(frozen=True)
class AtLoad:
    """The timed steps of about one batch size. A batch and its tok/s are one replica's."""

    batch: Known
    time_share: Known  # of all timed steps
    step_ms: Known
    tokens_per_step: Figure
    tokens_per_s: Figure
    token_ms: Figure  # that one request waits for a token, on average
    speedup: Figure
    pays: bool | None

    @property
    def loses(self) -> bool:
        return self.pays is False and (self.speedup.value or 0) < CLEAR_LOSS

    @property
    def loses_much(self) -> bool:
        return self.loses and max(self.speedup.interval or [1]) < LARGE_LOSS


@dataclass(frozen=True)
class Concurrency:
    """Speculation stops paying at some batch from `low` to `high`."""

    low: Figure
    high: Figure
    searched_up_to: int
    to_narrow: Reason | None


def by_load(
    seen: Observations, matched: LikePlain | Trial | float | Absent, baseline: Baseline | Absent
) -> list[AtLoad]:
    """By rising batch."""
    if "batch" in seen.absent:
        return []
    cells = batch_cells(seen.timed.steps)
    sizes = cells.value_counts().sort_index()
    if seen.source.has_single_steps:
        sizes = sizes[sizes >= min(FEWEST_STEPS_A_LOAD, sizes.max())]
    parts = [seen.timed.only(cells == cell) for cell in sizes.index]
    whole = baseline if isinstance(baseline, Absent) else baseline.speedup

    def speedup(part: TimedSteps) -> Figure:
        if len(sizes) == 1 or isinstance(matched, Absent):
            return whole
        if isinstance(matched, Trial):
            cell = float(batch_cells(part.steps).iloc[0])
            return matched.speedup_by_load.get(cell, Absent(Why.FEW_STEPS_AT_THIS_LOAD()))
        if not isinstance(matched, LikePlain):
            return Absent(Why.GIVEN_OF_ONE_LOAD())
        found = matched.speedup(part) if len(part.steps) >= FEWEST_STEPS else None
        return found.figure if found else Absent(Why.FEW_STEPS_AT_THIS_LOAD())

    return [_at_load(seen, part, speedup(part)) for part in parts]


def _at_load(seen: Observations, timed: TimedSteps, speedup: Figure) -> AtLoad:
    steps = timed.steps
    step_ns, all_ns = float(steps["step_ns"].sum()), float(seen.timed.steps["step_ns"].sum())
    requests = float(steps["request_steps"].fillna(0).sum())
    accepted, delivered = (
        None if steps[name].hasnans or not requests else float(steps[name].sum())
        for name in ("accepted", "delivered")
    )
    step_ms = seen.known("step_ms", step_ns / len(steps) / NS_PER_MS)
    tokens = None if accepted is None else 1 + accepted / requests
    rate = seen.figure("tokens_per_s", delivered and delivered / step_ns * 1e9)
    batch = requests / len(steps) or float(steps["batch"].mean())
    can_tell = seen.counts.speculating and len(steps) >= FEWEST_STEPS
    return AtLoad(
        batch=seen.known("batch", batch),
        time_share=seen.known("step_ms", step_ns / all_ns),
        step_ms=step_ms,
        tokens_per_step=seen.figure("tokens_per_step", tokens, rate)
        if timed.unfairness == 1
        else Absent(Why.NO_FAIR_WINDOWS()),
        tokens_per_s=rate,
        token_ms=1000 * batch / rate if rate.value else Absent(Why.NO_COUNTS()),
        speedup=speedup,
        pays=pays(speedup) if can_tell else None,
    )


def break_even_concurrency(
    loads: list[AtLoad], baseline: Baseline | Absent
) -> Concurrency | Absent:
    """Between the largest batch that was seen to gain, and the next that was seen to lose."""
    batches = {
        answer: [round(load.batch.value) for load in loads if load.pays is answer]
        for answer in (True, False)
    }
    if not batches[True] and not batches[False]:
        return baseline if isinstance(baseline, Absent) else Absent(Why.NO_LOAD_IS_DECIDED())
    largest, gaining = round(loads[-1].batch.value), max(batches[True], default=0)
    losing = next((batch for batch in batches[False] if batch > gaining), None)
    if losing is None:
        not_reached = Absent(Why.STILL_PAYS(gaining))
        return Concurrency(not_reached, not_reached, largest, Why.NEEDS_CONCURRENCY(2 * largest))
    between = Why.NEEDS_CONCURRENCY((gaining + losing) // 2) if losing > gaining + 1 else None
    return Concurrency(predicted(gaining + 1), predicted(losing), largest, between)
