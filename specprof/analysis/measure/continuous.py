"""What continuous kernels measured, and what they cost the server."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.measure.budget import CollectiveTotal, totals_by_op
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
    steps = facts.get("steps", 0)
    # After a refusal, the traced steps may be those of a burst.
    has_steps = recording.facts.has_continuous_kernels
    return ContinuousSummary(
        steps=steps,
        windows=facts.get("windows"),
        share=facts.get("share"),
        slowdown=facts.get("slowdown"),
        cost=facts.get("cost"),
        stall_ms=facts.get("stall_ms"),
        problem=facts.get("problem") or None,
        steps_in_report=len(recording.traced_steps) if has_steps else 0,
        collectives=(totals_by_op(recording.traced_sums) or None) if has_steps else None,
    )
