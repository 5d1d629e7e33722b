"""Joining the replicas of one server whose lines come from several processes."""

from __future__ import annotations

import numpy as np

from specprof.collectors.logs.bulk import SILENCE_S
from specprof.collectors.logs.runs import LogRun


def with_replicas_joined(runs: list[LogRun]) -> list[LogRun]:
    """Of one format. A restart or a second server repeats a replica's number, and stays apart."""
    servers: list[LogRun] = []
    for run in sorted(runs, key=lambda run: run.first_place):
        if server := next((each for each in reversed(servers) if _are_one(each, run)), None):
            server.join(run)
        else:
            servers.append(run)
    return servers


def _are_one(one: LogRun, other: LogRun) -> bool:
    ours, theirs = one.replicas, other.replicas
    if one.origin != other.origin or not (ours and theirs) or ours & theirs:
        return False
    if len({one.positions, other.positions} - {0}) > 1:
        return False
    times_s = [run.column("at_ns") / 1e9 for run in (one, other)]
    if any(np.isnan(each).all() for each in times_s):
        return one.overlaps(other)
    return bool(max(map(np.nanmin, times_s)) - min(map(np.nanmax, times_s)) < SILENCE_S)
