"""The budget, tok/s and tokens per step over time, in slices of equally many steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from specprof.analysis.arrays import Floats, floats, ratio
from specprof.analysis.measure.budget import exclusive_parts_ns
from specprof.analysis.observe.timed import NS_PER_MS
from specprof.analysis.report import Report
from specprof.model.figure import Column, Figure, Known

MOST_SLICES = 600
FEWEST_STEPS_A_SLICE = 5


@dataclass(frozen=True)
class Slices:
    """A ratio of two sums in each slice, so that joined slices still give the exact mean."""

    above: Floats
    below: Floats
    whole: Figure  # the report's figure, whose marks these have

    @staticmethod
    def of(whole: Figure, above: Floats, below: Floats, fewest_rows: int) -> Slices:
        is_known = np.isfinite(above) & np.isfinite(below)
        above, below = above[is_known], below[is_known]
        if len(above):
            starts = _starts(len(above), int(np.clip(len(above) // fewest_rows, 1, MOST_SLICES)))
            above, below = np.add.reduceat(above, starts), np.add.reduceat(below, starts)
        return Slices(above, below, whole)

    @property
    def is_known(self) -> bool:
        return bool(self.below.any())

    def at(self, points: int) -> Column:
        """With more points than slices, each is repeated."""
        starts = _starts(len(self.above), points)
        values = ratio(np.add.reduceat(self.above, starts), np.add.reduceat(self.below, starts))
        return Column(values, self.whole.estimated_from, self.whole.bound)


@dataclass(frozen=True)
class History:
    span_s: float | None  # with idle time
    step_ms: Slices
    parts_ms: dict[str, Slices]  # those that the budget has
    tokens_per_s: Slices
    tokens_per_step: Slices
    accept_length: Slices  # from a source of windows, which may tell nothing else


def history_of(report: Report) -> History:
    """Counts come from all steps or windows, and times from the timed ones, as in the report."""
    rows, timed, budget = report.seen.over_time(), report.seen.timed, report.budget
    weights, times_ns = floats(rows["weight"]), rows["at_ns"].dropna()
    step_ms = floats(timed.steps["step_ns"]) / NS_PER_MS
    # Unless collectives are measured, the phases contain them.
    sums = timed.collective_sums if "collectives" in timed.measured else timed.collective_sums[:0]
    parts_ns = exclusive_parts_ns(timed.steps, sums)

    def pooled(whole: Figure, column: str) -> Slices:
        fewest_rows = FEWEST_STEPS_A_SLICE if report.source.has_single_steps else 1
        return Slices.of(whole, floats(rows[column]) * weights, weights, fewest_rows)

    def of_steps(whole: Figure, above: Floats, below: Floats) -> Slices:
        return Slices.of(whole, np.maximum(above, 0), below, FEWEST_STEPS_A_SLICE)

    ones, delivered = np.ones(len(step_ms)), floats(timed.steps["delivered"]) * budget.busy_replicas
    return History(
        span_s=float(times_ns.max() - times_ns.min()) / 1e9 if len(times_ns) > 1 else None,
        step_ms=of_steps(budget.step_ms, step_ms, ones),
        parts_ms={
            name: of_steps(whole, parts_ns[name] / NS_PER_MS, ones)
            for name, whole in budget.parts_ms.items()
            if isinstance(whole, Known)
        },
        tokens_per_s=of_steps(budget.tokens_per_s, 1000 * delivered, step_ms),
        tokens_per_step=pooled(report.acceptance.tokens_per_step, "tokens_per_step"),
        accept_length=pooled(report.acceptance.accept_length, "accept_length"),
    )


def timed_tokens_per_step(report: Report) -> Slices:
    """Over the timed steps alone, in which a warm-up is found."""
    steps = report.seen.timed.steps
    requests = floats(steps["request_steps"])
    tokens = requests + floats(steps["accepted"])
    return Slices.of(report.acceptance.tokens_per_step, tokens, requests, FEWEST_STEPS_A_SLICE)


def _starts(rows: int, slices: int) -> np.ndarray:
    return np.arange(slices) * rows // slices
