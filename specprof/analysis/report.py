"""Everything that is known from a recording. Every view formats this."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis import baseline as baselines
from specprof.analysis.acceptance import Acceptance, measure_acceptance
from specprof.analysis.baseline import Baseline
from specprof.analysis.budget import Budget, CollectiveTotal, measure_budget, total_collectives
from specprof.analysis.drafters import DrafterTotal, total_drafters
from specprof.analysis.references import References
from specprof.analysis.timed import PHASES, Timed, timed_decode_steps
from specprof.analysis.verdict import Verdict, decide
from specprof.analysis.what_if import CAUSES, Measurements, WhatIf, price_causes
from specprof.recording.facts import Facts
from specprof.recording.reader import Recording

NO_STEPS = "no decode step was timed; record while the server has traffic"


@dataclass(frozen=True)
class Report:
    facts: Facts
    steps: int
    first_step: int  # above 0 where only the latest steps were read
    lost_steps: int
    damaged: bool
    acceptance: Acceptance
    drafters: dict[str, DrafterTotal] | None
    budget: Budget | None
    collectives: dict[str, CollectiveTotal] | None
    prefill_share: float | None
    prefill_share_is_estimate: bool
    pauses_s: list[float]  # steps left out of the times
    baseline: Baseline | None
    what_if: dict[str, WhatIf | None]
    verdict: Verdict
    not_measured: dict[str, str]  # why, and how to get it


def analyse(
    recording: Recording,
    baseline: Recording | float | None = None,
    references: References | None = None,
) -> Report:
    """`baseline` is a recording with speculation off, or its tok/s over all requests."""
    acceptance = measure_acceptance(recording)
    timed = timed_decode_steps(recording)
    budget = measure_budget(timed)
    plain = None
    prices: dict[str, WhatIf | str] = dict.fromkeys(CAUSES, NO_STEPS)
    if budget is not None:
        if isinstance(baseline, Recording):
            plain = baselines.from_recording(baseline, recording, timed)
        elif baseline is not None:
            plain = baselines.from_rate(baseline, budget, recording.facts.ranks)
        elif acceptance.speculating:
            plain = baselines.from_own_steps(timed)
        prices = price_causes(
            Measurements(acceptance, timed, budget, plain, references or References())
        )
    what_if = {cause: p if isinstance(p, WhatIf) else None for cause, p in prices.items()}
    unpriced = {f"what_if.{cause}": p for cause, p in prices.items() if isinstance(p, str)}
    return Report(
        facts=recording.facts,
        steps=len(recording.steps),
        first_step=recording.first_step,
        lost_steps=recording.facts.lost_steps + recording.unreadable_steps,
        damaged=recording.damaged,
        acceptance=acceptance,
        drafters=total_drafters(recording),
        budget=budget,
        collectives=total_collectives(recording, timed),
        prefill_share=timed.prefill_share,
        prefill_share_is_estimate=timed.prefill_share_is_estimate,
        pauses_s=timed.pauses_s,
        baseline=plain,
        what_if=what_if,
        verdict=decide(budget, what_if, plain, timed, acceptance.speculating),
        not_measured=_gaps(recording.facts, acceptance, timed, plain) | unpriced,
    )


def _gaps(
    facts: Facts, acceptance: Acceptance, timed: Timed, baseline: Baseline | None
) -> dict[str, str]:
    if timed.steps.empty:
        return {"step_ms": NO_STEPS}
    unseen = "the engine bypassed the hooks, as compiled code does; run it in eager mode"
    gaps = {
        part: facts.absent.get(part, unseen)
        for part in (*PHASES, "collectives")
        if part not in timed.measured
    }
    if "drafters" in facts.absent and acceptance.speculating:
        gaps["drafters"] = facts.absent["drafters"]
    if acceptance.coverage is None:
        gaps["coverage"] = "the drafts stay on the device, so the host cannot see their padding"
    if baseline is None and acceptance.speculating:
        gaps["speedup"] = "add --baseline-tps N, or --baseline RECORDING made with speculation off"
    return gaps
