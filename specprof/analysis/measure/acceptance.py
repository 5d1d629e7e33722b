"""How good the proposer is: counts over every step in which a request decoded or verified."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.model.facts import DEEPEST_DRAFT
from specprof.recording.reader import Recording


@dataclass(frozen=True)
class Acceptance:
    """All is absent in traces, which do not even say that speculation is off."""

    request_steps: int | None = None
    drafts: int | None = None
    drafted: int | None = None
    accepted: int | None = None
    delivered: int | None = None
    speculating: bool = True
    draft_depth: int | None = None
    tokens_per_step: float | None = None
    accept_length: float | None = None
    coverage: float | None = None
    by_position: list[float] | None = None
    # For a source of windows:
    accept_length_is_lower_bound: bool = False
    least_depth: int | None = None  # what the acceptance shows, where the depth is not stated
    seen_steps: float = 0  # request steps or drafts, counted or assumed

    @property
    def is_measured(self) -> bool:
        return not (self.accepted is self.accept_length is self.tokens_per_step is None)

    @property
    def accept_rate(self) -> float | None:
        return (self.accepted or 0) / self.drafted if self.drafted else None


def measure_acceptance(recording: Recording) -> Acceptance:
    steps = recording.steps
    if "counts" in recording.facts.absent:
        return Acceptance()
    request_steps, drafts, drafted, accepted, delivered = (
        int(steps[name].sum())
        for name in ("request_steps", "drafts", "drafted", "accepted", "delivered")
    )
    sees_padding = request_steps > 0 and not steps["real_drafts"].hasnans
    depth = _draft_depth(recording)
    return Acceptance(
        request_steps=request_steps,
        drafts=drafts,
        drafted=drafted,
        accepted=accepted,
        delivered=delivered,
        speculating=drafts > 0 or recording.facts.method is not None,
        draft_depth=depth,
        tokens_per_step=1 + accepted / request_steps if request_steps > 0 else None,
        accept_length=1 + accepted / drafts if drafts > 0 else None,
        coverage=int(steps["real_drafts"].sum()) / request_steps if sees_padding else None,
        by_position=_by_position(recording, depth),
    )


def _draft_depth(recording: Recording) -> int | None:
    """The configured depth, or else the longest draft seen. Never less than was accepted."""
    depth = recording.facts.draft_depth
    drafting = recording.steps[recording.steps["drafts"] > 0]
    if not depth and len(drafting):
        depth = int((-(-drafting["drafted"] // drafting["drafts"])).max())
    if depth and len(recording.acceptance):
        depth = max(depth, int(recording.acceptance["accepted"].max()))
    return min(depth, DEEPEST_DRAFT) if depth and depth > 0 else None


def _by_position(recording: Recording, depth: int | None) -> list[float] | None:
    drafts = recording.acceptance.groupby("accepted")["drafts"].sum()
    total = int(drafts.sum())
    if depth is None or total <= 0:
        return None
    return [int(drafts[drafts.index > position].sum()) / total for position in range(depth)]
