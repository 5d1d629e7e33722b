"""What a burst or continuous kernels measured, and what they cost the server."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from specprof.analysis.measure.parallel.link_use import CollectiveTotals, total_collectives
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.traced_steps import at_like_load_ms
from specprof.model.facts import ContinuousFacts
from specprof.model.figure import Absent, Figure, Known, measured, measured_or
from specprof.model.reasons import Why
from specprof.recording.reader import Recording

UNTOLD = Why.TRACING_DID_NOT_TELL()


@dataclass(frozen=True)
class BurstSummary:
    asked_steps: int | None
    steps: int
    stall_ms: Figure
    ended: str | None
    problem: str | None  # why it counts as not measured
    step_ms_before: Figure  # at like load
    step_ms_after: Figure
    slowdown: Figure  # after, over before
    collectives: CollectiveTotals  # over the burst's own steps


@dataclass(frozen=True)
class ContinuousSummary:
    steps: int  # traced since the attach, like `windows`
    windows: Figure
    share: Figure  # of the steps, that it now aims to trace
    slowdown: Figure  # traced over untraced step time, at like load
    cost: Figure  # a share of the throughput
    stall_ms: Figure  # of the start
    problem: str | None  # why it was refused, or stopped for good
    steps_in_report: int  # fewer where only the latest steps were read or kept
    collectives: CollectiveTotals  # over those


def summarise_burst(seen: Observations) -> BurstSummary | None:
    recording, facts = seen.recording, seen.facts.burst
    if not facts:
        return None
    before_ms, after_ms = _before_and_after_ms(recording, seen.timed.steps)
    # After a refusal, the traced steps may be those of continuous kernels.
    has_steps = not seen.facts.has_continuous_kernels
    # Traces without a kernel or a collective, as of one CPU rank, leave no traced step.
    steps = len(recording.traced_steps) or (0 if facts.get("problem") else facts.get("steps", 0))
    return BurstSummary(
        asked_steps=facts.get("asked_steps"),
        steps=steps if has_steps else 0,
        stall_ms=measured_or(facts.get("stall_ms"), UNTOLD),
        ended=facts.get("ended") or None,
        problem=facts.get("problem") or None,
        step_ms_before=before_ms,
        step_ms_after=after_ms,
        slowdown=after_ms / before_ms,
        collectives=_traced_totals(recording, has_steps),
    )


def summarise_continuous(recording: Recording) -> ContinuousSummary | None:
    facts = recording.facts.continuous
    if not facts:
        return None
    # After a refusal, the traced steps may be those of a burst.
    has_steps = recording.facts.has_continuous_kernels
    return ContinuousSummary(
        steps=facts.get("steps", 0),
        windows=measured_or(facts.get("windows"), UNTOLD),
        share=measured_or(facts.get("share"), UNTOLD),
        slowdown=measured_or(facts.get("slowdown"), UNTOLD),
        cost=tracing_cost(facts),
        stall_ms=measured_or(facts.get("stall_ms"), UNTOLD),
        problem=facts.get("problem") or None,
        steps_in_report=len(recording.traced_steps) if has_steps else 0,
        collectives=_traced_totals(recording, has_steps),
    )


def tracing_cost(facts: ContinuousFacts) -> Figure:
    return Known(facts["cost"], Why.TRACING_PACE()) if "cost" in facts else Absent(UNTOLD)


def _traced_totals(recording: Recording, has_steps: bool) -> CollectiveTotals:
    if not has_steps or (recording.traced_steps.empty and recording.traced_sums.empty):
        return Absent(UNTOLD)
    sums = recording.traced_sums
    return total_collectives(sums) if len(sums) else Absent(Why.NO_COLLECTIVE())


def _before_and_after_ms(recording: Recording, steps: pd.DataFrame) -> tuple[Figure, Figure]:
    times, times_ms = recording.step_times, None
    during = times.loc[times["profiled"].fillna(0) == 1, "step"]
    if len(during) and len(steps):
        before, after = steps[steps["step"] < during.min()], steps[steps["step"] > during.max()]
        times_ms = at_like_load_ms(before, after)
    if times_ms is None:
        return Absent(Why.BURST_NOT_COMPARED()), Absent(Why.BURST_NOT_COMPARED())
    return measured(times_ms[0]), measured(times_ms[1])
