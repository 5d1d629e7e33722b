"""Every step, or every line of a log, as columns that can be sorted."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.analysis.measure.budget import Budget
from specprof.analysis.measure.step_parts import Floats, floats, parts_of_steps
from specprof.analysis.observe.calls import transfer_is_upper_bound
from specprof.analysis.observe.timed import NS_PER_MS, Timed, own_sums
from specprof.analysis.observe.traced_steps import exposed
from specprof.analysis.report import Report
from specprof.recording.reader import Recording
from specprof.records import StepKind

# A step that a burst or the start of tracing slowed is told apart. The last three are a log's.
KINDS = (*(kind.name.lower() for kind in StepKind), "burst", "stall", "timed", "untimed", "total")
WINDOW_FIGURES = (
    "running",
    "waiting",
    "accept_length",
    "accept_rate",
    "tokens_per_step",
    "step_ms",
)
COUNTS = ("batch", "context_tokens", "drafted", "accepted", "delivered")


@dataclass
class StepList:
    """The first column numbers the rows. NaN is absent, and `kind` is a position in KINDS."""

    columns: dict[str, Floats] = field(default_factory=dict)
    estimated: frozenset[str] = frozenset()
    has_single_steps: bool = True
    bounds: dict[str, str] = field(default_factory=dict)  # "≤" or "≥", by column
    estimated_rows: NDArray[np.bool_] | None = None  # if only these have `estimated` columns
    largest: dict[str, float] = field(init=False)  # of each column that any row has

    def __post_init__(self) -> None:
        known = {name: each for name, each in self.columns.items() if not np.isnan(each).all()}
        self.largest = {name: float(np.nanmax(values)) for name, values in known.items()}

    @property
    def numbers(self) -> Floats:
        return next(iter(self.columns.values()), np.zeros(0))

    def is_estimate(self, column: str, row: int) -> bool:
        is_estimated_row = self.estimated_rows is None or bool(self.estimated_rows[row])
        return column in self.estimated and is_estimated_row

    def order(self, column: str, is_descending: bool) -> NDArray[np.intp]:
        """Absent values come last either way."""
        values = self.columns.get(column, self.numbers)
        return np.argsort(-values if is_descending else values, kind="stable")


def list_steps(recording: Recording, timed: Timed, budget: Budget | None) -> StepList:
    """Where collectives are absent, the phases contain them. Only continuous kernels estimate."""
    facts, times = recording.facts, recording.step_times.drop_duplicates("step")
    steps = recording.steps.drop_duplicates("step").merge(times, "left", "step")
    is_traced = facts.source == "traces" or facts.has_continuous_kernels
    sums = exposed(recording.traced_sums) if is_traced else own_sums(recording)
    is_estimate = np.zeros(len(steps), bool)
    if facts.has_continuous_kernels and timed.is_profiled:
        is_timed = steps["step"].isin(timed.steps["step"])
        is_estimate = (is_timed & ~steps["step"].isin(sums["step"])).to_numpy()
        untimed = sums[~sums["step"].isin(timed.steps["step"])]
        sums = pd.concat([untimed, timed.collective_sums], join="inner")
    sums = sums[sums["step"].isin(steps["step"])]
    has_collectives = steps["collectives_ns"].notna()
    if (facts.ranks or 1) > 1:
        has_collectives &= steps["step"].isin(sums["step"])
    if budget is not None and (budget.estimated_from or budget.parts_ms["transfer"] is None):
        has_collectives &= False
    has_windows = facts.has_continuous_kernels and bool(
        timed.is_profiled or timed.why_not_estimated
    )
    if has_windows:
        has_collectives = steps["step"].isin(sums["step"])
    parts = parts_of_steps(steps, sums, has_collectives.to_numpy())
    for name, mean_ms in (budget.parts_ms if budget else {}).items():
        if mean_ms is None and not (has_windows and name in ("transfer", "rank_wait")):
            parts[name] = parts[name] * np.nan
    lacks_ranks = bool(sums["ranks_missing"].any())
    if lacks_ranks and is_traced:
        parts["rank_wait"] = parts["rank_wait"] * np.nan
    bounds = {"transfer": "≤" * transfer_is_upper_bound(sums), "rank_wait": "≥" * lacks_ranks}
    if budget is not None and budget.transfer_is_lower_bound:
        bounds["transfer"] = "≥"
    if is_traced:
        bounds["rank_wait"] = "" if timed.is_profiled and not timed.waits_may_be_inflated else "≤"
    kinds = floats(steps["kind"].cat.codes)
    slowed = "stall" if facts.continuous and not facts.burst.get("steps") else "burst"
    kinds = np.where(floats(steps["profiled"]) == 1, KINDS.index(slowed), kinds)
    return StepList(
        {
            "step": floats(steps["step"]),
            "at_s": _seconds_from_first(steps["result_ns"]),
            "kind": np.where(kinds < 0, np.nan, kinds),
            **{name: floats(steps[name]) for name in COUNTS},
            "step_ms": floats(steps["step_ns"]) / NS_PER_MS,
            **parts,
        },
        estimated=frozenset(budget.estimated_parts if budget and is_estimate.any() else ()),
        bounds=bounds,
        estimated_rows=is_estimate,
    )


def list_windows(report: Report) -> StepList:
    rows = report.windows.latest if report.windows else []
    kinds = ("total" if row.is_total else "timed" if row.is_timed else "untimed" for row in rows)
    columns = {
        "window": [row.window for row in rows],
        "kind": list(map(KINDS.index, kinds)),
        **{name: [getattr(row, name) for row in rows] for name in WINDOW_FIGURES},
    }
    arrays = {name: np.array(values, float) for name, values in columns.items()}
    # A window can have a figure that the report as a whole lacks.
    estimated = frozenset({*report.estimated, *report.facts.estimated})
    return StepList(arrays, estimated, has_single_steps=False)


def _seconds_from_first(times_ns: pd.Series) -> Floats:
    return floats(times_ns - times_ns.min()) / 1e9
