"""The arms of a trial, as the forecast takes them."""

from __future__ import annotations

from dataclasses import replace

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.against_plain.speedup import pays
from specprof.analysis.measure.trial import Arm, Trial
from specprof.analysis.observe.observations import Observations
from specprof.analysis.predict.lengths.observed import drafting_run, noise_of
from specprof.analysis.predict.lengths.run import Run


def trial_runs(trial: Trial, seen: Observations, acceptance: Acceptance) -> list[tuple[Arm, Run]]:
    """Those with drafts. An arm that is a lower bound counts only if it won all the same."""
    assert seen.trial is not None
    if trial.arms[-1].step_ms.interval is None:  # too few rounds to show their noise
        return []
    timed, labels, found = seen.trial.timed, seen.trial.labels, []
    for arm in trial.arms:
        if not arm.k or (arm.is_lower_bound and not pays(arm.gain)):
            continue
        own = timed.only(timed.steps["step"].isin(labels["step"][labels["length"] == arm.k]))
        pooled = drafting_run(seen, own, acceptance, arm.k)
        if isinstance(pooled, Run) and arm.step_ms.value and arm.tokens_per_step.value:
            weighted = replace(
                pooled,
                step_ms=arm.step_ms.value,
                tokens_per_step=arm.tokens_per_step.value,
                step_noise=noise_of(arm.step_ms),
                tokens_noise=noise_of(arm.tokens_per_step),
                drafting_ms=arm.draft_ms.value,
                by_position=(),  # which are of the steps outside the trial
            )
            found.append((arm, weighted))
    return found
