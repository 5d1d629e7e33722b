"""The collectives that a profiler saw: which of them form a series, and their sums by step."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
import pandas as pd

from specprof.collectors.engines.registry import traits_of
from specprof.model.collectives import match_calls
from specprof.model.facts import MOST_RANKS, Facts
from specprof.records import ABSENT, Op, Phase

SERIES = ["step", "stage", "op", "group"]  # the calls that all ranks make in one order
SUM_KEY = ["step", "op", "phase", "bytes", "bytes_derived", "is_fused"]


def match(calls: pd.DataFrame, members: Mapping[int, int], facts: Facts) -> pd.DataFrame:
    """Give each rank's calls a `call` number, a `transfer_ns` and the `ranks_missing`.

    `members` is how many ranks were traced in each step.
    Where the ranks' counts differ, `is_unmatched` is set and each call stands alone.
    """
    ranks = largest_group(facts)
    calls = calls.assign(stage=_pipeline_stages(calls))
    # Where no group is stated, a rank of the stage that made no such call lost its events.
    in_stage = calls.groupby(["step", "stage"])["rank"].transform("nunique")
    expected = calls["step"].map(members).where(calls["stage"] == ABSENT, in_stage)
    columns = (
        calls.groupby(SERIES).ngroup(),
        calls["rank"],
        calls["duration_ns"],
        expected.where(calls["group"] == 0).fillna(0),
    )
    found = match_calls(*(np.asarray(column, np.int64) for column in columns))

    # Where nothing says how many ranks there are, at least one may be missing.
    size = calls["group_size"].where(calls["group_size"] > 0, ranks or found.ranks + 1)
    is_whole_stage = (calls["stage"] != ABSENT) & (calls["step"].map(members) == ranks)
    size = size.mask(is_whole_stage & (calls["group_size"] <= 0), in_stage)
    return calls.drop(columns="stage").assign(
        call=pd.factorize(found.partner)[0],
        transfer_ns=found.transfer_ns,
        ranks_missing=np.maximum(size - found.ranks, found.is_unmatched),
        is_unmatched=found.is_unmatched,
    )


def largest_group(facts: Facts) -> int | None:
    """How many ranks a collective may wait for, where its kernel does not state its group.

    Replicas that share their experts meet in collectives, though each numbers its own steps.
    """
    replicas = min(traits_of(facts).parallelism.meeting_replicas, MOST_RANKS)
    return facts.ranks * replicas if facts.ranks else None


def uneven_steps(calls: pd.DataFrame) -> pd.Series:
    """Those in which the ranks made different numbers of some collective."""
    return calls.loc[calls["is_unmatched"] & (calls["op"] != Op.SEND_RECV), "step"]


def _pipeline_stages(calls: pd.DataFrame) -> pd.Series:
    """Stages send to each other and reduce one after another. ABSENT where nothing is sent."""
    stages = pd.Series(ABSENT, index=calls.index)
    sends = calls["op"] == Op.SEND_RECV
    piped = calls["step"].isin(calls.loc[sends, "step"]) & (calls["step"] != ABSENT)
    inner = calls[piped & ~sends & (calls["phase"] == Phase.VERIFY)]
    if inner.empty:
        return stages
    extents = (
        inner.assign(end_ns=inner["start_ns"] + inner["duration_ns"])
        .groupby(["step", "rank"])
        .agg({"start_ns": "min", "end_ns": "max"})
        .sort_values(["step", "start_ns"])
    )
    reached_ns = extents.groupby("step")["end_ns"].cummax().shift(fill_value=0)
    is_first = extents.groupby("step").cumcount() == 0
    found = (is_first | (extents["start_ns"] > reached_ns)).cumsum().rename("found")
    return calls.join(found, on=["step", "rank"])["found"].fillna(ABSENT).astype(np.int64)


def add_up(calls: pd.DataFrame, members: Mapping[int, int]) -> pd.DataFrame:
    """Means over the ranks, for each operation, phase and size of a step."""
    # The ranks of an all-to-all send different sizes, which must not split the call's count.
    shared = calls.groupby("call")[SUM_KEY[2:]].transform("max")
    sums = (
        calls.assign(**{name: shared[name] for name in SUM_KEY[2:]})
        .assign(exposed_transfer_ns=np.minimum(calls["transfer_ns"], calls["exposed_ns"]))
        .groupby(SUM_KEY)
        .agg(
            calls=("call", "size"),
            total_ns=("duration_ns", "sum"),
            transfer_ns=("transfer_ns", "sum"),
            exposed_ns=("exposed_ns", "sum"),
            exposed_transfer_ns=("exposed_transfer_ns", "sum"),
            ranks_missing=("ranks_missing", "max"),
        )
    )
    return mean_over_ranks(sums.reset_index(), list(sums.columns.drop("ranks_missing")), members)


def mean_over_ranks(
    sums: pd.DataFrame, columns: list[str], members: Mapping[int, int]
) -> pd.DataFrame:
    count = sums["step"].map(members)
    return sums.assign(**{name: (sums[name] / count).round() for name in columns})
