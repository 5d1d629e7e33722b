"""What a recorded server's step would cost with a lookup for its drafter, for `replay`."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from specprof.analysis.measure.acceptance import measure_acceptance
from specprof.analysis.measure.against_plain.baseline import (
    choose_baseline,
    match_baseline,
    observe_baseline,
)
from specprof.analysis.measure.budget import measure_budget
from specprof.analysis.measure.trial import measure_trial
from specprof.analysis.observe.builders import observe
from specprof.analysis.observe.observations import Observations
from specprof.analysis.predict.lengths.forecast import summary
from specprof.analysis.predict.lengths.from_today import baseline_runs
from specprof.analysis.predict.lengths.observed import drafting_run, plain_run, server_of
from specprof.analysis.predict.lengths.priors import PRIORS
from specprof.analysis.predict.lengths.run import Run
from specprof.analysis.predict.lengths.step_cost import StepCost
from specprof.model.figure import Interval
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording


@dataclass(frozen=True)
class LookupCost:
    cost: StepCost
    lookup_ms: float  # 0 unless the recording is of a lookup
    requests_at_once: float  # over all replicas

    def step_ms(self, drafted_tokens: float, with_draft: float) -> Interval:
        """From the means of one request's step."""
        draws_ms = self.cost.draws_ms(np.array([drafted_tokens]), np.array([with_draft]))
        low, high = summary(draws_ms + self.lookup_ms).interval or (0, 0)
        return low, high

    @property
    def open_question(self) -> Reason | None:
        """The run that would narrow the range."""
        lengths = {run.k for run in self.cost.runs}
        if 0 not in lengths:
            return Why.NEEDS_PLAIN_RUN()
        return None if any(lengths) else Why.NEEDS_DRAFTING_RUN()


def lookup_cost(
    recording: Recording, baseline: Recording | float | None = None
) -> LookupCost | None:
    seen = observe(recording)
    budget, acceptance, steps = measure_budget(seen), measure_acceptance(seen), seen.timed.steps
    if not budget.batch.value or steps["drafted"].hasnans or not steps["request_steps"].sum():
        return None
    # Only the tokens that were verified matter here, so any length will do.
    run = drafting_run(seen, seen.timed, acceptance, acceptance.draft_depth or 1)
    runs, lookup_ms = [plain_run(seen.timed)], 0.0
    if isinstance(run, Run):
        plain = observe_baseline(baseline, seen)
        against = choose_baseline(match_baseline(plain, seen, measure_trial(seen)), seen, budget)
        own = plain if isinstance(plain, Observations) else None
        runs = [*baseline_runs(seen, against, own, run), run]
        lookup_ms = (run.drafting_ms or 0) * seen.facts.traits.only_looks_up
    cost = StepCost(runs, server_of(seen.facts, budget.batch.value), PRIORS)
    return LookupCost(cost, lookup_ms, budget.batch.value * budget.busy_replicas)
