"""The figures of each data-parallel replica."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from specprof.analysis.measure.budget import Budget, measure_budget
from specprof.analysis.observe.observations import Observations
from specprof.model.figure import Figure
from specprof.model.untrusted import MOST_ITEMS


@dataclass(frozen=True)
class ReplicaFigures:
    replica: int
    nodes: list[str]
    steps: int | None  # a source has either these
    windows: int | None  # or these
    tokens_per_step: Figure
    budget: Budget


def replica_of(rank: int, seen: Observations) -> int:
    return rank // seen.facts.ranks if seen.facts.ranks and seen.source.has_probe else 0


def rows_by_replica(seen: Observations) -> dict[int, pd.DataFrame]:
    """Its steps or windows, timed or not, in order. Empty for a single replica.

    Each has `tokens_per_step` with its `weight` in request steps, `running` and `waiting`.
    """
    if seen.facts.replicas < 2:
        return {}
    if seen.source.has_single_steps:
        rows = seen.recording.steps[["replica", "request_steps", "accepted", "batch", "waiting"]]
        rows = rows.astype(float).rename(columns={"request_steps": "weight", "batch": "running"})
        rows["tokens_per_step"] = 1 + rows["accepted"] / rows["weight"].where(rows["weight"] > 0)
    else:
        rows = seen.over_time()
    numbers = sorted(map(int, rows["replica"].dropna().unique()))[:MOST_ITEMS]
    return {number: rows[rows["replica"] == number] for number in numbers}


def measure_replicas(
    seen: Observations, rows: dict[int, pd.DataFrame], whole: Budget
) -> list[ReplicaFigures]:
    figures = []
    for replica, own in rows.items():
        timed = seen.timed.only((seen.timed.steps["replica"] == replica).fillna(False))
        budget = measure_budget(replace(seen, timed=timed), whole.has_unknown_collectives)
        nodes = [
            node.name
            for node in seen.facts.nodes
            if any(replica_of(rank, seen) == replica for rank in node.ranks)
        ]
        steps, windows = (len(own), None) if seen.source.has_single_steps else (None, len(own))
        tokens = seen.figure("tokens_per_step", _tokens_per_step(own))
        figures.append(ReplicaFigures(replica, nodes, steps, windows, tokens, budget))
    return figures


def _tokens_per_step(rows: pd.DataFrame) -> float | None:
    rows = rows[rows["tokens_per_step"].notna() & (rows["weight"] > 0)]
    return None if rows.empty else float(np.average(rows["tokens_per_step"], 0, rows["weight"]))
