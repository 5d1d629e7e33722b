"""The collectives: those of decode steps by rank and by size, and each operation's totals."""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from specprof.analysis.arrays import floats
from specprof.analysis.observe.calls import MOST_CALLS, latest_traced_calls, matched_calls
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_MS, NS_PER_US, has_any, transfer_bound
from specprof.analysis.references import References
from specprof.model.figure import Absent, Bound, Figure, Known, measured, predicted
from specprof.model.reasons import Reason, Why


@dataclass(frozen=True)
class RankTime:
    rank: int
    transfer_ms: Known
    wait_ms: Figure


@dataclass(frozen=True)
class SizeLatency:
    """One operation, for messages within an octave. Times are means for a call."""

    op: str
    bytes: Figure
    calls: Known
    transfer_us: Known
    wait_us: Figure
    good_us: Figure  # on the reference link


@dataclass(frozen=True)
class LinkUse:
    """Means for a step. Traces that have no steps give totals."""

    by_rank: list[RankTime] | Absent
    by_size: list[SizeLatency] = field(default_factory=list)
    steps: int = 0  # behind `by_rank`
    is_total: bool = False
    is_profiled: bool = False
    tracing_may_add_wait: bool = False


def measure_link_use(seen: Observations, good: References) -> LinkUse:
    timed = seen.timed
    sums, origin = timed.collective_sums, timed.collectives_origin
    has_own = "collectives" in timed.measured and not origin
    if has_own and not timed.is_profiled and len(sums):
        return _hooked(seen, good)
    if len(seen.recording.traced_sums):
        return _traced(seen, has_own, good)
    if origin:
        by_size = _by_size(sums, len(timed.steps), seen.lacking("rank_wait"), good, origin)
        return LinkUse(_no_calls(seen), by_size)
    return LinkUse(_no_calls(seen))


def _no_calls(seen: Observations) -> Absent:
    if seen.facts.ranks == 1:
        return Absent(Why.NO_COLLECTIVE())
    if seen.source.has_single_steps and isinstance(seen.whole_sums, Absent):
        return seen.whole_sums
    return Absent(Why.NEEDS_CALLS())


def _hooked(seen: Observations, good: References) -> LinkUse:
    sums, steps = seen.timed.collective_sums, seen.timed.steps["step"]
    calls_a_step = sums["calls"].sum() / len(steps) * (seen.facts.ranks or 1)
    # Once a node is lost, only the steps before that show who waits for whom.
    whole = steps[~steps.isin(sums.loc[sums["ranks_missing"] > 0, "step"])]
    most_steps = max(int(MOST_CALLS / max(calls_a_step, 1)), 1)
    latest = (whole if len(whole) else steps).iloc[-most_steps:]
    calls = matched_calls(seen.recording, range(latest.iloc[0], latest.iloc[-1] + 1))
    calls = calls[calls["step"].isin(latest)]
    # A rank that was not seen hides some of the waiting.
    wait: Figure = Known(1, None, Bound.AT_LEAST if has_any(sums, "ranks_missing") else None)
    if calls["rank"].nunique() == 1:
        wait = Absent(Why.NEEDS_EVERY_RANK())
    by_rank = _by_rank(calls, sums, wait, is_total=False) or _no_calls(seen)
    return LinkUse(by_rank, _by_size(sums, len(steps), wait, good), calls["step"].nunique())


def _traced(seen: Observations, has_own: bool, good: References) -> LinkUse:
    recording, timed = seen.recording, seen.timed
    calls, sums = latest_traced_calls(recording), recording.traced_sums
    traced = recording.traced_steps
    steps = timed.steps["step"] if has_own else traced.loc[traced["kind"] == "decode", "step"]
    is_total = not sums["step"].isin(steps).any()
    if not is_total:
        calls, sums = calls[calls["step"].isin(steps)], sums[sums["step"].isin(steps)]
    may_add_wait = timed.waits_may_be_inflated or not timed.is_profiled
    wait: Figure = Known(1, None, Bound.AT_MOST if may_add_wait else None)
    if calls["rank"].nunique() < 2:
        wait = Absent(Why.NEEDS_EVERY_RANK())
    elif has_any(timed.collective_sums, "ranks_missing"):  # which hide some, as tracing adds some
        wait = Known(1, Why.SOME_RANKS_TRACED())
    return LinkUse(
        _by_rank(calls, sums, wait, is_total) or _no_calls(seen),
        _by_size(sums, 1 if is_total else sums["step"].nunique(), wait, good),
        steps=0 if is_total else calls["step"].nunique(),
        is_total=is_total,
        is_profiled=True,
        tracing_may_add_wait=may_add_wait,
    )


def _by_rank(
    calls: pd.DataFrame, sums: pd.DataFrame, wait: Figure, is_total: bool
) -> list[RankTime]:
    """`wait` is a 1 with the marks that every wait gets."""
    by_rank, bound = calls.groupby("rank"), transfer_bound(sums)
    steps = 1 if is_total else by_rank["step"].nunique()  # replicas have their own
    means = by_rank[["duration_ns", "transfer_ns"]].sum().div(steps, axis=0) / NS_PER_MS
    return [
        RankTime(int(rank), measured(transfer_ms).bounded(bound), wait * (total_ms - transfer_ms))
        for rank, total_ms, transfer_ms in means.itertuples()
    ]


def _by_size(
    sums: pd.DataFrame, steps: int, wait: Figure, good: References, origin: Reason | None = None
) -> list[SizeLatency]:
    """`wait` is as for `_by_rank`. `origin` is that of sums that were not measured at all."""
    sizes, bound = floats(sums["bytes"]), transfer_bound(sums)
    size_origin = Why.MODEL_SHAPE() if origin or has_any(sums, "bytes_derived") else None
    sums = sums.assign(octave=np.floor(np.log2(np.maximum(sizes, 1))), moved=sizes * sums["calls"])
    by_size = sums.fillna({"octave": -1}).groupby(["op", "octave"], observed=True)
    totals = by_size[["calls", "moved", "total_ns", "transfer_ns"]].sum().reset_index()
    latencies = []
    for op, octave, calls, moved, total_ns, transfer_ns in totals.itertuples(index=False):
        if calls <= 0:
            continue
        size = Known(moved / calls, size_origin) if octave >= 0 else Absent(Why.NO_MESSAGE_SIZE())
        latency = SizeLatency(
            op,
            bytes=size,
            calls=Known(calls / steps, origin),
            transfer_us=Known(transfer_ns / calls / NS_PER_US, origin, bound),
            wait_us=wait * ((total_ns - transfer_ns) / calls / NS_PER_US),
            good_us=predicted(good.link_latency_us) + size / good.link_gb_per_s / NS_PER_US,
        )
        latencies.append(latency)
    return latencies


@dataclass(frozen=True)
class CollectiveTotal:
    """One operation over many steps: one rank's calls, and times averaged over the ranks."""

    calls: int
    total_ms: float
    transfer_ms: Known


CollectiveTotals = dict[str, CollectiveTotal] | Absent


def total_collectives(sums: pd.DataFrame | Absent) -> CollectiveTotals:
    if isinstance(sums, Absent):
        return sums
    return {
        str(op): CollectiveTotal(
            int(own["calls"].sum()),
            int(own["total_ns"].sum()) / NS_PER_MS,
            measured(int(own["transfer_ns"].sum()) / NS_PER_MS).bounded(transfer_bound(own)),
        )
        for op, own in sums.groupby("op", observed=True)
    }
