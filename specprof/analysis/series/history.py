"""The budget, tok/s and tokens per step over time, in slices of equally many steps."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from specprof.analysis.measure.budget import Budget
from specprof.analysis.measure.step_parts import Floats, floats, parts_of_steps, ratio
from specprof.analysis.observe.timed import NS_PER_MS, Timed
from specprof.analysis.observe.window_counts import PPM, tokens_per_step_of, weights_of

MOST_SLICES = 600
FEWEST_STEPS_A_SLICE = 5


class Series(NamedTuple):
    """A ratio of two sums in each slice, so that joined slices still give the exact mean."""

    above: Floats
    below: Floats

    @staticmethod
    def of(above: Floats, below: Floats, fewest_rows: int = FEWEST_STEPS_A_SLICE) -> Series:
        if not len(above):
            return Series(above, below)
        starts = _starts(len(above), int(np.clip(len(above) // fewest_rows, 1, MOST_SLICES)))
        is_known = np.isfinite(above) & np.isfinite(below)
        return Series(*(np.add.reduceat(np.where(is_known, v, 0), starts) for v in (above, below)))

    @property
    def is_known(self) -> bool:
        return bool(self.below.any())

    def at(self, points: int) -> Floats:
        """NaN where it is absent. With more points than slices, each is repeated."""
        starts = _starts(len(self.above), points)
        return ratio(*(np.add.reduceat(values, starts) for values in self))


NOTHING = Series(np.zeros(0), np.zeros(0))


@dataclass(frozen=True)
class History:
    span_s: float | None = None  # with idle time
    step_ms: Series = NOTHING
    parts_ms: dict[str, Series] = field(default_factory=dict)  # those that the budget has
    tokens_per_s: Series = NOTHING
    tokens_per_step: Series = NOTHING
    accept_length: Series = NOTHING  # from a source of windows, which may tell nothing else


def history_of_steps(steps: pd.DataFrame, timed: Timed, budget: Budget | None) -> History:
    """Counts come from all `steps`, and times from the timed ones, as in the report."""
    request_steps = floats(steps["request_steps"])
    tokens_per_step = Series.of(request_steps + floats(steps["accepted"]), request_steps)
    counts = History(span_s(steps["result_ns"]), tokens_per_step=tokens_per_step)
    return _with_times(counts, timed, budget)


def history_of_windows(windows: pd.DataFrame, timed: Timed, budget: Budget | None) -> History:
    """A slice is a window or more. A total over the whole run has no place in time."""
    if (windows["is_total"] != 1).any():
        windows = windows[windows["is_total"] != 1]
    counted = 1 + windows["accepted"] / windows["drafts"].where(windows["drafts"] > 0)
    weights = floats(weights_of(windows).fillna(windows["drafts"]).fillna(1))

    def pooled(values: pd.Series) -> Series:
        is_known = values.notna().to_numpy()
        return Series.of((floats(values) * weights)[is_known], weights[is_known], fewest_rows=1)

    counts = History(
        span_s(windows["at_ns"]),
        tokens_per_step=pooled(tokens_per_step_of(windows)),
        accept_length=pooled(counted.fillna(windows["accept_length_ppm"] / PPM)),
    )
    return _with_times(counts, timed, budget)


def _with_times(counts: History, timed: Timed, budget: Budget | None) -> History:
    if budget is None or timed.steps.empty:
        return counts
    step_ms, ones = floats(timed.steps["step_ns"]) / NS_PER_MS, np.ones(len(timed.steps))
    parts = parts_of_steps(timed.steps, timed.collective_sums, "collectives" in timed.measured)
    delivered = floats(timed.steps["delivered"]) * budget.busy_replicas
    return replace(
        counts,
        step_ms=Series.of(step_ms, ones),
        parts_ms={
            name: Series.of(parts[name], ones)
            for name, mean_ms in budget.parts_ms.items()
            if mean_ms is not None
        },
        tokens_per_s=Series.of(1000 * delivered, step_ms),
    )


def span_s(times_ns: pd.Series) -> float | None:
    known = times_ns.dropna()
    return float(known.max() - known.min()) / 1e9 if len(known) > 1 else None


def _starts(rows: int, slices: int) -> np.ndarray:
    return np.arange(slices) * rows // slices
