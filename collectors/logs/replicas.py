"""Joining the replicas of one server whose lines come from several processes."""

from __future__ import annotations

from specprof.collectors.logs.load import SILENCE_S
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
    if one.origin != other.origin:
        return False
    ours, theirs = one.replicas, other.replicas
    if not (ours and theirs) or ours & theirs or len({one.positions, other.positions} - {0}) > 1:
        return False
    times_ns = [[w.at_ns for w in run.windows if w.at_ns is not None] for run in (one, other)]
    if not all(times_ns):
        return one.overlaps(other)
    return max(map(min, times_ns)) - min(map(max, times_ns)) < SILENCE_S * 1e9
