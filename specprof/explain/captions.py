"""The sentences that stand beside one table or drawing, and say how to read it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal, NamedTuple

from specprof.analysis.report import Report
from specprof.analysis.series.scenario import Prediction, Scenarios
from specprof.analysis.series.step_timeline import Timeline
from specprof.explain import caveats
from specprof.explain.names import named_late_ranks
from specprof.explain.reasons import explained
from specprof.model.figure import Absent, Figure

ONLY_LATEST_CALLS = "the file keeps the latest single calls"


class Caption(NamedTuple):
    text: str
    kind: Literal["plain", "important", "absent"] = "plain"


def by_rank_captions(report: Report, wait_ms: Figure) -> Iterator[Caption]:
    for late in report.ranks.waited_for:
        arrive = "they arrive" if len(late.ranks) > 1 else "it arrives"
        yield Caption(f"The others wait for {named_late_ranks(late)}: {arrive} last.", "important")
    if report.budget.waits_for_replicas:
        yield Caption("Transfer includes waiting for other replicas.", "absent")
    elif isinstance(wait_ms, Absent):
        yield Caption(f"The wait is not told from transfer: {explained(wait_ms.reason)}.", "absent")
    elif report.budget.ranks_are_missing:
        yield Caption("Telling transfer from waiting takes every rank.", "absent")
    elif report.ranks.link_use.tracing_may_add_wait:
        yield Caption("Tracing may itself skew the ranks, so the wait is an upper bound.")
    if report.suspected_collectives:
        yield Caption("This leaves out kernels that may be collectives; tab 6 names them.")


def timeline_captions(timeline: Timeline, report: Report) -> Iterator[Caption]:
    if not timeline.has_collectives and report.facts.ranks != 1:
        reason = _why_no_calls(timeline, report)
        yield Caption(f"The phases contain this step's collectives: {reason}", "absent")
    if timeline.has_collectives and len(timeline.lanes) < (report.facts.ranks or 0):
        yield Caption("Some ranks were not seen, so transfer includes waiting for them.")
    elif timeline.has_collectives and report.budget.waits_for_replicas:
        yield Caption("Transfer includes waiting for other replicas.")
    if timeline.is_profiled and report.ranks.link_use.tracing_may_add_wait:
        yield Caption("Tracing may have slowed this step, and added to the waiting.")
    elif timeline.is_profiled:
        yield Caption("This step was traced, so its collectives are measured.")
    if timeline.has_own_clocks:
        yield Caption("The ranks' clocks differ, so each lane starts at its own zero.")


def scenario_captions(scenarios: Scenarios, then: Prediction) -> Iterator[Caption]:
    low, high = (f"{end:.2f}x" for end in then.gain.interval or (1, 1))
    if low != high:
        yield Caption(f"Anything from {low} to {high} fits the steps seen.")
    for why in then.extrapolations:
        yield Caption(f"Extrapolated: {explained(why)}.", "important")
    if scenarios.report.warm_up:
        yield Caption("These figures include the steps in which the cache was still cold.")
    if isinstance(scenarios.tokens_per_s, Absent):
        yield Caption("tok/s is not measured, so these are multiples of today's.", "absent")


def _why_no_calls(timeline: Timeline, report: Report) -> str:
    if timeline.was_traced:
        return ONLY_LATEST_CALLS
    if report.facts.has_continuous_kernels and report.ranks.link_use.is_profiled:
        return "it was not traced"
    reason = caveats.gaps(report).get("collectives")
    return explained(reason) if reason else ONLY_LATEST_CALLS
