"""The main figures of each run of a source of windows."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.measure.acceptance import Acceptance, measure_acceptance
from specprof.analysis.measure.budget import Budget, measure_budget
from specprof.analysis.observe.builders import observe
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.runs import every_run
from specprof.model.facts import Facts
from specprof.model.figure import Figure


@dataclass(frozen=True)
class RunSummary:
    number: int  # from 1
    is_shown: bool
    facts: Facts
    windows: int
    acceptance: Acceptance
    budget: Budget
    running: Figure  # the mean, while any request was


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
