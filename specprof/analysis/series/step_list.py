"""Every step, or every line of a log, as columns that can be sorted."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.analysis.arrays import Floats
from specprof.analysis.measure.budget import exclusive_parts_ns
from specprof.analysis.observe.timed import NS_PER_MS, every_step, exposed, has_any, transfer_bound
from specprof.analysis.report import Report
from specprof.model.figure import Absent, Bound, Column, Known

OF_COLLECTIVES = ("transfer", "rank_wait")


@dataclass
class StepList:
    """The first column numbers the rows, and `kind` is a position in KINDS."""

    columns: dict[str, Column]
    has_single_steps: bool
    largest: dict[str, Known] = field(init=False)  # of each column that any row has

    def __post_init__(self) -> None:
        self.largest = {
            name: Known(float(np.nanmax(column.values)), column.estimated_from, column.bound)
            for name, column in self.columns.items()
            if not np.isnan(column.values).all()
        }

    @property
    def numbers(self) -> Floats:
        return next(iter(self.columns.values())).values

    def order(self, name: str, is_descending: bool) -> NDArray[np.intp]:
        """Absent values come last either way."""
        values = self.columns[name].values
        return np.argsort(-values if is_descending else values, kind="stable")


def list_steps(report: Report) -> StepList:
    has_single_steps = report.source.has_single_steps
    parts = _parts(report) if has_single_steps else {}
    return StepList(report.seen.columns() | parts, has_single_steps)


def _parts(report: Report) -> dict[str, Column]:
    """Where collectives are absent, the phases contain them. Only continuous kernels estimate."""
    recording, timed, budget = report.seen.recording, report.seen.timed, report.budget
    steps = every_step(recording)
    is_continuous = report.facts.has_continuous_kernels
    is_traced = report.source.traces_every_step or is_continuous
    sums = exposed(recording.traced_sums) if is_traced else recording.collective_sums
    is_estimate = np.zeros(len(steps), bool)
    if is_continuous and timed.is_profiled:
        is_timed = steps["step"].isin(timed.steps["step"])
        is_estimate = (is_timed & ~steps["step"].isin(sums["step"])).to_numpy()
        untimed = sums[~sums["step"].isin(timed.steps["step"])]
        sums = pd.concat([untimed, timed.collective_sums], join="inner")
    sums = sums[sums["step"].isin(steps["step"])]

    lacking = {name for name, ms in budget.parts_ms.items() if isinstance(ms, Absent)}
    lacking = lacking if budget.steps else set()
    has_collectives = steps["step"].isin(sums["step"])
    if is_continuous and (timed.is_profiled or timed.is_traced_at_other_load):
        lacking -= set(OF_COLLECTIVES)
    elif timed.collectives_origin or "transfer" in lacking:
        has_collectives &= False
    else:
        has_collectives |= (report.facts.ranks or 1) == 1
        has_collectives &= steps["collectives_ns"].notna()

    lacks_ranks = has_any(sums, "ranks_missing")
    bounds = {
        "transfer": transfer_bound(sums),
        "rank_wait": Bound.AT_LEAST if lacks_ranks else None,
    }
    if budget.parts_ms["transfer"].bound is Bound.AT_LEAST:
        bounds["transfer"] = Bound.AT_LEAST
    if is_traced:
        is_exact = timed.is_profiled and not timed.waits_may_be_inflated
        bounds["rank_wait"] = None if is_exact else Bound.AT_MOST
        lacking |= {"rank_wait"} if lacks_ranks else set()

    columns = {}
    own_sums = sums[sums["step"].isin(steps.loc[has_collectives, "step"])]
    for name, ns in exclusive_parts_ns(steps, own_sums).items():
        is_known = has_collectives.to_numpy() if name in OF_COLLECTIVES else True
        values = np.where(is_known & (name not in lacking), np.maximum(ns, 0) / NS_PER_MS, np.nan)
        origin = budget.parts_ms[name].estimated_from if is_estimate.any() else None
        columns[name] = Column(values, origin, bounds.get(name), is_estimate)
        if report.source.traces_every_step:  # whose estimates hold for every step
            columns[name] = Column(values, budget.parts_ms[name].estimated_from, bounds.get(name))
    return columns
