"""What each drafter of a chain cost and earned, over steps of every kind."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.timed import NS_PER_MS
from specprof.recording.reader import Recording


@dataclass(frozen=True)
class DrafterTotal:
    calls: int  # how often it was asked for drafts
    drafts: int
    drafted: int
    accepted: int
    accept_length: float | None
    draft_ms: float  # without catch-up


def total_drafters(recording: Recording) -> dict[str, DrafterTotal] | None:
    """In the order in which they are asked. None where the engine does not tell them apart."""
    columns = ["calls", "drafts", "drafted", "accepted", "draft_ns"]
    sums = recording.drafters.groupby("drafter", observed=True, sort=False)[columns].sum()
    totals = {
        str(name): DrafterTotal(
            calls=int(calls),
            drafts=int(drafts),
            drafted=int(drafted),
            accepted=int(accepted),
            accept_length=1 + int(accepted) / int(drafts) if drafts > 0 else None,
            draft_ms=int(draft_ns) / NS_PER_MS,
        )
        for name, calls, drafts, drafted, accepted, draft_ns in sums.itertuples()
    }
    return totals or None
