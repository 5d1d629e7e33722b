"""How good the proposer is: counts over every step in which a request decoded or verified."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from specprof.analysis.observe.observations import COUNTS, DraftCounts, Observations
from specprof.model.figure import Absent, Bound, Figure, Known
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
