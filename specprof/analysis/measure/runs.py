"""The main figures of each run of a source of windows, and of each load in the run shown."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.measure.acceptance import Acceptance, measure_acceptance
from specprof.analysis.measure.budget import Budget, measure_budget
from specprof.analysis.observe.builders import observe
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.runs import every_run
from specprof.analysis.observe.timed import NS_PER_MS, load_cells
from specprof.model.facts import Facts
from specprof.model.figure import Figure, Known


@dataclass(frozen=True)
class RunSummary:
    number: int  # from 1
    is_shown: bool
    facts: Facts
    windows: int
    acceptance: Acceptance
    budget: Budget
    running: Figure  # the mean, while any request was


@dataclass(frozen=True)
class AtLoad:
    """The timed windows of about one batch size."""

    batch: Known
    step_ms: Known
    tokens_per_step: Known
    tokens_per_s: Known  # of one replica


def summarise_runs(seen: Observations, acceptance: Acceptance, budget: Budget) -> list[RunSummary]:
    """`acceptance` and `budget` are those of the run shown. Single steps are of one run."""
    if seen.source.has_single_steps:
        return []
    runs = []
    for number, run in enumerate(every_run(seen.recording), 1):
        is_shown = run is seen.recording
        own, figures = seen, (acceptance, budget)
        if not is_shown:
            own = observe(run)
            figures = measure_acceptance(own), measure_budget(own)
        running = own.figure("running", own.running)
        runs.append(RunSummary(number, is_shown, run.facts, own.rows, *figures, running))
    return runs


def by_load(seen: Observations) -> list[AtLoad]:
    """Single steps have the breakdown and the step cost for this."""
    if seen.source.has_single_steps:
        return []
    steps = seen.timed.steps[["batch", "step_ns", "accepted", "delivered"]]
    by_batch = steps.groupby(load_cells(seen.timed.steps)["batch"])
    return [
        AtLoad(
            seen.known("batch", batch),
            seen.known("step_ms", step_ns / NS_PER_MS),
            seen.known("tokens_per_step", 1 + accepted / batch),
            seen.known("tokens_per_s", delivered / step_ns * 1e9),
        )
        for batch, step_ns, accepted, delivered in by_batch.mean().itertuples(index=False)
    ]
