"""tok/s at other draft lengths."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.budget import Budget
from specprof.analysis.observe.observations import Observations
from specprof.analysis.predict.step_cost import StepCost
from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.resampling import Blocks, Sampled
from specprof.model.figure import Absent, Known, predicted
from specprof.model.reasons import Why

EVERY_LENGTH_UP_TO, LONGER_LENGTHS = 8, 8


@dataclass(frozen=True)
class DraftLength:
    """An estimate, except at today's length."""

    k: int
    tokens_per_s: Known  # at the likeliest step cost; its interval spans the range and its noise
    tokens_per_s_range: tuple[Known, Known]  # over every step cost that fits the data
    tokens_per_step: Known
    step_ms: Known


def by_draft_length(
    cost: StepCost | Absent, seen: Observations, budget: Budget, acceptance: Acceptance
) -> list[DraftLength] | Absent:
    """From 1 to today's length, which is last."""
    if isinstance(cost, Absent):
        return cost
    too_few = Absent(Why.TOO_FEW_DRAFTS() if acceptance.speculating else Why.SPECULATION_IS_OFF())
    depth, blocks = acceptance.draft_depth, seen.timed.blocks
    tokens_per_s, tokens_per_step = budget.tokens_per_s.value, acceptance.tokens_per_step.value
    if budget.steps < FEWEST_STEPS:
        return too_few
    if not (depth and tokens_per_s and tokens_per_step and cost.with_draft):
        return too_few
    requests = seen.recording.latest_requests
    if not (requests["drafted"] > 0).any():
        return too_few
    drafts = ShorterDrafts(requests, depth, blocks)
    today = drafts.at(depth)
    today_ms = cost.step_ms(cost.drafted_tokens, cost.with_draft, 1).likeliest_ms
    longer = np.geomspace(min(EVERY_LENGTH_UP_TO, depth), depth, LONGER_LENGTHS).round()
    lengths = sorted({*range(1, min(EVERY_LENGTH_UP_TO, depth)), *map(int, longer)})
    rows, longest_seen = [], requests["drafted"].max()
    for length in (each for each in lengths if each < longest_seen or each == depth):
        draft = drafts.at(length)
        more_drafts = draft.with_draft / today.with_draft
        drafted = cost.drafted_tokens * more_drafts * draft.draft_length
        step_ms, low_ms, high_ms = cost.step_ms(
            drafted, cost.with_draft * more_drafts, draft.draft_length
        )
        tokens = draft.tokens_per_step / today.tokens_per_step
        rate_by_ms = tokens_per_s * today_ms * tokens
        rate, noise = float(rate_by_ms[0]), blocks.interval(rate_by_ms)
        interval = noise and (noise[0] / high_ms, noise[1] / low_ms)
        figure = predicted if length < depth else partial(seen.known, "tokens_per_s")
        rows.append(
            DraftLength(
                k=length,
                tokens_per_s=figure(rate / step_ms).within(interval),
                tokens_per_s_range=(figure(rate / high_ms), figure(rate / low_ms)),
                tokens_per_step=figure(max(float(tokens_per_step * tokens[0]), 1.0)),
                step_ms=figure(step_ms),
            )
        )
    return rows


@dataclass(frozen=True)
class ShorterDraft:
    tokens_per_step: Sampled  # as a share of today's
    with_draft: float  # the share of request steps
    draft_length: float  # the mean, as a share of today's


class ShorterDrafts:
    """How many steps the same output would have taken with a shorter draft.

    Cutting each step at the new length is right for a drafter whose hits depend on depth alone, as
    a head's largely do. It undercounts where they depend on the text, since the tokens cut from a
    good stretch are drafted well again. Replaying each stretch of hits is right for that, and
    undercounts for a head, which starts afresh in each step. So the larger of the two is taken.
    """

    def __init__(self, requests: pd.DataFrame, depth: int, blocks: Blocks) -> None:
        """`requests` are rows of that table, with at least one draft."""
        rows = requests.sort_values("request", kind="stable")
        self._depth, self._blocks = depth, blocks
        self._block = blocks.of(rows["step"])
        self._drafted = rows["drafted"].to_numpy(float)
        self._tokens = np.maximum(rows["delivered"].to_numpy(float), 1)
        self._request = pd.factorize(rows["request"])[0]
        accepted, has_draft = rows["accepted"].to_numpy(), self._drafted > 0
        is_whole = has_draft & (accepted >= np.minimum(self._drafted, depth))
        follows_whole = np.append(False, is_whole[:-1] & (np.diff(self._request) == 0))
        # No draft covered the bonus token. The one after it tells how likely a hit was.
        self._bridging = float((accepted[follows_whole] > 0).mean()) if follows_whole.any() else 0
        self._stretch = np.cumsum(~(follows_whole & has_draft)) - 1

    def at(self, length: int) -> ShorterDraft:
        kept = np.minimum(self._tokens, length + 1)
        cut = _shared(self._request, self._tokens) / _shared(self._request, kept)
        apart = np.ceil(self._tokens / (length + 1))
        joined = np.maximum(
            np.ceil(_shared(self._stretch, self._tokens) / (length + 1))
            / _shared(self._stretch, np.ones_like(kept)),
            1,
        )
        replayed = self._bridging * joined + (1 - self._bridging) * apart
        # For each step of today, how many it would become.
        steps = min(cut, replayed, key=np.sum)
        has_draft = self._drafted > 0
        # A tree is wider than it is deep, and is taken to keep its width.
        widths = np.maximum(self._drafted / self._depth, 1)
        drafted = np.minimum(self._drafted, length * widths)
        draft_length = np.average(drafted[has_draft], weights=steps[has_draft])
        # `cut` spreads the added steps evenly, though each of them follows a draft.
        undrafted = np.count_nonzero(~has_draft)
        today, then = (self._blocks.total(self._block, n) for n in (np.ones_like(steps), steps))
        return ShorterDraft(
            tokens_per_step=np.divide(today, then, out=np.ones_like(then), where=then > 0),
            with_draft=float(1 - undrafted / steps.sum()),
            draft_length=float(draft_length / self._drafted[has_draft].mean()),
        )


def _shared(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, the total of its group."""
    return np.asarray(np.bincount(groups, values)[groups])
