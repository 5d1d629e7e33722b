"""What a report shows only for a source of windows: its runs, and its latest windows."""

from __future__ import annotations

import math
from dataclasses import dataclass

import pandas as pd

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.budget import Budget, measure_budget
from specprof.analysis.measure.window_gaps import window_estimates
from specprof.analysis.observe.runs import every_run, own_windows
from specprof.analysis.observe.timed import NS_PER_MS, Timed, load_cells
from specprof.analysis.observe.window_counts import PPM, tokens_per_step_of, window_acceptance
from specprof.analysis.observe.window_steps import printed_phases_ns, timed_steps, timed_windows
from specprof.model.facts import Facts
from specprof.recording.reader import Recording

LATEST_WINDOWS = 200


@dataclass(frozen=True)
class WindowRow:
    window: int
    is_total: bool  # of the whole run
    is_timed: bool  # its time counts in the budget
    running: float | None
    waiting: float | None
    accept_length: float | None
    accept_rate: float | None
    tokens_per_step: float | None
    step_ms: float | None  # absent where the window may hold idle time


@dataclass(frozen=True)
class RunSummary:
    number: int  # from 1
    is_shown: bool
    facts: Facts
    windows: int
    acceptance: Acceptance
    budget: Budget | None
    running: float | None  # the mean, while any request was
    estimated: dict[str, str]


@dataclass(frozen=True)
class Load:
    """The timed windows of about one batch size."""

    batch: float
    step_ms: float
    tokens_per_step: float
    tokens_per_s: float  # of one replica


@dataclass(frozen=True)
class Windows:
    count: int
    timed: int
    latest: list[WindowRow]
    phase_ms: dict[str, float]  # as the engine printed them, also where the step is not timed
    runs: list[RunSummary]
    by_load: list[Load]


def summarise_windows(
    recording: Recording, acceptance: Acceptance, timed: Timed, budget: Budget | None
) -> Windows:
    windows = own_windows(recording)
    is_timed = windows.index.isin(timed_windows(windows).index)
    latest = windows.assign(is_timed=is_timed).tail(LATEST_WINDOWS)
    lengths = 1 + latest["accepted"] / latest["drafts"].where(latest["drafts"] > 0)
    figures = pd.DataFrame(
        {
            "running": latest["running"],
            "waiting": latest["waiting"],
            "accept_length": lengths.fillna(latest["accept_length_ppm"] / PPM),
            "accept_rate": latest["accepted"] / latest["drafted"],
            "tokens_per_step": tokens_per_step_of(latest)
            if acceptance.tokens_per_step
            else math.nan,
            "step_ms": latest["step_ns"] / NS_PER_MS,
        }
    )
    marks = zip(latest["window"].fillna(0), latest["is_total"], latest["is_timed"], strict=True)
    rows = [
        WindowRow(
            int(number), is_total == 1, is_used, **{str(k): _finite(v) for k, v in own.items()}
        )
        for (number, is_total, is_used), own in zip(marks, figures.to_dict("records"), strict=True)
    ]
    runs = []
    for number, run in enumerate(every_run(recording), 1):
        if run is recording:
            runs.append(_run(number, run, True, acceptance, timed, budget))
        else:
            own = timed_steps(run)
            runs.append(_run(number, run, False, window_acceptance(run), own, measure_budget(own)))
    phase_ms = {name: ns / NS_PER_MS for name, ns in printed_phases_ns(windows).items()}
    merged = windows["merged"].fillna(1)
    return Windows(
        int(merged.sum()), int(merged[is_timed].sum()), rows, phase_ms, runs, _loads(timed)
    )


def _loads(timed: Timed) -> list[Load]:
    steps = timed.steps[["batch", "step_ns", "accepted", "delivered"]]
    means = steps.groupby(load_cells(timed.steps)["batch"]).mean()
    return [
        Load(batch, step_ns / NS_PER_MS, 1 + accepted / batch, delivered / step_ns * 1e9)
        for batch, step_ns, accepted, delivered in means.itertuples(index=False)
    ]


def _run(
    number: int,
    recording: Recording,
    is_shown: bool,
    acceptance: Acceptance,
    timed: Timed,
    budget: Budget | None,
) -> RunSummary:
    windows = own_windows(recording)
    running = _finite(windows["running"][windows["running"] > 0].mean())
    estimated = window_estimates(recording.facts, acceptance, timed, budget)
    count = int(windows["merged"].fillna(1).sum())
    return RunSummary(
        number, is_shown, recording.facts, count, acceptance, budget, running, estimated
    )


def _finite(value: float) -> float | None:
    return float(value) if math.isfinite(value) else None
