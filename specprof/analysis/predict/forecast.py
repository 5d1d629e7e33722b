"""tok/s at other draft lengths, and the concurrency at which speculation stops paying."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.baseline import Baseline
from specprof.analysis.measure.budget import Budget
from specprof.analysis.observe.observations import Observations
from specprof.analysis.predict.shorter_drafts import ShorterDrafts
from specprof.analysis.predict.step_cost.model import StepCost
from specprof.model.figure import Absent, Figure, Known, predicted
from specprof.model.reasons import Reason, Why

FEWEST_STEPS = 20  # for a forecast, a verdict or a comparison
EVERY_LENGTH_UP_TO, LONGER_LENGTHS = 8, 8
FURTHEST_BATCH = 4  # times the largest one seen: a GPU's costs bend where it saturates


@dataclass(frozen=True)
class DraftLength:
    """An estimate, except at today's length."""

    k: int
    tokens_per_s: Known  # at the likeliest step cost; its interval spans the range and its noise
    tokens_per_s_range: tuple[Known, Known]  # over every step cost that fits the data
    tokens_per_step: Known
    step_ms: Known


@dataclass(frozen=True)
class Concurrency:
    """The batch nearest to today's from which speculation loses."""

    low: Figure
    high: Figure
    searched_up_to: int
    to_narrow: Reason | None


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


def break_even_concurrency(
    cost: StepCost | Absent, lengths: list[DraftLength] | Absent, baseline: Baseline | Absent
) -> Concurrency | Absent:
    """At today's acceptance and context. A batch is one replica's."""
    if isinstance(cost, Absent):
        return cost
    if isinstance(lengths, Absent):
        return lengths
    if isinstance(baseline, Absent):
        return baseline
    furthest, speedup = FURTHEST_BATCH * cost.largest_batch, baseline.speedup.value
    batches = np.unique(np.geomspace(1, furthest, 200).round().astype(int))
    loses = np.array([cost.break_even_growth(batch) for batch in batches]) > speedup
    high, low = (_first_loss(batches, each, cost.batch, speedup < 1) for each in loses.T)
    is_wide = high is None or low is None or high > 1.5 * low
    not_reached = Absent(Why.STILL_PAYS(furthest))
    return Concurrency(
        low=not_reached if low is None else predicted(low),
        high=not_reached if high is None else predicted(high),
        searched_up_to=furthest,
        to_narrow=Why.NEEDS_CONCURRENCY(furthest) if is_wide else None,
    )


def _first_loss(
    batches: np.ndarray, loses: np.ndarray, today: float, is_losing: bool
) -> int | None:
    if is_losing:
        paying = batches[~loses & (batches < today)]
        return int(paying.max()) + 1 if len(paying) else 1
    losing = batches[loses & (batches > today)]
    return int(losing.min()) if len(losing) else None
