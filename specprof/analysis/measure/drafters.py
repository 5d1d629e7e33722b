"""What each drafter of a chain cost and earned, over steps of every kind."""

from __future__ import annotations

import math
from dataclasses import dataclass

import pandas as pd

from specprof.analysis.observe.timed import NS_PER_MS
from specprof.recording.reader import Recording


@dataclass(frozen=True)
class DrafterTotal:
    calls: int  # how often it was asked for drafts
    drafts: int
    drafted: int
    accepted: int
    accept_length: float | None
    draft_ms: float | None  # without catch-up
    coverage: float | None = None  # the share of its calls that gave a draft
    call_ms: float | None = None


def total_drafters(recording: Recording) -> dict[str, DrafterTotal] | None:
    """In the order in which they are asked. None where the engine does not tell them apart."""
    return drafter_totals(recording.drafters)


def drafter_totals(rows: pd.DataFrame) -> dict[str, DrafterTotal] | None:
    by_drafter = rows.groupby("drafter", observed=True, sort=False)
    counts = by_drafter[["calls", "drafts", "drafted", "accepted"]].sum().astype(int)
    times_ms = by_drafter["draft_ns"].sum(min_count=1).astype(float) / NS_PER_MS
    totals = {
        str(name): DrafterTotal(
            calls=calls,
            drafts=drafts,
            drafted=drafted,
            accepted=accepted,
            accept_length=1 + accepted / drafts if drafts > 0 else None,
            draft_ms=None if math.isnan(ms) else ms,
            # One call serves every busy slot.
            coverage=drafts / calls if 0 <= drafts <= calls > 0 else None,
            call_ms=ms / calls if calls > 0 and not math.isnan(ms) else None,
        )
        for (name, calls, drafts, drafted, accepted), ms in zip(
            counts.itertuples(), times_ms.tolist(), strict=True
        )
    }
    return totals or None
