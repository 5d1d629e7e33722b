"""What n-gram lookup would earn on some traffic, by n-gram size and draft length. All simulated."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specprof.analysis.replay.ngram_lookup import (
    Drafts,
    LookupRule,
    NgramIndex,
    NgramSizes,
    steps_taken,
)
from specprof.errors import SpecprofError
from specprof.model.traffic import Ints, Traffic

if TYPE_CHECKING:
    from specprof.analysis.predict.lengths.lookup_cost import LookupCost

FIRST_STAGE_TOKENS, FIRST_STAGE_REQUESTS = 16, 1
WIDEST_RANGE = 10  # beyond it, the high end rests on a step that is next to free


class RateRange(NamedTuple):
    """An estimate of tok/s."""

    low: float
    high: float | None  # None where the recording sets no useful bound


class WarmUpStage(NamedTuple):
    """Part of a warm-up curve: the steps from one token or request to another, counted from 1."""

    first: int
    last: int
    request_steps: int
    coverage: float
    tokens_per_step: float


@dataclass(frozen=True)
class LookupOutcome:
    sizes: NgramSizes
    draft_length: int
    is_shared: bool
    request_steps: int
    covered_steps: int
    drafts: int
    drafted: int
    accepted: int
    # Tokens of a last draft that was right up to its completion's end. An engine verifies and
    # counts them too, but nothing in the traffic says whether they were right.
    drafted_past_end: int
    by_token: list[WarmUpStage]
    by_request: list[WarmUpStage]

    @property
    def coverage(self) -> float:
        return self.covered_steps / self.request_steps

    @property
    def tokens_per_step(self) -> float:
        return 1 + self.accepted / self.request_steps

    @property
    def accept_length(self) -> float | None:
        return 1 + self.accepted / self.drafts if self.drafts else None


@dataclass(frozen=True)
class Replay:
    requests: int
    prompt_tokens: int
    completion_tokens: int
    outcomes: list[LookupOutcome]
    cost: LookupCost | None

    def tokens_per_s(self, outcome: LookupOutcome) -> RateRange | None:
        steps = outcome.request_steps
        return self._rate(outcome.tokens_per_step, outcome.drafted / steps, outcome.drafts / steps)

    @property
    def draft_free_tokens_per_s(self) -> RateRange | None:
        return self._rate(1, 0, 0)

    def best(self, is_shared: bool) -> LookupOutcome:
        """By the low end of tok/s, or without a cost by tokens per step; then by fewest drafts."""

        def merit(outcome: LookupOutcome) -> tuple[float, int]:
            rate = self.tokens_per_s(outcome)
            return (outcome.tokens_per_step if rate is None else rate.low), -outcome.drafted

        return max((each for each in self.outcomes if each.is_shared == is_shared), key=merit)

    def _rate(self, tokens: float, drafted_tokens: float, with_draft: float) -> RateRange | None:
        """From the means of one request's step."""
        if self.cost is None:
            return None
        shortest_ms, longest_ms = self.cost.step_ms(drafted_tokens, with_draft)
        tokens *= self.cost.requests_at_once
        is_bounded = longest_ms <= WIDEST_RANGE * shortest_ms
        return RateRange(
            1000 * tokens / longest_ms, 1000 * tokens / shortest_ms if is_bounded else None
        )


def replay_traffic(
    traffic: Traffic,
    rule: LookupRule,
    all_sizes: Sequence[NgramSizes],
    draft_lengths: Sequence[int],
    cost: LookupCost | None = None,
) -> Replay:
    index = NgramIndex(traffic, rule, all_sizes)
    if not len(index.request):
        raise SpecprofError(
            "no completion has a second token, so there is no decode step to replay. Give traffic "
            "with longer completions."
        )
    counter, outcomes = _StepCounter(index, rule), []
    for is_shared in (False, True):
        for sizes in all_sizes:
            drafts = index.drafts(sizes, is_shared, max(draft_lengths))
            outcomes += [counter.outcome(drafts, sizes, each, is_shared) for each in draft_lengths]
    completion_tokens = traffic.completion_tokens
    prompt_tokens = len(traffic.tokens) - completion_tokens
    return Replay(traffic.requests, prompt_tokens, completion_tokens, outcomes, cost)


class _StepCounter:
    def __init__(self, index: NgramIndex, rule: LookupRule) -> None:
        self._tokens_left, self._pads = index.tokens_left, rule.pads
        self._token_lasts, by_token = _stages(index.tokens_done + 1, FIRST_STAGE_TOKENS)
        self._request_lasts, by_request = _stages(index.request + 1, FIRST_STAGE_REQUESTS)
        self._cells = (by_token * len(self._request_lasts) + by_request).astype(np.int32)

    def outcome(
        self, drafts: Drafts, sizes: NgramSizes, draft_length: int, is_shared: bool
    ) -> LookupOutcome:
        right = drafts.right_tokens.clip(0, draft_length)
        steps = steps_taken(np.minimum(right + 1, self._tokens_left))
        accepted, found = right.take(steps), drafts.found_tokens.take(steps).clip(0, draft_length)
        drafted = np.full_like(found, draft_length) if self._pads else found
        is_open = accepted == self._tokens_left.take(steps)

        # One histogram holds both curves: by token, by request, by accepted, and by covered.
        shape = len(self._token_lasts), len(self._request_lasts), draft_length + 1, 2
        bins = self._cells.take(steps) * (2 * shape[2]) + (2 * accepted + (found > 0))
        histogram = np.bincount(bins, minlength=math.prod(shape)).reshape(shape)
        return LookupOutcome(
            sizes,
            draft_length,
            is_shared,
            request_steps=len(steps),
            covered_steps=int(np.count_nonzero(found)),
            drafts=int(np.count_nonzero(drafted)),
            drafted=int(drafted.sum()),
            accepted=int(accepted.sum()),
            drafted_past_end=int((drafted[is_open] - accepted[is_open]).sum()),
            by_token=_curve(self._token_lasts, histogram.sum(axis=1)),
            by_request=_curve(self._request_lasts, histogram.sum(axis=0)),
        )


def _stages(numbers: Ints, first_stage: int) -> tuple[list[int], NDArray[np.intp]]:
    """Each stage's last number, twice that of the one before; and the stage of each number."""
    most, lasts = int(numbers.max()), [first_stage]
    while lasts[-1] < most:
        lasts.append(2 * lasts[-1])
    return [*lasts[:-1], most], np.searchsorted(lasts, numbers)


def _curve(lasts: list[int], histogram: NDArray[np.intp]) -> list[WarmUpStage]:
    curve = []
    for before, last, counts in zip([0, *lasts[:-1]], lasts, histogram, strict=True):
        if steps := int(counts.sum()):
            covered, accepted = counts[:, 1].sum(), counts.sum(axis=1) @ np.arange(len(counts))
            curve.append(
                WarmUpStage(
                    before + 1, last, steps, int(covered) / steps, 1 + int(accepted) / steps
                )
            )
    return curve
