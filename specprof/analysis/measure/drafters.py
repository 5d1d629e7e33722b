"""What each drafter of a chain cost and earned, over steps of every kind."""

from __future__ import annotations

import math
from dataclasses import dataclass

from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_MS
from specprof.model.figure import Absent, Figure, measured, measured_or
from specprof.model.reasons import Why


@dataclass(frozen=True)
class DrafterTotal:
    calls: int  # how often it was asked for drafts
    drafts: int
    drafted: int
    accepted: int
    accept_length: Figure
    draft_ms: Figure  # without catch-up
    coverage: Figure  # the share of its calls that gave a draft
    call_ms: Figure


def total_drafters(seen: Observations) -> dict[str, DrafterTotal] | Absent | None:
    """In the order in which they are asked. None where the engine does not tell them apart."""
    by_drafter = seen.counts.drafters.groupby("drafter", observed=True, sort=False)
    counts = by_drafter[["calls", "drafts", "drafted", "accepted"]].sum().astype(int)
    times_ms = by_drafter["draft_ns"].sum(min_count=1).astype(float) / NS_PER_MS
    totals = {
        str(name): _total(ms, *own)
        for (name, *own), ms in zip(counts.itertuples(), times_ms.tolist(), strict=True)
    }
    if not totals and "drafters" in seen.absent and seen.counts.speculating:
        return seen.lacking("drafters")
    return totals or None


def _total(ms: float, calls: int, drafts: int, drafted: int, accepted: int) -> DrafterTotal:
    no_draft = Absent(Why.NO_DRAFT())
    draft_ms = measured_or(None if math.isnan(ms) else ms, Why.ENGINE_DOES_NOT_TELL())
    # One call serves every busy slot.
    coverage = drafts / calls if 0 <= drafts <= calls > 0 else None
    return DrafterTotal(
        calls,
        drafts,
        drafted,
        accepted,
        accept_length=measured(1 + accepted / drafts) if drafts > 0 else no_draft,
        draft_ms=draft_ms,
        coverage=measured_or(coverage, Why.CALLS_SERVE_SEVERAL()),
        call_ms=draft_ms / calls if calls > 0 else no_draft,
    )
