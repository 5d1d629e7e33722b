"""The collectives of decode steps: by rank, and by the size of the message."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from specprof.analysis.measure.step_parts import floats
from specprof.analysis.observe.calls import (
    MOST_CALLS,
    latest_traced_calls,
    matched_calls,
    transfer_is_upper_bound,
)
from specprof.analysis.observe.timed import NS_PER_MS, Timed
from specprof.analysis.references import References
from specprof.recording.reader import Recording

NS_PER_US = 1000


@dataclass(frozen=True)
class RankTime:
    rank: int
    transfer_ms: float
    wait_ms: float


@dataclass(frozen=True)
class SizeLatency:
    """One operation, for messages within an octave. Times are means for a call."""

    op: str
    bytes: float | None
    calls: float
    transfer_us: float
    wait_us: float
    good_us: float | None  # on the reference link


@dataclass(frozen=True)
class LinkUse:
    """Means for a step. Traces that have no steps give totals."""

    by_rank: list[RankTime] = field(default_factory=list)
    by_size: list[SizeLatency] = field(default_factory=list)
    steps: int = 0  # behind `by_rank`
    is_total: bool = False
    is_profiled: bool = False
    has_wait: bool = False
    is_estimate: bool = False  # `by_size` comes from a table of the link
    transfer_is_upper_bound: bool = False
    wait_is_upper_bound: bool = False  # tracing may have added to it

    @property
    def last_rank(self) -> RankTime | None:
        """The one that the others clearly wait for."""
        late = late_ranks(self.by_rank) if self.has_wait else []
        return late[0] if len(late) == 1 else None


def late_ranks(times: list[RankTime]) -> list[RankTime]:
    """Those that clearly wait less than the rest, and so arrive last. At most half of them."""
    ordered = sorted(times, key=lambda each: each.wait_ms)
    gaps_ms = {
        count: gap_ms
        for count, (late, early) in enumerate(pairwise(ordered[: len(ordered) // 2 + 1]), 1)
        if (gap_ms := early.wait_ms - late.wait_ms) > max(early.wait_ms / 2, late.transfer_ms / 20)
    }
    return ordered[: max(gaps_ms, key=gaps_ms.__getitem__, default=0)]


def measure_link_use(recording: Recording, timed: Timed, good: References) -> LinkUse:
    sums, steps = timed.collective_sums, timed.steps["step"]
    has_own = "collectives" in timed.measured and not timed.estimated_from
    if has_own and not timed.is_profiled and recording.facts.source != "traces" and len(sums):
        calls_a_step = sums["calls"].sum() / len(steps) * (recording.facts.ranks or 1)
        # Once a node is lost, only the steps before that show who waits for whom.
        whole = steps[~steps.isin(sums.loc[sums["ranks_missing"] > 0, "step"])]
        latest = (whole if len(whole) else steps).iloc[
            -max(int(MOST_CALLS / max(calls_a_step, 1)), 1) :
        ]
        calls = matched_calls(recording, range(latest.iloc[0], latest.iloc[-1] + 1))
        calls = calls[calls["step"].isin(latest)]
        return LinkUse(
            _by_rank(calls, False),
            _by_size(sums, len(steps), good),
            steps=calls["step"].nunique(),
            has_wait=calls["rank"].nunique() != 1,
            transfer_is_upper_bound=transfer_is_upper_bound(sums),
        )
    if len(recording.traced_sums):
        use = _traced(recording, steps if has_own else None, good)
        return replace(
            use, wait_is_upper_bound=timed.waits_may_be_inflated or not timed.is_profiled
        )
    if timed.estimated_from:
        return LinkUse(by_size=_by_size(sums, len(steps), good), is_estimate=True)
    return LinkUse()


def _traced(recording: Recording, steps: pd.Series | None, good: References) -> LinkUse:
    calls, sums = latest_traced_calls(recording), recording.traced_sums
    traced = recording.traced_steps
    if steps is None:
        steps = traced.loc[traced["kind"] == "decode", "step"]
    is_total = not sums["step"].isin(steps).any()
    if not is_total:
        calls, sums = calls[calls["step"].isin(steps)], sums[sums["step"].isin(steps)]
    return LinkUse(
        _by_rank(calls, is_total),
        _by_size(sums, 1 if is_total else sums["step"].nunique(), good),
        steps=0 if is_total else calls["step"].nunique(),
        is_total=is_total,
        is_profiled=True,
        has_wait=calls["rank"].nunique() > 1,
        transfer_is_upper_bound=transfer_is_upper_bound(sums),
    )


def _by_rank(calls: pd.DataFrame, is_total: bool) -> list[RankTime]:
    by_rank = calls.groupby("rank")
    steps = 1 if is_total else by_rank["step"].nunique()  # replicas have their own
    means = by_rank[["duration_ns", "transfer_ns"]].sum().div(steps, axis=0) / NS_PER_MS
    return [
        RankTime(int(rank), transfer_ms, total_ms - transfer_ms)
        for rank, total_ms, transfer_ms in means.itertuples()
    ]


def _by_size(sums: pd.DataFrame, steps: int, good: References) -> list[SizeLatency]:
    sizes = floats(sums["bytes"])
    sums = sums.assign(
        octave=np.nan_to_num(np.floor(np.log2(np.maximum(sizes, 1))), nan=-1),
        moved=sizes * sums["calls"],
    )
    columns = ["calls", "moved", "total_ns", "transfer_ns"]
    totals = sums.groupby(["op", "octave"], observed=True)[columns].sum().reset_index()
    rows: list[Any] = list(totals[totals["calls"] > 0].itertuples())
    return [
        SizeLatency(
            op=row.op,
            bytes=size,
            calls=row.calls / steps,
            transfer_us=row.transfer_ns / row.calls / NS_PER_US,
            wait_us=(row.total_ns - row.transfer_ns) / row.calls / NS_PER_US,
            good_us=None
            if size is None
            else good.link_latency_us + size / good.link_gb_per_s / NS_PER_US,
        )
        for row in rows
        for size in [None if row.octave < 0 else row.moved / row.calls]
    ]
