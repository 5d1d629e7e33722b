"""Whether speculation left room for fewer requests at once than plain decoding runs."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_MS, batch_cells
from specprof.model.figure import Absent, Figure, Known
from specprof.model.reasons import Why

QUEUED_SHARE = 0.2  # of the time. Requests also wait for a moment while others are prefilled
MORE_ROOM = 1.25  # times as many requests
FEWEST_PLAIN_STEPS = 5  # at one load


@dataclass(frozen=True)
class Capacity:
    """Means over the steps in which requests waited, and over plain ones under the same demand."""

    running: Known
    waiting: Known
    step_ms: Known
    plain_running: Figure
    plain_step_ms: Figure


def queued_steps(steps: pd.DataFrame) -> pd.DataFrame:
    """Those in which requests waited. None, unless that was so for much of the time."""
    queued = steps[(steps["waiting"] > 0).fillna(False)]
    return queued if _is_lasting(queued, steps) else queued[:0]


def _is_lasting(some: pd.DataFrame, steps: pd.DataFrame) -> bool:
    return bool(some["step_ns"].sum() >= QUEUED_SHARE * steps["step_ns"].sum())


def plain_under_same_demand(steps: pd.DataFrame, plain: pd.DataFrame) -> pd.DataFrame:
    """For each queued step, the mean `batch` and `step_ns` of plain ones that had as many to serve.

    The nearest demand that the plain server had stands in, unless it then ran more requests than
    were here to serve. The frame is empty unless it ran clearly more of them at once.
    """
    queued, by_demand = queued_steps(steps), plain.groupby(_demand_cells(plain))
    means = by_demand[["batch", "step_ns"]].mean()[by_demand.size() >= FEWEST_PLAIN_STEPS]
    like = means.reindex(_demand_cells(queued), method="nearest").set_axis(queued.index)
    like = like[like["batch"] <= MORE_ROOM * _demand(queued)]
    own_batch = queued.loc[like.index, "batch"].mean()
    has_more_room = len(like) and like["batch"].mean() >= max(MORE_ROOM * own_batch, own_batch + 1)
    return like if has_more_room and _is_lasting(queued.loc[like.index], steps) else like[:0]


def lost_capacity(seen: Observations, plain: Observations, like: pd.DataFrame) -> Capacity | None:
    """`like` is from `plain_under_same_demand`."""
    if like.empty:
        return None
    running = plain.known("batch", float(like["batch"].mean()))
    step_ms = plain.known("step_ms", float(like["step_ns"].mean()) / NS_PER_MS)
    return Capacity(*_means(seen, seen.timed.steps.loc[like.index]), running, step_ms)


def capacity_without_plain(seen: Observations) -> Capacity:
    """For a server with a queue, where only the plain one's tok/s is known."""
    untold = Absent(Why.GIVEN_AT_UNKNOWN_BATCH())
    return Capacity(*_means(seen, queued_steps(seen.timed.steps)), untold, untold)


def _means(seen: Observations, steps: pd.DataFrame) -> tuple[Known, Known, Known]:
    running, waiting, step_ns = (float(steps[n].mean()) for n in ("batch", "waiting", "step_ns"))
    return (
        seen.known("batch", running),
        seen.known("batch", waiting),
        seen.known("step_ms", step_ns / NS_PER_MS),
    )


def _demand(steps: pd.DataFrame) -> pd.Series:
    """The requests that ran or waited."""
    return steps["batch"].astype(float) + steps["waiting"].astype(float).fillna(0)


def _demand_cells(steps: pd.DataFrame) -> pd.Series:
    return batch_cells(_demand(steps).to_frame("batch"))
