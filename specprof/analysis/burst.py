"""What a burst measured, and what it cost the server."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from specprof.analysis.budget import CollectiveTotal, totals_by_op
from specprof.analysis.timed import NS_PER_MS, Timed, load_cells
from specprof.recording.reader import Recording

FEWEST_STEPS = 5  # of one load, on each side of the burst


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

    def number(name: str) -> float | None:
        value = facts.get(name)
        return value if isinstance(value, (int, float)) and 0 <= value < 2**53 else None

    before_ms, after_ms = _before_and_after_ms(recording, timed.steps)
    asked_steps = number("asked_steps")
    return BurstSummary(
        asked_steps=None if asked_steps is None else int(asked_steps),
        steps=len(recording.traced_steps),
        stall_ms=number("stall_ms"),
        ended=str(facts.get("ended") or "") or None,
        problem=str(facts.get("problem") or "") or None,
        step_ms_before=before_ms,
        step_ms_after=after_ms,
        slowdown=after_ms / before_ms if before_ms and after_ms else None,
        collectives=totals_by_op(recording.traced_sums) or None,
    )


def _before_and_after_ms(
    recording: Recording, steps: pd.DataFrame
) -> tuple[float, float] | tuple[None, None]:
    """Median decode steps of each load that both sides have, weighted by the scarcer side."""
    times = recording.step_times
    during = times.loc[times["profiled"].fillna(0) == 1, "step"]
    if during.empty or steps.empty:
        return None, None
    loads = load_cells(steps).assign(drafts=steps["drafts"] > 0, ns=steps["step_ns"])
    before, after = (
        loads[side].groupby(["batch", "context", "drafts"])["ns"].agg(["median", "size"])
        for side in (steps["step"] < during.min(), steps["step"] > during.max())
    )
    both = before.join(after.add_suffix("_after"), how="inner")
    weights = both[["size", "size_after"]].min(axis=1)
    weights = weights.where(weights >= FEWEST_STEPS, 0)
    if not weights.sum():
        return None, None
    before_ns, after_ns = np.average(both[["median", "median_after"]], axis=0, weights=weights)
    return float(before_ns) / NS_PER_MS, float(after_ns) / NS_PER_MS
