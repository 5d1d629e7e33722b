"""Every step, or every line of a log, as columns that can be sorted."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.analysis.budget import Budget
from specprof.analysis.calls import transfer_is_upper_bound
from specprof.analysis.report import Report
from specprof.analysis.step_parts import Floats, floats, parts_of_steps
from specprof.analysis.timed import NS_PER_MS, own_sums
from specprof.recording.reader import Recording
from specprof.records import StepKind

# A step under the profiler is slower than its kind, so it is told apart. The rest are windows'.
KINDS = (*(kind.name.lower() for kind in StepKind), "burst", "timed", "untimed", "total")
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
    largest: dict[str, float] = field(init=False)  # of each column that any row has

    def __post_init__(self) -> None:
        known = {name: each for name, each in self.columns.items() if not np.isnan(each).all()}
        self.largest = {name: float(np.nanmax(values)) for name, values in known.items()}

    @property
    def numbers(self) -> Floats:
        return next(iter(self.columns.values()), np.zeros(0))

    def order(self, column: str, is_descending: bool) -> NDArray[np.intp]:
        """Absent values come last either way."""
        values = self.columns.get(column, self.numbers)
        return np.argsort(-values if is_descending else values, kind="stable")


def list_steps(recording: Recording, budget: Budget | None) -> StepList:
    """With measured times alone: where collectives are absent, the phases contain them."""
    times = recording.step_times.drop_duplicates("step")
    steps = recording.steps.drop_duplicates("step").merge(times, "left", "step")
    sums = _exposed(own_sums(recording))
    sums = sums[sums["step"].isin(steps["step"])]
    has_collectives = steps["collectives_ns"].notna()
    if (recording.facts.ranks or 1) > 1:
        has_collectives &= steps["step"].isin(sums["step"])
    if budget is not None and (budget.estimated_from or budget.parts_ms["transfer"] is None):
        has_collectives &= False
    parts = parts_of_steps(steps, sums, has_collectives.to_numpy())
    for name, mean_ms in (budget.parts_ms if budget else {}).items():
        if mean_ms is None:
            parts[name] = parts[name] * np.nan
    lacks_ranks, is_traces = bool(sums["ranks_missing"].any()), recording.facts.source == "traces"
    if lacks_ranks and is_traces:
        parts["rank_wait"] = parts["rank_wait"] * np.nan
    bounds = {
        "transfer": "≤" * transfer_is_upper_bound(sums),
        "rank_wait": "≤" if is_traces else "≥" * lacks_ranks,
    }
    kinds = floats(steps["kind"].cat.codes)
    kinds = np.where(floats(steps["profiled"]) == 1, KINDS.index("burst"), kinds)
    return StepList(
        {
            "step": floats(steps["step"]),
            "at_s": _seconds_from_first(steps["result_ns"]),
            "kind": np.where(kinds < 0, np.nan, kinds),
            **{name: floats(steps[name]) for name in COUNTS},
            "step_ms": floats(steps["step_ns"]) / NS_PER_MS,
            **parts,
        },
        bounds=bounds,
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


def _exposed(sums: pd.DataFrame) -> pd.DataFrame:
    """Traced collectives cost a step only the time in which no other kernel ran."""
    if "exposed_ns" not in sums:
        return sums
    return sums.assign(total_ns=sums["exposed_ns"], transfer_ns=sums["exposed_transfer_ns"])


def _seconds_from_first(times_ns: pd.Series) -> Floats:
    return floats(times_ns - times_ns.min()) / 1e9
