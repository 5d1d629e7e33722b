"""tok/s at other draft lengths, and the concurrency at which speculation stops paying."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.baseline import Baseline
from specprof.analysis.measure.budget import Budget
from specprof.analysis.observe.timed import Timed
from specprof.analysis.predict.shorter_drafts import ShorterDrafts
from specprof.analysis.predict.step_cost.model import StepCost
from specprof.analysis.resampling import Interval
from specprof.recording.reader import Recording

EVERY_LENGTH_UP_TO, LONGER_LENGTHS = 8, 8
FURTHEST_BATCH = 4  # times the largest one seen: a GPU's costs bend where it saturates


@dataclass(frozen=True)
class DraftLength:
    """An estimate, except at today's length."""

    k: int
    tokens_per_s: float  # at the likeliest step cost
    tokens_per_s_range: Interval  # over every step cost that fits the data
    tokens_per_s_interval: Interval | None  # the same, with the noise in the acceptance
    tokens_per_step: float
    step_ms: float
    is_estimate: bool


@dataclass(frozen=True)
class Concurrency:
    """The batch nearest to today's from which speculation loses. None is not up to the last."""

    low: int | None
    high: int | None
    searched_up_to: int
    to_narrow: str | None


def by_draft_length(
    cost: StepCost, recording: Recording, timed: Timed, budget: Budget, acceptance: Acceptance
) -> list[DraftLength] | None:
    """From 1 to today's length, which is last. None without a draft in a decode step."""
    depth, blocks = acceptance.draft_depth, timed.blocks
    tokens_per_s, tokens_per_step = budget.tokens_per_s, acceptance.tokens_per_step
    if not (depth and tokens_per_s and tokens_per_step and cost.with_draft):
        return None
    requests = recording.latest_requests
    if not (requests["drafted"] > 0).any():
        return None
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
        noise = blocks.interval(rate_by_ms)
        rows.append(
            DraftLength(
                k=length,
                tokens_per_s=float(rate_by_ms[0] / step_ms),
                tokens_per_s_range=(float(rate_by_ms[0] / high_ms), float(rate_by_ms[0] / low_ms)),
                tokens_per_s_interval=noise and (noise[0] / high_ms, noise[1] / low_ms),
                tokens_per_step=max(float(tokens_per_step * tokens[0]), 1.0),
                step_ms=step_ms,
                is_estimate=length < depth,
            )
        )
    return rows


def break_even_concurrency(cost: StepCost, baseline: Baseline) -> Concurrency:
    """At today's acceptance and context. A batch is one replica's."""
    furthest = FURTHEST_BATCH * cost.largest_batch
    batches = np.unique(np.geomspace(1, furthest, 200).round().astype(int))
    loses = np.array([cost.break_even_growth(batch) for batch in batches]) > baseline.speedup
    high, low = (_first_loss(batches, each, cost.batch, baseline.speedup < 1) for each in loses.T)
    to_narrow = None
    if high is None or low is None or high > 1.5 * low:
        to_narrow = f"record at a concurrency of {furthest} too, with speculation on and off"
    return Concurrency(low, high, furthest, to_narrow)


def _first_loss(
    batches: np.ndarray, loses: np.ndarray, today: float, is_losing: bool
) -> int | None:
    if is_losing:
        paying = batches[~loses & (batches < today)]
        return int(paying.max()) + 1 if len(paying) else 1
    losing = batches[loses & (batches > today)]
    return int(losing.min()) if len(losing) else None
