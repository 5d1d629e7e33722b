"""Whether one replica clearly does far worse than the best."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, auto

import numpy as np
import pandas as pd

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import NS_PER_MS, load_cells
from specprof.model.figure import Known

FAR_FEWER = 0.75  # of the best replica's tokens a step, or of its first position
FAR_LONGER = 1.4  # more than the batches within one load cell can explain
FAR_LESS_LOAD = 0.5
QUEUED_SHARE, UNQUEUED_SHARE = 0.5, 0.1  # of a replica's steps or windows
FEWEST_STEPS = 100  # of each of the two replicas
FEWEST_BLOCKS, MOST_BLOCKS = 3, 8
CLEAR_Z = 4  # high, because the worst and the best are picked from many


class Shortfall(Enum):
    FIRST_POSITION = auto()  # the share of drafts whose first token is accepted
    TOKENS_PER_STEP = auto()
    STEP_MS = auto()  # at like load
    RUNNING = auto()  # requests, while the other replica has a queue


@dataclass(frozen=True)
class Uneven:
    shortfall: Shortfall  # which figure the two are
    replica: int
    figure: Known
    best_replica: int
    best_figure: Known


@dataclass(frozen=True)
class _Mean:
    value: float
    weight: float
    blocks: Floats  # the means of consecutive rows, since neighbours are alike


def find_uneven(seen: Observations, rows: Mapping[int, pd.DataFrame]) -> Uneven | None:
    """`rows` are those of `rows_by_replica`."""
    if len(rows) < 2:
        return None
    return _fewer_tokens(seen, rows) or _longer_steps(seen) or _less_load(seen, rows)


def _fewer_tokens(seen: Observations, rows: Mapping[int, pd.DataFrame]) -> Uneven | None:
    means = {
        replica: mean
        for replica, own in rows.items()
        if (mean := _mean(own["tokens_per_step"], own["weight"])) and mean.weight >= FEWEST_STEPS
    }
    ordered = sorted(means, key=lambda replica: means[replica].value)
    for replica in ordered[:-1]:
        own, best = means[replica], means[ordered[-1]]
        if own.value <= FAR_FEWER * best.value and _is_clearly_below(own, best):
            pair, shares = (replica, ordered[-1]), seen.counts.first_position_by_replica
            share, best_share = (shares.get(each, math.nan) for each in pair)
            if share < FAR_FEWER * best_share:
                return _uneven(seen, Shortfall.FIRST_POSITION, pair, share, best_share)
            return _uneven(seen, Shortfall.TOKENS_PER_STEP, pair, own.value, best.value)
    return None


def _longer_steps(seen: Observations) -> Uneven | None:
    timed = seen.timed.steps
    steps = pd.DataFrame(
        {
            "replica": floats(timed["replica"]),
            "cell": load_cells(timed).groupby(["batch", "context"], dropna=False).ngroup(),
            "ms": floats(timed["step_ns"]) / NS_PER_MS,
            "row": timed["window" if "window" in timed else "step"],  # mean steps repeat a window
        }
    )
    by_cell = steps.groupby(["replica", "cell"])["ms"].mean()
    steps["over_fastest"] = steps["ms"] / steps["cell"].map(by_cell.groupby("cell").min())
    ordered = steps.groupby("replica")["over_fastest"].mean().sort_values().index.tolist()
    if len(ordered) < 2:
        return None
    slow = steps[steps["replica"] == ordered[-1]]
    for replica in ordered[:-1]:
        fast = steps[steps["replica"] == replica]
        like_ms = by_cell.loc[replica].filter(slow["cell"].unique())
        pair = [each[each["cell"].isin(like_ms.index)] for each in (slow, fast)]
        if min(map(len, pair)) < FEWEST_STEPS:
            continue
        own, best = (_ratio_to(like_ms, each) for each in pair)
        if own and best and own.value >= FAR_LONGER and _is_clearly_below(best, own):
            ms, replicas = float(pair[0]["ms"].mean()), (int(ordered[-1]), int(replica))
            return _uneven(seen, Shortfall.STEP_MS, replicas, ms, ms / own.value)
    return None


def _ratio_to(like_ms: pd.Series, steps: pd.DataFrame) -> _Mean | None:
    rows = steps.assign(like_ms=steps["cell"].map(like_ms)).groupby("row").sum()
    return _mean(rows["ms"] / rows["like_ms"], rows["like_ms"])


def _less_load(seen: Observations, rows: Mapping[int, pd.DataFrame]) -> Uneven | None:
    queued, free = {}, {}
    for replica, own in rows.items():
        # A window's weight grows with its load, and an idle one has none.
        mean = _mean(own["running"], pd.Series(1.0, own.index))
        share = (own["waiting"].dropna() > 0).mean()
        if mean and share >= QUEUED_SHARE and own["weight"].sum() >= FEWEST_STEPS:
            queued[replica] = mean
        elif mean and share <= UNQUEUED_SHARE:
            free[replica] = mean
    if not (queued and free):
        return None
    pair = min(free, key=lambda r: free[r].value), max(queued, key=lambda r: queued[r].value)
    light, busy = free[pair[0]], queued[pair[1]]
    if light.value <= FAR_LESS_LOAD * busy.value and _is_clearly_below(light, busy):
        return _uneven(seen, Shortfall.RUNNING, pair, light.value, busy.value)
    return None


def _uneven(
    seen: Observations, shortfall: Shortfall, pair: tuple[int, int], own: float, best: float
) -> Uneven:
    name = {
        Shortfall.FIRST_POSITION: "accepted_by_position",
        Shortfall.TOKENS_PER_STEP: "tokens_per_step",
        Shortfall.STEP_MS: "step_ms",
        Shortfall.RUNNING: "running",
    }[shortfall]
    return Uneven(shortfall, pair[0], seen.known(name, own), pair[1], seen.known(name, best))


def _mean(values: pd.Series, weights: pd.Series) -> _Mean | None:
    """None where the rows are too few to show their noise."""
    is_known = values.notna() & (weights > 0)
    each, weight = floats(values[is_known]), floats(weights[is_known])
    if (count := min(len(each), MOST_BLOCKS)) < FEWEST_BLOCKS:
        return None
    block = np.arange(len(each)) * count // len(each)
    blocks = np.bincount(block, each * weight) / np.bincount(block, weight)
    return _Mean(float(np.average(each, weights=weight)), float(weight.sum()), np.asarray(blocks))


def _is_clearly_below(low: _Mean, high: _Mean) -> bool:
    """A t-test, because a log may have too few windows for resampling."""
    error = math.sqrt(sum(each.blocks.var(ddof=1) / len(each.blocks) for each in (low, high)))
    free = 2 * min(len(low.blocks), len(high.blocks)) - 2
    clear_t = math.sqrt(free * math.expm1(CLEAR_Z**2 / (free - 0.5)))  # Wallace's approximation
    return bool(high.blocks.mean() - low.blocks.mean() > clear_t * error)
