"""How good the proposer is, and each drafter of a chain: counts over steps of every kind."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from specprof.analysis.observe.observations import COUNTS, DraftCounts, Observations
from specprof.analysis.observe.timed import NS_PER_MS
from specprof.model.figure import Absent, Bound, Figure, Known, measured, measured_or
from specprof.model.reasons import Why


@dataclass(frozen=True)
class Acceptance:
    speculating: bool  # also where the source does not say that it is off
    draft_depth: int | None
    request_steps: Figure
    drafts: Figure
    drafted: Figure
    accepted: Figure
    delivered: Figure
    tokens_per_step: Figure
    accept_length: Figure
    accept_rate: Figure
    coverage: Figure
    by_position: list[Known] | Absent

    @property
    def is_measured(self) -> bool:
        figures = (self.accepted, self.accept_length, self.tokens_per_step)
        return any(isinstance(figure, Known) for figure in figures)


def measure_acceptance(seen: Observations) -> Acceptance:
    counts = seen.counts
    totals = {name: _total(counts, name) for name in COUNTS}
    tokens = _pooled(counts, "accepted", "request_steps", plus=1)
    length = _pooled(counts, "accepted", "drafts", plus=1)
    if length is None:
        length, tokens = counts.printed_accept_length, tokens or counts.printed_tokens_per_step
    tokens_per_step = seen.figure("tokens_per_step", tokens)
    accept_length = seen.figure("accept_length", length, tokens_per_step)
    could_always_draft = (totals["drafted"] or 0) >= (totals["request_steps"] or math.inf)
    if length is None and tokens is not None and could_always_draft:
        accept_length = Known(tokens, Why.TOKENS_PER_STEP(), Bound.AT_LEAST)

    accepted, drafted = (seen.figure(name, totals[name]) for name in ("accepted", "drafted"))
    rate = (accepted.value or 0) / drafted.value if drafted.value else None
    coverage = _pooled(counts, "real_drafts", "request_steps")
    if coverage == 0 and totals["accepted"]:  # only the windows without a draft counted theirs
        coverage = None
    shares = [seen.known("accepted_by_position", share) for share in counts.by_position or ()]
    return Acceptance(
        speculating=counts.speculating,
        draft_depth=counts.draft_depth,
        request_steps=seen.figure("request_steps", totals["request_steps"], tokens_per_step),
        drafts=seen.figure("drafts", totals["drafts"], accept_length),
        drafted=drafted,
        accepted=accepted,
        delivered=seen.figure("delivered", totals["delivered"], tokens_per_step),
        tokens_per_step=tokens_per_step,
        accept_length=accept_length,
        accept_rate=seen.figure("accept_rate", rate, drafted, tokens_per_step),
        coverage=seen.figure(
            "coverage", coverage and min(coverage, 1.0), tokens_per_step, accept_length
        ),
        by_position=shares or seen.lacking("accepted_by_position", tokens_per_step),
    )


def _total(counts: DraftCounts, name: str) -> int | None:
    """Over the rows that count accepted tokens, so that all totals are of the same steps."""
    values = counts.rows[name][~np.isnan(counts.rows["accepted"])]
    return None if not len(values) or np.isnan(values).any() else round(values.sum())


def _pooled(counts: DraftCounts, part: str, whole: str, plus: float = 0) -> float | None:
    has_both = ~np.isnan(counts.rows[part] + counts.rows[whole])
    total = float(counts.rows[whole][has_both].sum())
    return plus + float(counts.rows[part][has_both].sum()) / total if total > 0 else None


@dataclass(frozen=True)
class DrafterTotal:
    """What one drafter of a chain cost and earned."""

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
        str(name): _drafter_total(ms, *own)
        for (name, *own), ms in zip(counts.itertuples(), times_ms.tolist(), strict=True)
    }
    if not totals and "drafters" in seen.absent and seen.counts.speculating:
        return seen.lacking("drafters")
    return totals or None


def _drafter_total(ms: float, calls: int, drafts: int, drafted: int, accepted: int) -> DrafterTotal:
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
