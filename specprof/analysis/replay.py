"""What n-gram lookup would earn on some traffic, by n-gram size and draft length. All simulated."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from specprof.analysis.ngram_lookup import Drafts, Ints, Lookup, Rule, Sizes, Traffic, steps_taken
from specprof.errors import SpecprofError

FIRST_STAGE_TOKENS, FIRST_STAGE_REQUESTS = 16, 1


class Stage(NamedTuple):
    """Part of a warm-up curve: the steps from one token or request to another, counted from 1."""

    first: int
    last: int
    request_steps: int
    coverage: float
    tokens_per_step: float


@dataclass(frozen=True)
class Outcome:
    sizes: Sizes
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
    by_token: list[Stage]
    by_request: list[Stage]

    @property
    def coverage(self) -> float:
        return self.covered_steps / self.request_steps

    @property
    def tokens_per_step(self) -> float:
        return 1 + self.accepted / self.request_steps

    @property
    def accept_length(self) -> float | None:
        return 1 + self.accepted / self.drafts if self.drafts else None

    @property
    def drafted_per_step(self) -> float:
        return self.drafted / self.request_steps


@dataclass(frozen=True)
class Replay:
    requests: int
    prompt_tokens: int
    completion_tokens: int
    outcomes: list[Outcome]

    def best(self, is_shared: bool) -> Outcome:
        """Among equals, the one that drafts least."""
        return max(
            (each for each in self.outcomes if each.is_shared == is_shared),
            key=lambda each: (each.tokens_per_step, -each.drafted),
        )


def replay_traffic(
    traffic: Traffic, rule: Rule, all_sizes: Sequence[Sizes], draft_lengths: Sequence[int]
) -> Replay:
    lookup = Lookup(traffic, rule, all_sizes)
    if not len(lookup.request):
        raise SpecprofError(
            "no completion has a second token, so there is no decode step to replay. Give traffic "
            "with longer completions."
        )
    counter, outcomes = _Counter(lookup, rule), []
    for is_shared in (False, True):
        for sizes in all_sizes:
            drafts = lookup.drafts(sizes, is_shared, max(draft_lengths))
            outcomes += [counter.outcome(drafts, sizes, each, is_shared) for each in draft_lengths]
    completion_tokens = traffic.completion_tokens
    prompt_tokens = len(traffic.tokens) - completion_tokens
    return Replay(traffic.requests, prompt_tokens, completion_tokens, outcomes)


class _Counter:
    def __init__(self, lookup: Lookup, rule: Rule) -> None:
        self._tokens_left, self._pads = lookup.tokens_left, rule.pads
        self._by_token = _Stages(lookup.tokens_done + 1, FIRST_STAGE_TOKENS)
        self._by_request = _Stages(lookup.request + 1, FIRST_STAGE_REQUESTS)

    def outcome(self, drafts: Drafts, sizes: Sizes, draft_length: int, is_shared: bool) -> Outcome:
        right = np.minimum(drafts.right_tokens, draft_length)
        steps = steps_taken(np.minimum(right + 1, self._tokens_left))
        accepted, found = right[steps], np.minimum(drafts.found_tokens[steps], draft_length)
        drafted = np.full_like(found, draft_length) if self._pads else found
        is_open = accepted == self._tokens_left[steps]
        weights = (found > 0).astype(float), accepted.astype(float)
        return Outcome(
            sizes,
            draft_length,
            is_shared,
            request_steps=len(steps),
            covered_steps=int(np.count_nonzero(found)),
            drafts=int(np.count_nonzero(drafted)),
            drafted=int(drafted.sum()),
            accepted=int(accepted.sum()),
            drafted_past_end=int((drafted[is_open] - accepted[is_open]).sum()),
            by_token=self._by_token.curve(steps, *weights),
            by_request=self._by_request.curve(steps, *weights),
        )


class _Stages:
    """Each stage ends at twice the number of the one before."""

    def __init__(self, numbers: Ints, first_stage: int) -> None:
        most, self._lasts = int(numbers.max()), [first_stage]
        while self._lasts[-1] < most:
            self._lasts.append(2 * self._lasts[-1])
        self._lasts[-1] = most
        self._stage = np.searchsorted(self._lasts, numbers)

    def curve(self, steps: np.ndarray, covered: np.ndarray, accepted: np.ndarray) -> list[Stage]:
        stage = self._stage[steps]
        sums = [np.bincount(stage, each).tolist() for each in (None, covered, accepted)]
        firsts = [1, *(last + 1 for last in self._lasts)]
        return [
            Stage(first, last, count, drafts / count, 1 + tokens / count)
            for first, last, count, drafts, tokens in zip(firsts, self._lasts, *sums, strict=False)
            if count
        ]
