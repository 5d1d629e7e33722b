"""What the kernels of a burst, of continuous windows or of traces add up to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from specprof.analysis.observe.calls import latest_traced_calls
from specprof.analysis.observe.observations import stated
from specprof.analysis.observe.timed import NS_PER_MS, PHASES
from specprof.model.figure import Absent, Figure, Known, measured
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

CLASSES = ("attention", "gemm", "moe", "collective", "copy", "other", "idle")
LISTED_CALLS = 3  # of each operation
LISTED_NAMES = 8


@dataclass(frozen=True)
class ByClass:
    """Means over steps and ranks. Time that kernels share counts once."""

    steps: int
    step_kind: str  # "decode" if there is any such step
    verify_ms: dict[str, float]
    idle_ms: dict[str, float]  # in each phase that launched kernels

    @property
    def whole_verify_ms(self) -> Known:
        return measured(sum(self.verify_ms.values()))

    @property
    def verify_shares(self) -> dict[str, Known]:
        """Of the classes that took any time."""
        return {name: ms / self.whole_verify_ms for name, ms in self.verify_ms.items() if ms > 0}


@dataclass(frozen=True)
class RankCalls:
    calls: int
    total_ms: float
    in_graphs: int
    by_kernel: dict[str, int]  # calls


@dataclass(frozen=True)
class RankTotal:
    """On a CPU there are collectives alone."""

    rank: int
    collectives: dict[str, RankCalls]
    kernels: Figure
    kernel_ms: Figure
    graph_launches: Figure
    graph_kernels: Figure
    graph_kernel_ms: Figure
    busy_ms: Figure  # with any kernel or copy running
    total_ms: Figure


@dataclass(frozen=True)
class LongestCall:
    op: str
    step: int | None
    bytes: Figure
    ms_by_rank: dict[int, float]
    start_spread_ms: Figure  # only these two rest on the ranks' clocks agreeing
    end_spread_ms: Figure


@dataclass(frozen=True)
class Kernels:
    by_class: ByClass | None
    ranks: list[RankTotal]
    longest_calls: list[LongestCall]
    latest_steps: int | None  # where `ranks` and `longest_calls` cover only so many traced steps


def total_kernels(recording: Recording) -> Kernels | None:
    calls, totals, latest_steps = latest_traced_calls(recording), recording.kernel_totals, None
    if recording.facts.has_continuous_kernels and len(calls):
        is_latest = totals["step"] >= calls["step"].iloc[0]
        totals = totals[is_latest]
        latest_steps = None if is_latest.all() else totals["step"].nunique()
    totals = totals.groupby("rank").sum()
    calls_by_rank: dict[Any, pd.DataFrame] = dict(iter(calls.groupby("rank")))
    hidden = stated(recording.facts.absent).get("graph_kernels")
    ranks = [
        _rank_total(int(rank), totals, calls_by_rank.get(rank, calls[:0]), hidden)
        for rank in sorted({*totals.index, *calls_by_rank})
    ]
    if not ranks:
        return None
    # A window's kernels are placed by their own rank's events, too roughly to compare ranks.
    longest = _longest_calls(calls, shares_clock=not recording.facts.has_continuous_kernels)
    return Kernels(None if hidden else _by_class(recording), ranks, longest, latest_steps)


def _rank_total(
    rank: int, totals: pd.DataFrame, calls: pd.DataFrame, hidden: Reason | None
) -> RankTotal:
    """`hidden` says why the kernels inside graphs are not known, if they are not."""
    collectives = {}
    for op, own in calls.groupby("op", observed=True):
        counts = own["name"].value_counts(sort=False)
        names = counts.sort_values(ascending=False, kind="stable").head(LISTED_NAMES)
        collectives[str(op)] = RankCalls(
            calls=len(own),
            total_ms=int(own["duration_ns"].sum()) / NS_PER_MS,
            in_graphs=int(own["in_graph"].sum()),
            by_kernel={str(name): int(count) for name, count in names.items() if count},
        )
    total: dict[str, Figure] = dict.fromkeys(totals.columns, Absent(Why.NEEDS_KERNELS()))
    if rank in totals.index:
        total = {name: measured(int(totals[name].loc[rank])) for name in totals.columns}
    if hidden:
        of_kernels = ("kernels", "kernel_ns", "graph_kernels", "graph_kernel_ns")
        total |= dict.fromkeys(of_kernels, Absent(hidden))
    return RankTotal(
        rank,
        collectives,
        kernels=total["kernels"],
        kernel_ms=total["kernel_ns"] / NS_PER_MS,
        graph_launches=total["graph_launches"],
        graph_kernels=total["graph_kernels"],
        graph_kernel_ms=total["graph_kernel_ns"] / NS_PER_MS,
        busy_ms=total["busy_ns"] / NS_PER_MS,
        total_ms=(total["busy_ns"] + total["idle_ns"]) / NS_PER_MS,
    )


def _by_class(recording: Recording) -> ByClass | None:
    steps, sums = recording.traced_steps, recording.kernel_sums
    steps = steps[steps["step"].isin(sums.loc[sums["phase"] == "verify", "step"])]
    if steps.empty:
        return None
    kind = next((kind for kind in ("decode", "mixed") if (steps["kind"] == kind).any()), "prefill")
    steps = steps[steps["kind"] == kind]
    sums = sums[sums["step"].isin(steps["step"])]

    def mean_ms(phase: str, kernel_class: str) -> float:
        rows = (sums["phase"] == phase) & (sums["kernel_class"] == kernel_class)
        return int(sums.loc[rows, "total_ns"].sum()) / max(len(steps), 1) / NS_PER_MS

    return ByClass(
        steps=len(steps),
        step_kind=kind,
        verify_ms={name: mean_ms("verify", name) for name in CLASSES},
        idle_ms={name: mean_ms(name, "idle") for name in PHASES if (sums["phase"] == name).any()},
    )


def _longest_calls(calls: pd.DataFrame, shares_clock: bool) -> list[LongestCall]:
    longest = calls.sort_values("duration_ns", ascending=False, kind="stable")
    longest = longest.drop_duplicates(["step", "call"])
    found = []
    row: Any
    for row in longest.groupby("op", observed=True).head(LISTED_CALLS).itertuples():
        same = calls[(calls["step"] == row.step) & (calls["call"] == row.call)]
        start_spread_ms, end_spread_ms = (
            measured(int(ns.max() - ns.min()) / NS_PER_MS)
            if shares_clock and len(same) > 1
            else Absent(Why.NEEDS_ONE_CLOCK())
            for ns in (same["start_ns"], same["start_ns"] + same["duration_ns"])
        )
        durations_ms = (same["duration_ns"] / NS_PER_MS).tolist()
        size: Figure = Absent(Why.NO_MESSAGE_SIZE())
        if not pd.isna(row.bytes):
            size = Known(int(row.bytes), Why.MODEL_SHAPE() if row.bytes_derived else None)
        call = LongestCall(
            op=str(row.op),
            step=int(row.step) if row.step >= 0 else None,
            bytes=size,
            ms_by_rank=dict(sorted(zip(same["rank"].tolist(), durations_ms, strict=True))),
            start_spread_ms=start_spread_ms,
            end_spread_ms=end_spread_ms,
        )
        found.append(call)
    return found
