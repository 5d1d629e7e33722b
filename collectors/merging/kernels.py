"""The nodes' bursts or windows. Only a step that all of them traced tells transfer from waiting."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from specprof.collectors.merging.replica_parts import Replica, ReplicaPart
from specprof.collectors.traces.matching import (
    add_up,
    largest_group,
    match,
    mean_over_ranks,
    uneven_steps,
)
from specprof.collectors.traces.rows import KernelNames, as_rows
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.records import ABSENT, TRACE_TABLES

SAME_CALLS = ["part", "step", "op", "phase"]

Frames = dict[str, pd.DataFrame]


class MergedKernels(NamedTuple):
    tables: Tables
    kernel_names: list[str]
    steps: int
    is_apart: bool  # each step is one node's alone


def merge_kernels(replicas: Sequence[Replica], facts: Facts) -> MergedKernels:
    parts = [part for replica in replicas for part in replica if part.own_ranks]
    if not parts:
        return MergedKernels({}, [], 0, False)
    names = KernelNames()
    frames = {table: _frame_of_all(parts, table, names) for table in TRACE_TABLES}
    rank_counts = {r[0].replica: sum(len(part.own_ranks) for part in r) for r in replicas}
    traced = pd.concat([frames["traced_sums"], frames["kernel_totals"]])
    traced = traced.drop_duplicates(["step", "part"])
    members = traced.groupby("step")["members"].sum()
    is_whole = members == traced.groupby("step")["replica"].first().map(rank_counts)
    is_whole &= members.index >= _first_step_with_every_call(frames, parts)
    joint = _joint(frames, members[is_whole], facts) if is_whole.any() else None
    if joint is None:
        owners = traced.groupby("step")["part"].min()
        frames = {n: f[f["part"] == f["step"].map(owners)] for n, f in frames.items()}
    tables = {
        name: [as_rows(name, frame.sort_values("step", kind="stable"))]
        for name, frame in (joint or frames).items()
        if len(frame)
    }
    steps = {step for rows in tables.values() for step in np.unique(rows[0][:, 0]).tolist()}
    return MergedKernels(tables, names.names, len(steps), bool(tables) and joint is None)


def _first_step_with_every_call(frames: Frames, parts: Sequence[ReplicaPart]) -> int:
    """Continuous kernels keep only their latest single calls, and matching needs those."""
    calls, sums = (frames[n].groupby("part")["step"].min() for n in ("traced_calls", "traced_sums"))
    thinned = [
        int(calls[at]) + 1
        for at, part in enumerate(parts)
        if part.recording.facts.has_continuous_kernels and at in calls and calls[at] > sums[at]
    ]
    return max(thinned, default=0)


def _frame_of_all(parts: Sequence[ReplicaPart], table: str, names: KernelNames) -> pd.DataFrame:
    frames = []
    for at, part in enumerate(parts):
        frame = pd.DataFrame(part.renumbered(part.recording.table(table)))
        if "name" in frame:
            known = part.recording.facts.kernels
            is_named = frame["name"].between(0, len(known) - 1)
            positions = names.positions(frame.loc[is_named, "name"], known)
            frame["name"] = positions.reindex(frame.index, fill_value=ABSENT).astype(np.int64)
        frames.append(frame.assign(part=at, members=len(part.own_ranks), replica=part.replica))
    return pd.concat(frames, ignore_index=True)


def _joint(frames: Frames, members: pd.Series, facts: Facts) -> Frames | None:
    """Of the steps in `members`, matched again over all ranks. None if none can be."""
    sums = frames["traced_sums"]
    # A recording does not say who is in a smaller group, so only those of all ranks can be matched.
    group_sizes = sums["ranks_missing"] + sums["members"]
    in_subgroups = ~group_sizes.isin([facts.ranks or 0, largest_group(facts) or 0])
    steps = members.index.difference(sums.loc[in_subgroups, "step"].unique().tolist())
    counts = dict(zip(members.index.tolist(), members.tolist(), strict=True))
    calls = frames["traced_calls"][frames["traced_calls"]["step"].isin(steps)]
    if calls.empty:
        return None
    totals = sums.groupby(SAME_CALLS).agg(
        {"total_ns": "sum", "exposed_ns": "sum", "is_fused": "max"}
    )
    calls = calls.join(totals, on=SAME_CALLS).fillna(0)
    exposed = (calls["exposed_ns"] / calls["total_ns"].clip(lower=1)).clip(0, 1)
    calls = calls.assign(group=0, group_size=0, exposed_ns=(calls["duration_ns"] * exposed).round())
    calls = match(calls, counts, facts)
    steps = steps.difference(uneven_steps(calls).unique().tolist())
    if steps.empty:
        return None
    kept = {n: f[f["step"].isin(steps)] for n, f in (frames | {"traced_calls": calls}).items()}
    classes, means = kept["kernel_sums"], ["kernels", "total_ns"]
    classes = classes.assign(**{name: classes[name] * classes["members"] for name in means})
    classes = classes.groupby(["step", "phase", "kernel_class"])[means].sum().reset_index()
    return kept | {
        "traced_sums": add_up(kept["traced_calls"], counts),
        "kernel_sums": mean_over_ranks(classes, means, counts),
    }
