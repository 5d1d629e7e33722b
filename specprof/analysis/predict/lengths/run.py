"""What the forecast takes from one draft length at one load."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Run:
    """Means over its steps. A noise is a standard error, as a share of its figure."""

    k: int  # 0 is plain decoding
    step_ms: float
    tokens_per_step: float = 1.0
    step_noise: float = 0.0
    tokens_noise: float = 0.0
    with_draft: float = 1.0  # the share of request steps that verified a draft, padded or not
    coverage: float = 1.0  # likewise, a real one
    draft_tokens: float | None = None  # in a draft, on average. None is k
    by_position: tuple[float, ...] = ()  # the share of drafts that were accepted that far
    drafting_ms: float | None = None  # of the step
    catch_up_ms: float = 0.0  # of the drafting

    @property
    def drafted(self) -> float:
        """The draft tokens in a request's mean step."""
        return self.with_draft * (self.draft_tokens or self.k) if self.k else 0


@dataclass(frozen=True)
class Server:
    """What the runs have in common."""

    batch: float = 1.0
    only_looks_up: bool = False
    drafts_token_by_token: bool = False
    is_cpu: bool = False
