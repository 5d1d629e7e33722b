"""Everything that is known from a recording. Every view formats this."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from specprof.analysis.diagnose.draft_signs import draft_signs
from specprof.analysis.diagnose.step_signs import step_signs, too_little_data
from specprof.analysis.diagnose.verdict import FEWEST_STEPS, Context, Verdict, decide
from specprof.analysis.measure.acceptance import Acceptance, measure_acceptance
from specprof.analysis.measure.baseline import Baseline, choose_baseline, plain_run
from specprof.analysis.measure.breakdown import Breakdown, break_down
from specprof.analysis.measure.budget import (
    Budget,
    CollectiveTotal,
    measure_budget,
    total_collectives,
)
from specprof.analysis.measure.burst import BurstSummary, summarise_burst
from specprof.analysis.measure.continuous import ContinuousSummary, summarise_continuous
from specprof.analysis.measure.drafters import DrafterTotal, total_drafters
from specprof.analysis.measure.gaps import find_gaps, how_to_trace, why_no_steps
from specprof.analysis.measure.graphs import graph_modes, possibly_launch_bound
from specprof.analysis.measure.hardware import Hardware, measure_hardware, topology_findings
from specprof.analysis.measure.host_functions import HostFunctions, top_host_functions
from specprof.analysis.measure.kernels import Kernels, total_kernels
from specprof.analysis.measure.link_use import measure_link_use
from specprof.analysis.measure.ranks import Ranks, measure_ranks
from specprof.analysis.measure.unknown_collectives import suspected_collectives
from specprof.analysis.measure.window_gaps import (
    why_no_parts,
    window_estimates,
    window_gaps,
    window_prices,
)
from specprof.analysis.measure.window_summary import Windows, summarise_windows
from specprof.analysis.observe.estimates.collectives import Estimator, timed_with_collectives
from specprof.analysis.observe.timed import Timed
from specprof.analysis.observe.window_counts import window_acceptance, window_drafters
from specprof.analysis.observe.window_steps import timed_steps
from specprof.analysis.predict.ceilings import Ceilings, find_ceilings
from specprof.analysis.predict.forecast import (
    Concurrency,
    DraftLength,
    break_even_concurrency,
    by_draft_length,
)
from specprof.analysis.predict.pricing import Measurements, WhatIf
from specprof.analysis.predict.step_cost.model import StepCost, step_cost
from specprof.analysis.predict.what_if import CAUSES, best_draft_length, price_causes
from specprof.analysis.references import WORTHWHILE_GAIN, References
from specprof.model.facts import Facts
from specprof.model.link import LinkTable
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
    breakdown: Breakdown | None = None
    step_cost: StepCost | None = None
    by_draft_length: list[DraftLength] | None = None
    concurrency: Concurrency | None = None
    ceilings: Ceilings = field(default_factory=Ceilings)
    host_functions: HostFunctions | None = None
    estimated: dict[str, str] = field(default_factory=dict)  # by the JSON's key, from what
    windows: Windows | None = None  # of a log, saved metrics or a server's endpoints
    link: LinkTable | None = None
    ranks: Ranks = field(default_factory=Ranks)
    continuous: ContinuousSummary | None = None
    suspected_collectives: list[str] = field(default_factory=list)  # kernels of no known family


def analyse(
    recording: Recording,
    baseline: Recording | float | None = None,
    references: References | None = None,
    estimator: Estimator | None = None,
) -> Report:
    """`baseline` is a recording with speculation off, or its tok/s over all requests.

    `estimator` is asked where collectives were neither measured nor carried over from traced steps.
    """
    facts, good = recording.facts, references or References()
    acceptance = (window_acceptance if facts.has_windows else measure_acceptance)(recording)
    timed = timed_with_collectives(recording, estimator)
    budget, suspects = measure_budget(timed), suspected_collectives(recording)
    if budget is not None and suspects:
        budget = replace(budget, has_unknown_collectives=True)
    launch_bound = possibly_launch_bound(timed, facts)
    plain_timed = timed_steps(plain_run(baseline)) if isinstance(baseline, Recording) else None
    plain = cost = lengths = None
    ceilings = Ceilings()
    prices: dict[str, WhatIf | str] = dict.fromkeys(CAUSES, why_no_steps(facts))
    if budget is not None:
        plain = choose_baseline(baseline, recording, timed, budget, acceptance.speculating)
        if not facts.has_windows:  # whose means cannot show what one more token costs
            plain_steps = None if plain_timed and plain_timed.windows is not None else plain_timed
            cost = step_cost(facts, timed, budget, plain, plain_steps)
        lengths = (
            by_draft_length(cost, recording, timed, budget, acceptance)
            if cost and budget.steps >= FEWEST_STEPS
            else None
        )
        measurements = Measurements(acceptance, timed, budget, plain, good, launch_bound, lengths)
        prices, ceilings = price_causes(measurements), find_ceilings(measurements)
    windows, estimated = None, _estimated_parts(budget, timed)
    if facts.has_windows:
        windows = summarise_windows(recording, acceptance, timed, budget)
        estimated |= window_estimates(facts, acceptance, timed, budget)
        prices = window_prices(prices, facts, acceptance, budget, good)
        gaps = window_gaps(facts, acceptance, timed, windows.phase_ms, plain)
    else:
        gaps = find_gaps(facts, acceptance, timed, plain)
    collectives = total_collectives(recording, timed)
    if collectives is None and facts.has_continuous_kernels:
        gaps.setdefault("collectives", "their totals leave out the steps that were not traced")
    if plain is not None and plain.has_estimated_times:
        estimated |= dict.fromkeys(("speedup", "break_even"), "step times that are estimates")
    what_if = {cause: p if isinstance(p, WhatIf) else None for cause, p in prices.items()}
    gaps |= {f"what_if.{cause}": p for cause, p in prices.items() if isinstance(p, str)}
    host_functions = top_host_functions(recording)
    if isinstance(host_functions, str) and _is_worthwhile(what_if["host"]):
        gaps["host_functions"] = host_functions
    breakdown = None
    if acceptance.speculating and acceptance.request_steps and not facts.has_windows:
        breakdown = break_down(recording, plain.break_even if plain else None)
    signs = dict(draft_signs(recording, acceptance, breakdown, _is_worthwhile(what_if["proposer"])))
    if budget is not None:
        signs.update(step_signs(timed, budget, plain_timed, facts))
    if acceptance.is_measured:
        signs.update(too_little_data(timed, budget, breakdown, bool(acceptance.drafts)))
    signs = {cause: text for cause, text in signs.items() if cause not in facts.server_warnings}
    best_length = best_draft_length(lengths).k if lengths else None
    ranks = measure_ranks(recording, timed, budget, measure_link_use(recording, timed, good))
    waited_for = " and ".join(each.name for each in ranks.waited_for)
    context = Context(facts, signs, ceilings, best_length, waited_for, launch_bound)
    hardware = measure_hardware(recording) if facts.hardware else None
    to_measure = _next_measurement(facts, timed)
    verdict = decide(budget, what_if, plain, timed, acceptance, to_measure, context)
    if hardware is not None:
        verdict = replace(verdict, findings=[*verdict.findings, *hardware.findings])
    return Report(
        facts=facts,
        steps=len(recording.steps),
        first_step=recording.first_step,
        lost_steps=facts.lost_steps + recording.unreadable_steps,
        damaged=recording.damaged,
        acceptance=acceptance,
        drafters=(window_drafters if facts.has_windows else total_drafters)(recording),
        budget=budget,
        collectives=collectives,
        kernels=total_kernels(recording),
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
        not_measured=gaps,
        breakdown=breakdown,
        step_cost=cost,
        by_draft_length=lengths,
        concurrency=break_even_concurrency(cost, plain) if cost and plain and lengths else None,
        ceilings=ceilings,
        host_functions=None if isinstance(host_functions, str) else host_functions,
        estimated=estimated,
        windows=windows,
        ranks=ranks,
        suspected_collectives=suspects,
        continuous=summarise_continuous(recording),
    )


def with_link(report: Report, link: LinkTable) -> Report:
    """What NVML saw of the server's own GPUs counts for more than a pasted topology."""
    topology, verdict = link.topology_for(report.facts.ranks), report.verdict
    if topology is not None and not (report.hardware and report.hardware.pairs):
        findings = topology_findings(topology, report.facts.ranks)
        verdict = replace(verdict, findings=[*verdict.findings, *findings])
    return replace(report, link=link, verdict=verdict)


def _estimated_parts(budget: Budget | None, timed: Timed) -> dict[str, str]:
    if budget is None:
        return {}
    keys = [f"budget_ms.{part}" for part in budget.estimated_parts]
    phases = list(budget.phase_ms) if timed.phases_are_estimates else ["all_reduce"] * bool(keys)
    keys += [f"phase_ms.{name}" for name in phases if budget.phase_ms[name] is not None]
    return dict.fromkeys(keys, budget.estimated_from or "their shares of the burst's steps")


def _is_worthwhile(price: WhatIf | None) -> bool:
    return price is not None and price.gain >= WORTHWHILE_GAIN


def _next_measurement(facts: Facts, timed: Timed) -> str:
    if facts.source == "traces":
        return "`specprof attach` measures what a trace cannot."
    if facts.has_windows:
        why = why_no_parts(facts)
        return f"{why[0].upper()}{why[1:]}."
    if facts.nodes and "counts" in facts.absent:
        return "The scheduler is on another node: `specprof merge` joins this with its recording."
    lacks_collectives = "collectives" not in timed.measured or not timed.has_rank_wait
    return how_to_trace(facts, timed, "the collectives") if lacks_collectives else ""
