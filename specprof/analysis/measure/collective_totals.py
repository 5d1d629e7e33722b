"""Each operation's collectives over many steps: one rank's calls, and times averaged over ranks."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from specprof.analysis.observe.timed import NS_PER_MS, transfer_bound
from specprof.model.figure import Absent, Known, measured


@dataclass(frozen=True)
class CollectiveTotal:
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
