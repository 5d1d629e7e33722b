"""Everything that is known from a recording. Every view formats this."""

from __future__ import annotations

from dataclasses import dataclass, replace

from specprof.analysis.diagnose.verdict import Verdict, diagnose
from specprof.analysis.measure.acceptance import (
    Acceptance,
    DrafterTotal,
    measure_acceptance,
    total_drafters,
)
from specprof.analysis.measure.against_plain.baseline import (
    Baseline,
    choose_baseline,
    match_baseline,
    needs_prefill,
    observe_baseline,
)
from specprof.analysis.measure.against_plain.break_even import BreakEven, break_even_alone
from specprof.analysis.measure.against_plain.loads import (
    AtLoad,
    Concurrency,
    break_even_concurrency,
    by_load,
)
from specprof.analysis.measure.breakdown import Breakdown, break_down
from specprof.analysis.measure.budget import Budget, measure_budget
from specprof.analysis.measure.gpu_work.kernels import Kernels, total_kernels
from specprof.analysis.measure.gpu_work.tracing import (
    BurstSummary,
    ContinuousSummary,
    summarise_burst,
    summarise_continuous,
)
from specprof.analysis.measure.gpu_work.unknown_collectives import suspected_collectives
from specprof.analysis.measure.latency import Latency, measure_latency
from specprof.analysis.measure.machine.cpu import CpuUse, measure_cpu
from specprof.analysis.measure.machine.hardware import Hardware, measure_hardware
from specprof.analysis.measure.machine.host_functions import HostFunctions, top_host_functions
from specprof.analysis.measure.parallel.link_use import CollectiveTotals, total_collectives
from specprof.analysis.measure.parallel.ranks import Ranks, measure_ranks
from specprof.analysis.measure.probe_cost import ProbeCost, measure_probe_cost
from specprof.analysis.measure.runs import RunSummary, summarise_runs
from specprof.analysis.measure.trial import Trial, measure_trial
from specprof.analysis.measure.warm_up import WarmUp, find_warm_up, once_warm
from specprof.analysis.observe.builders import observe
from specprof.analysis.observe.estimates import Estimator
from specprof.analysis.observe.observations import Observations, SourceKind
from specprof.analysis.observe.timed import possibly_launch_bound
from specprof.analysis.predict.lengths.from_today import DraftLengths, draft_lengths
from specprof.analysis.predict.link_estimate import LinkEstimate, estimate_link
from specprof.analysis.predict.pricing import Measurements, WhatIf, by_falling_gain, is_worthwhile
from specprof.analysis.predict.what_if import Ceilings, find_ceilings, price_causes
from specprof.analysis.references import References
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Figure, Known, measured, unless_absent
from specprof.model.link import LinkTable
from specprof.model.reasons import Reason, Why
from specprof.model.time_range import Excerpt
from specprof.recording.reader import Recording


@dataclass(frozen=True, eq=False)
class Report:
    """A part is Absent where it could not be measured, and None where it does not apply."""

    facts: Facts
    measurements: Measurements  # what the prices were worked out from
    steps: int
    first_step: int  # above 0 where only the latest steps were read
    lost_steps: int
    damaged: bool

    acceptance: Acceptance
    breakdown: Breakdown | Absent
    drafters: dict[str, DrafterTotal] | Absent | None
    budget: Budget
    prefill_share: Figure
    latency: Latency
    baseline: Baseline | Absent
    break_even_alone: BreakEven | Absent | None  # all that a baseline gives without token counts
    runs: list[RunSummary]
    by_load: list[AtLoad]
    warm_up: WarmUp | None  # the baseline, the loads and the proposer's price leave it out
    trial: Trial | Absent | None

    collectives: CollectiveTotals
    suspected_collectives: list[str]  # kernels of no known family
    ranks: Ranks
    graph_modes: dict[str, Known] | None
    possibly_launch_bound: list[str]  # phases
    kernels: Kernels | None
    burst: BurstSummary | None
    continuous: ContinuousSummary | None
    hardware: Hardware | None
    host_functions: HostFunctions | Absent | None
    cpu: CpuUse | Absent
    probe_cost: ProbeCost | Absent

    draft_lengths: DraftLengths | Absent
    concurrency: Concurrency | Absent
    what_if: dict[str, WhatIf | Absent]
    ceilings: Ceilings
    verdict: Verdict
    link: LinkTable | None = None
    link_estimate: LinkEstimate | None = None  # where the transfer is estimated from that

    @property
    def seen(self) -> Observations:
        return self.measurements.seen

    @property
    def source(self) -> SourceKind:
        return self.seen.source

    @property
    def excerpt(self) -> Excerpt | None:
        """The part of the source that `--from` and `--to` chose."""
        return self.seen.recording.excerpt

    @property
    def ranked(self) -> dict[str, WhatIf]:
        return by_falling_gain(self.what_if)

    @property
    def speedup(self) -> Figure:
        return self.baseline if isinstance(self.baseline, Absent) else self.baseline.speedup

    @property
    def break_even(self) -> Figure:
        if (alone := self.break_even_alone) is not None:
            return alone if isinstance(alone, Absent) else alone.tokens
        return self.baseline if isinstance(self.baseline, Absent) else self.baseline.break_even

    @property
    def timed_steps(self) -> Figure:
        if self.source.has_single_steps:
            return measured(self.budget.steps)
        return Absent(Why.NEEDS_SINGLE_STEPS())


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
    seen = observe(recording, estimator)
    plain = observe_baseline(baseline, seen)
    if needs_prefill(plain, seen):
        seen = observe(recording, estimator, with_prefill=True)
        plain = observe_baseline(baseline, seen)

    acceptance = measure_acceptance(seen)
    suspects = suspected_collectives(recording)
    budget = measure_budget(seen, has_unknown_collectives=bool(suspects))
    warm_up = find_warm_up(seen)
    trial = measure_trial(seen)
    warm, matched = once_warm(seen, warm_up), match_baseline(plain, seen, trial)
    against = choose_baseline(matched, warm, measure_budget(warm) if warm_up else budget)
    loads = by_load(warm, matched, against)
    launch_bound = possibly_launch_bound(seen.timed, facts)
    host_functions = top_host_functions(recording)

    plain_seen = plain if isinstance(plain, Observations) else None
    lengths = draft_lengths(seen, budget, acceptance, against, plain_seen, trial)
    measurements = Measurements(
        seen=seen,
        plain_seen=plain_seen,
        acceptance=acceptance,
        budget=budget,
        baseline=against,
        references=good,
        possibly_launch_bound=launch_bound,
        draft_lengths=lengths,
        breakdown=break_down(seen, against),
        by_load=loads,
        warm_up=warm_up,
        ranks=measure_ranks(seen, budget, good),
        cpu=measure_cpu(seen),
    )
    what_if = price_causes(measurements)
    link = None
    if estimator and seen.timed.is_from_link_table:
        found = estimate_link(measurements, estimator, what_if["interconnect"])
        if isinstance(found, Reason):
            return analyse(recording, baseline, good, replace(estimator, sums_of=lambda _: found))
        link = found

    return Report(
        facts=facts,
        measurements=measurements,
        steps=len(recording.steps),
        first_step=recording.first_step,
        lost_steps=facts.lost_steps + recording.unreadable_steps,
        damaged=recording.damaged,
        acceptance=acceptance,
        breakdown=measurements.breakdown,
        drafters=total_drafters(seen),
        budget=budget,
        prefill_share=seen.timed.prefill_share,
        latency=measure_latency(seen),
        baseline=against,
        break_even_alone=break_even_alone(plain, seen),
        runs=summarise_runs(seen, acceptance, budget),
        by_load=loads,
        warm_up=warm_up,
        trial=trial,
        collectives=total_collectives(seen.whole_sums),
        suspected_collectives=suspects,
        ranks=measurements.ranks,
        graph_modes=seen.graph_modes or None,
        possibly_launch_bound=launch_bound,
        kernels=total_kernels(recording),
        burst=summarise_burst(seen),
        continuous=summarise_continuous(recording),
        hardware=measure_hardware(recording) if facts.hardware else None,
        # Nobody misses them while host time is small.
        host_functions=host_functions
        if is_worthwhile(what_if["host"])
        else unless_absent(host_functions),
        cpu=measurements.cpu,
        probe_cost=measure_probe_cost(seen),
        draft_lengths=lengths,
        concurrency=break_even_concurrency(loads, against),
        what_if=what_if,
        ceilings=find_ceilings(measurements),
        verdict=diagnose(measurements, by_falling_gain(what_if)),
        link_estimate=link,
    )
