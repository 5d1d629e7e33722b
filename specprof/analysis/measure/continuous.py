"""What continuous kernels measured, and what they cost the server."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.measure.budget import CollectiveTotal, totals_by_op
from specprof.analysis.measure.stated import stated_count, stated_number, stated_text
from specprof.recording.reader import Recording


@dataclass(frozen=True)
class ContinuousSummary:
    steps: int  # traced since the attach, like `windows`
    windows: int | None
    share: float | None  # of the steps, that it now aims to trace
    slowdown: float | None  # traced over untraced step time, at like load
    cost: float | None  # a share of the throughput
    stall_ms: float | None  # of the start
    problem: str | None  # why it was refused, or stopped for good
    steps_in_report: int  # fewer where only the latest steps were read or kept
    collectives: dict[str, CollectiveTotal] | None  # over those


def summarise_continuous(recording: Recording) -> ContinuousSummary | None:
    facts = recording.facts.continuous
    if not facts:
        return None
    steps = stated_count(facts, "steps") or 0
    # After a refusal, the traced steps may be those of a burst.
    has_steps = recording.facts.has_continuous_kernels
    return ContinuousSummary(
        steps=steps,
        windows=stated_count(facts, "windows"),
        share=stated_number(facts, "share", most=1),
        slowdown=stated_number(facts, "slowdown"),
        cost=stated_number(facts, "cost", most=1),
        stall_ms=stated_number(facts, "stall_ms"),
        problem=stated_text(facts, "problem"),
        steps_in_report=len(recording.traced_steps) if has_steps else 0,
        collectives=(totals_by_op(recording.traced_sums) or None) if has_steps else None,
    )
