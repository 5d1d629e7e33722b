"""What a burst measured, and what it cost the server."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from specprof.analysis.measure.budget import CollectiveTotal, totals_by_op
from specprof.analysis.observe.timed import Timed
from specprof.analysis.observe.traced_steps import at_like_load_ms
from specprof.recording.reader import Recording


@dataclass(frozen=True)
class BurstSummary:
    asked_steps: int | None
    steps: int
    stall_ms: float | None
    ended: str | None
    problem: str | None  # why it counts as not measured
    step_ms_before: float | None  # at like load
    step_ms_after: float | None
    slowdown: float | None  # after, over before
    collectives: dict[str, CollectiveTotal] | None  # over the burst's own steps


def summarise_burst(recording: Recording, timed: Timed) -> BurstSummary | None:
    facts = recording.facts.burst
    if not facts:
        return None
    before_ms, after_ms = _before_and_after_ms(recording, timed.steps) or (None, None)
    # After a refusal, the traced steps may be those of continuous kernels.
    has_steps = not recording.facts.has_continuous_kernels
    return BurstSummary(
        asked_steps=facts.get("asked_steps"),
        steps=len(recording.traced_steps) if has_steps else 0,
        stall_ms=facts.get("stall_ms"),
        ended=facts.get("ended") or None,
        problem=facts.get("problem") or None,
        step_ms_before=before_ms,
        step_ms_after=after_ms,
        slowdown=after_ms / before_ms if before_ms and after_ms else None,
        collectives=(totals_by_op(recording.traced_sums) or None) if has_steps else None,
    )


def _before_and_after_ms(recording: Recording, steps: pd.DataFrame) -> tuple[float, float] | None:
    times = recording.step_times
    during = times.loc[times["profiled"].fillna(0) == 1, "step"]
    if during.empty or steps.empty:
        return None
    return at_like_load_ms(steps[steps["step"] < during.min()], steps[steps["step"] > during.max()])
