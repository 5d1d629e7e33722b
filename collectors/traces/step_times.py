"""How long each step of some traces took, and each of its phases."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from specprof.collectors.engines.outline import MarkedStep, Outline
from specprof.collectors.traces.rows import as_rows
from specprof.model.tables import Tables
from specprof.records import ABSENT, Clock, Phase, StepKind

PHASES = (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE)
LONGEST_UNSTATED_DECODE = 2  # times the median step, where the kinds of step are not stated


def step_tables(
    outline: Outline,
    steps: Mapping[int, Sequence[MarkedStep]],
    stretches: pd.DataFrame,
    sums: pd.DataFrame,
    on_device: bool,
    untimed: pd.Series,
    is_alone: bool,
) -> Tables:
    """All are on one clock, and a step's position is its number. `stretches` has a `rank`.

    `outline` is any rank's. The `untimed` steps are incomplete. So is the one before each,
    which lasts until it starts.
    """
    shapes = pd.DataFrame(next(iter(steps.values())), columns=list(MarkedStep._fields))
    stretches = stretches[stretches["step"] >= 0].assign(thread=0)
    shown = _shown_phases(outline)
    timed = [
        _timed(own, stretches[stretches["rank"] == rank], shown, on_device).assign(rank=rank)
        for rank, own in steps.items()
    ]
    clock = int(Clock.DEVICE if on_device else Clock.HOST)
    by_rank = pd.concat(timed).assign(thread=0, clock=clock)
    by_step = by_rank[by_rank["is_timed"]].groupby("step")
    means = by_step[["step_ns", *(f"{p.name.lower()}_ns" for p in PHASES)]].mean()
    means = means.assign(start_ns=by_step["start_ns"].min(), clock=clock)
    means = means[by_step.size() == len(steps)].reset_index()
    means = means[~(means["step"].isin(untimed) | (means["step"] + 1).isin(untimed))].copy()
    if not outline.states_kinds:
        median_ns = means["step_ns"].quantile(0.5, "lower")
        is_long = means["step_ns"] > LONGEST_UNSTATED_DECODE * median_ns
        shapes.loc[means.loc[is_long, "step"], "kind"] = ABSENT
        means = means[~is_long].copy()
    means["collectives_ns"] = means["step"].map(sums.groupby("step")["total_ns"].sum())
    if is_alone and sums.empty:
        means["collectives_ns"] = 0
    ends_ns = by_rank.assign(ns=by_rank["start_ns"] + by_rank["step_ns"]).groupby("step")["ns"]
    frames = {
        "steps": shapes.assign(
            step=shapes.index,
            replica=0,
            result_ns=ends_ns.max().reindex(shapes.index, fill_value=-1),
        ),
        "rank_steps": by_rank,
        "spans": stretches[stretches["phase"] != Phase.HOST],
        "step_times": means,
    }
    return {table: [as_rows(table, frame)] for table, frame in frames.items() if len(frame)}


def _shown_phases(outline: Outline) -> set[Phase]:
    """Those that took no time in a step that has no stretch of them."""
    decoding = [step for step in outline.steps if step.kind == StepKind.DECODE]
    is_plain = all(step.tokens == step.batch != ABSENT for step in decoding)
    # Whatever marks sampling would mark drafting too.
    would_show_draft = is_plain and Phase.SAMPLE in outline.phases
    return {Phase.DRAFT} if would_show_draft or Phase.DRAFT in outline.phases else set()


def _timed(
    steps: Sequence[MarkedStep], stretches: pd.DataFrame, shown: set[Phase], on_device: bool
) -> pd.DataFrame:
    """One rank's steps. A trace does not show idle time, which can come only before a prefill.

    So a step lasts until the next unless that is a prefill, and else until its own work ends.
    The latter leaves out host work, so such a decode step is not used for times.
    """
    by_step = stretches.assign(end_ns=stretches["start_ns"] + stretches["duration_ns"])
    times = by_step.groupby("step").agg({"start_ns": "min", "end_ns": "max"})
    if not on_device:
        times["start_ns"] = np.array([steps[at].start_ns for at in times.index], np.int64)
    kinds = pd.Series([step.kind for step in steps], dtype=np.int64)
    next_start_ns = times["start_ns"].shift(-1, fill_value=0)
    goes_on = (times.index + 1).isin(times.index)
    goes_on &= kinds.shift(-1).loc[times.index] != StepKind.PREFILL
    times["step_ns"] = next_start_ns.where(goes_on, times["end_ns"]) - times["start_ns"]
    in_phases_ns = stretches.groupby("step")["duration_ns"].sum()
    times["is_timed"] = goes_on | (kinds.loc[times.index] != StepKind.DECODE)
    times["is_timed"] &= times["step_ns"] >= in_phases_ns  # or steps overlap on the device
    for phase in PHASES:
        own = stretches[stretches["phase"] == phase].groupby("step")["duration_ns"].sum()
        times[f"{phase.name.lower()}_ns"] = (
            own.reindex(times.index, fill_value=0) if len(own) or phase in shown else np.nan
        )
    return times.reset_index()
