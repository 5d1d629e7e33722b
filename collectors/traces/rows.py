"""From the ranks' profiles to the rows of a recording."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from specprof.collectors.traces.matching import add_up, mean_over_ranks
from specprof.collectors.traces.profile import RankProfile
from specprof.model.facts import MOST_KERNEL_NAMES
from specprof.model.tables import Rows, Tables
from specprof.records import ABSENT, TABLES


class KernelNames:
    """The recording's list of names, which rows point into."""

    def __init__(self, known: Sequence[str] = ()) -> None:
        self.names = list(known)
        self._positions = {name: at for at, name in enumerate(known)}

    def positions(self, kinds: pd.Series, names: Sequence[str]) -> pd.Series:
        return kinds.map({kind: self._position(names[kind]) for kind in kinds.unique()})

    def _position(self, name: str) -> int:
        if name not in self._positions and len(self.names) < MOST_KERNEL_NAMES:
            self._positions[name] = len(self.names)
            self.names.append(name)
        return self._positions.get(name, ABSENT)


def of_all_ranks(profiles: Mapping[int, RankProfile], frame: str) -> pd.DataFrame:
    frames: list[pd.DataFrame] = [
        getattr(profile, frame).assign(rank=rank) for rank, profile in profiles.items()
    ]
    return pd.concat(frames, ignore_index=True)


def kernel_tables(
    profiles: Mapping[int, RankProfile],
    calls: pd.DataFrame,
    members: Mapping[int, int],
    names: KernelNames,
) -> Tables:
    """`calls` are those of all ranks, matched. `members` counts the ranks of each step."""

    def named(frame: pd.DataFrame, rank: int) -> pd.DataFrame:
        return frame.assign(rank=rank, name=names.positions(frame["kind"], profiles[rank].names))

    by_class = of_all_ranks(profiles, "class_sums").groupby(["step", "phase", "kernel_class"])
    class_sums = by_class.sum().reset_index()
    totals = of_all_ranks(profiles, "totals").groupby(["step", "rank"]).sum().reset_index()
    frames = {
        # Collectives come first, so that the list of names has room for theirs.
        "traced_calls": (named(calls[calls["rank"] == rank], rank) for rank in profiles),
        "traced_sums": [add_up(calls, members)],
        "kernels": (named(profile.kernels, rank) for rank, profile in profiles.items()),
        "kernel_sums": [mean_over_ranks(class_sums, ["kernels", "total_ns"], members)],
        "kernel_totals": [totals],
    }
    return {
        table: [as_rows(table, frame) for frame in parts if len(frame)]
        for table, parts in frames.items()
    }


def as_rows(table: str, frame: pd.DataFrame) -> Rows:
    """A column that the frame lacks, or a value that it lacks, is absent."""
    rows = np.full((len(frame), len(TABLES[table])), ABSENT, np.int64)
    for at, name in enumerate(TABLES[table]):
        if name in frame:
            rows[:, at] = frame[name].fillna(ABSENT)
    return rows
