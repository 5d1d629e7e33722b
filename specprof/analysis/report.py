"""Everything that is known from a recording. Every view formats this."""

from __future__ import annotations

from dataclasses import dataclass, replace

from specprof.analysis import baseline as baselines
from specprof.analysis.acceptance import Acceptance, measure_acceptance
from specprof.analysis.baseline import Baseline
from specprof.analysis.budget import Budget, CollectiveTotal, measure_budget, total_collectives
from specprof.analysis.burst import BurstSummary, summarise_burst
from specprof.analysis.drafters import DrafterTotal, total_drafters
from specprof.analysis.estimates import Estimator, timed_with_collectives
from specprof.analysis.gaps import TAKE_A_BURST, burst_would_help, find_gaps, why_no_steps
from specprof.analysis.graphs import graph_modes, possibly_launch_bound
from specprof.analysis.hardware import Hardware, measure_hardware
from specprof.analysis.kernels import Kernels, total_kernels
from specprof.analysis.references import References
from specprof.analysis.timed import Timed
from specprof.analysis.verdict import Verdict, decide
from specprof.analysis.what_if import CAUSES, Measurements, WhatIf, price_causes
from specprof.recording.facts import Facts
from specprof.recording.reader import Recording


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
    kernels: Kernels | None
    burst: BurstSummary | None
    hardware: Hardware | None
    graph_modes: dict[str, float] | None
    possibly_launch_bound: list[str]  # phases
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
    estimator: Estimator | None = None,
) -> Report:
    """`baseline` is a recording with speculation off, or its tok/s over all requests.

    `estimator` is asked where collectives were neither measured nor carried over from a burst.
    """
    acceptance = measure_acceptance(recording)
    timed = timed_with_collectives(recording, estimator)
    budget = measure_budget(timed)
    kernels = total_kernels(recording)
    launch_bound = possibly_launch_bound(timed, kernels)
    plain = None
    prices: dict[str, WhatIf | str] = dict.fromkeys(CAUSES, why_no_steps(recording.facts))
    if budget is not None and budget.tokens_per_s is not None:
        if isinstance(baseline, Recording):
            plain = baselines.from_recording(baseline, recording, timed)
        elif baseline is not None:
            plain = baselines.from_rate(baseline, budget, recording.facts.ranks)
        elif acceptance.speculating:
            plain = baselines.from_own_steps(timed)
    if budget is not None:
        prices = price_causes(
            Measurements(acceptance, timed, budget, plain, references or References(), launch_bound)
        )
    what_if = {cause: p if isinstance(p, WhatIf) else None for cause, p in prices.items()}
    unpriced = {f"what_if.{cause}": p for cause, p in prices.items() if isinstance(p, str)}
    hardware = measure_hardware(recording) if recording.facts.hardware else None
    to_measure = _next_measurement(recording.facts, timed)
    verdict = decide(budget, what_if, plain, timed, acceptance, to_measure)
    if hardware is not None:
        verdict = replace(verdict, findings=[*verdict.findings, *hardware.findings])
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
        kernels=kernels,
        burst=summarise_burst(recording, timed),
        hardware=hardware,
        graph_modes=graph_modes(timed),
        possibly_launch_bound=launch_bound,
        prefill_share=timed.prefill_share,
        prefill_share_is_estimate=timed.prefill_share_is_estimate,
        pauses_s=timed.pauses_s,
        baseline=plain,
        what_if=what_if,
        verdict=verdict,
        not_measured=find_gaps(recording.facts, acceptance, timed, plain) | unpriced,
    )


def _next_measurement(facts: Facts, timed: Timed) -> str:
    if facts.source == "traces":
        return "`specprof attach` measures what a trace cannot."
    lacks_collectives = "collectives" not in timed.measured or not timed.has_rank_wait
    if lacks_collectives and burst_would_help(facts, timed):
        return f"{TAKE_A_BURST.capitalize()} to measure the collectives."
    return ""
