"""Acceptance by context length, batch size, request, and how far a generation has got."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from specprof.analysis.measure.against_plain.baseline import Baseline
from specprof.analysis.observe.observations import Observations
from specprof.analysis.resampling import FEWEST_GROUPS, MOST_GROUPS, Blocks, Groups
from specprof.model.figure import Absent, Figure, Known, derived, measured, measured_or
from specprof.model.reasons import Why

SHORT_CONTEXT_TOKENS, FIRST_TOKENS = 256, 32
PERIODS = 4
FEWEST_STEPS_A_REQUEST = 5
FEWEST_FOR_AN_INTERVAL = 20  # request steps


@dataclass(frozen=True)
class Bucket:
    low: int
    high: int  # inclusive
    request_steps: int
    tokens_per_step: Known
    accept_length: Figure
    coverage: Figure


@dataclass(frozen=True)
class ByRequest:
    """Tokens per step among the requests that have a few steps."""

    requests: int
    lowest: float
    p10: float
    median: float
    p90: float
    highest: float
    share_below_break_even: Figure


@dataclass(frozen=True)
class Breakdown:
    is_whole: bool  # or else the recording is long, and these are its latest steps
    first_step: int
    requests: int
    by_context: list[Bucket] | Absent  # tokens, in octaves
    by_batch: list[Bucket]
    by_progress: list[Bucket] | Absent  # tokens generated so far
    by_period: list[Bucket]  # step numbers
    by_request: ByRequest | Absent


def break_down(seen: Observations, baseline: Baseline | Absent) -> Breakdown | Absent:
    recording, untold = seen.recording, Absent(Why.ENGINE_DOES_NOT_TELL())
    if not seen.counts.speculating:
        return Absent(Why.SPECULATION_IS_OFF())
    if not seen.source.has_single_steps:
        return Absent(Why.NEEDS_REQUESTS())
    if not seen.counts.seen_steps or (rows := recording.latest_requests).empty:
        return seen.lacking("accept_length")
    steps = recording.steps.drop_duplicates("step").set_index("step")
    first, last = int(rows["step"].min()), int(rows["step"].max())
    period_steps = (last - first) // PERIODS + 1
    lows = first + (rows["step"] - first) // period_steps * period_steps
    return Breakdown(
        is_whole=len(rows) >= int(recording.steps["request_steps"].sum()),
        first_step=first,
        requests=int(rows["request"].nunique()),
        by_context=_in_octaves(rows, rows["context_tokens"], SHORT_CONTEXT_TOKENS) or untold,
        by_batch=_in_octaves(rows, rows["step"].map(steps["batch"]), 2, lowest=1),
        by_progress=_in_octaves(rows, rows["generated_tokens"], FIRST_TOKENS) or untold,
        by_period=[
            bucket(rows[lows == low], low, min(low + period_steps - 1, last))
            for low in sorted(lows.unique().tolist())
        ],
        by_request=_by_request(rows, baseline),
    )


def _in_octaves(rows: pd.DataFrame, values: pd.Series, first: int, lowest: int = 0) -> list[Bucket]:
    """The first bucket holds all that is below `first`."""
    known = values.dropna().astype(float).clip(lower=first / 2)
    octaves = np.floor(np.log2(known.to_numpy() / first)).astype(int)
    return [
        bucket(
            rows.loc[known.index[octaves == octave]],
            lowest if octave < 0 else first << octave,
            (first << (octave + 1)) - 1,
        )
        for octave in np.unique(octaves).tolist()
    ]


def bucket(rows: pd.DataFrame, low: int, high: int) -> Bucket:
    """Resampled over requests, or over blocks of steps where the requests are few."""
    requests, names = pd.factorize(rows["request"])
    if len(names) >= FEWEST_GROUPS:
        groups, of_row = Groups(min(len(names), MOST_GROUPS)), requests % MOST_GROUPS
    else:
        groups = blocks = Blocks(rows["step"].unique(), FEWEST_GROUPS)
        of_row = blocks.of(rows["step"])
    accepted = groups.total(of_row, rows["accepted"])
    tokens_per_step = 1 + accepted / groups.total(of_row, np.ones(len(rows)))
    drafts, real = int((rows["drafted"] > 0).sum()), rows["real_drafted"]
    accept_length = 1 + float(accepted[0]) / drafts if drafts else None
    coverage = None if real.hasnans else float((real > 0).mean())
    interval = None
    if len(rows) >= FEWEST_FOR_AN_INTERVAL:
        interval = groups.interval(tokens_per_step, 1, 1 + rows["accepted"].max())
    return Bucket(
        low=low,
        high=high,
        request_steps=len(rows),
        tokens_per_step=measured(float(tokens_per_step[0])).within(interval),
        accept_length=measured_or(accept_length, Why.NO_DRAFT()),
        coverage=measured_or(coverage, Why.DRAFTS_ON_DEVICE()),
    )


def _by_request(rows: pd.DataFrame, baseline: Baseline | Absent) -> ByRequest | Absent:
    accepted = rows.groupby("request")["accepted"]
    each = (1 + accepted.mean()[accepted.size() >= FEWEST_STEPS_A_REQUEST]).to_numpy(float)
    if not len(each):
        return Absent(Why.TOO_FEW_REQUESTS())
    lowest, p10, median, p90, highest = np.percentile(each, [0, 10, 50, 90, 100]).tolist()
    losing = baseline if isinstance(baseline, Absent) else baseline.break_even
    if isinstance(losing, Known):
        losing = derived(float((each < losing.value).mean()), losing)
    return ByRequest(len(each), lowest, p10, median, p90, highest, losing)
