"""tok/s at another draft length, acceptance or link latency, alone or together.

`fit_scenarios` makes the model from the parts of the report's own what-ifs, so each change alone is
priced as the report prices it. All else is marked as an extrapolation.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from specprof.analysis.arrays import floats
from specprof.analysis.observe.timed import NS_PER_MS, NS_PER_US
from specprof.analysis.predict.lengths.tokens import acceptance_for, tokens_at
from specprof.analysis.predict.what_if import excess_transfer_ns, fused_work_ns
from specprof.analysis.report import Report
from specprof.model.figure import (
    OPPOSITE,
    Absent,
    Bound,
    Figure,
    Interval,
    Known,
    derived,
    measured,
    predicted,
)
from specprof.model.reasons import Reason, Why

DRAFT_LENGTH, ACCEPTANCE, LINK_LATENCY = KNOBS = ("draft length", "acceptance", "link latency")
ACCEPTANCES = tuple(percent / 100 for percent in range(5, 101, 5))
LATENCIES_US = (2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000)


class Length(NamedTuple):
    """As multiples of today's."""

    tokens: float
    step: float
    step_range: Interval  # which stands for all of the doubt


@dataclass(frozen=True)
class Knob:
    values: tuple[float, ...]
    today: Known
    good: float | None  # at which it gives the report's what-if


@dataclass(frozen=True)
class Prediction:
    gain: Known  # its interval is the forecast's range
    tokens_per_s: Figure
    tokens_per_step: Figure
    step_ms: Figure
    extrapolations: tuple[Reason, ...]


@dataclass(frozen=True)
class Scenarios:
    report: Report
    knobs: dict[str, Knob | Absent]
    lengths: dict[int, Length]
    drafted_step: float  # what a step with a draft costs, as a multiple of the mean step
    link_savings: dict[float, float]  # by latency, as shares of the step

    @property
    def tokens_per_s(self) -> Figure:
        return self.report.budget.tokens_per_s

    def predict(self, settings: dict[str, float]) -> Prediction:
        """`settings` has one of its `values` for each knob that is not as it is today."""
        report, todays_depth = self.report, self.report.measurements.least_depth
        tokens_per_step, step_ms = report.acceptance.tokens_per_step, report.budget.step_ms
        if not settings:
            today = (f for f in (self.tokens_per_s, tokens_per_step) if isinstance(f, Known))
            return Prediction(derived(1.0, *today), self.tokens_per_s, tokens_per_step, step_ms, ())
        tokens, steps, notes = predicted(1.0), [1.0, 1.0, 1.0], []
        depth = int(settings.get(DRAFT_LENGTH, todays_depth))
        if DRAFT_LENGTH in settings:
            length = self.lengths[depth]
            tokens, steps = predicted(length.tokens), [length.step, *length.step_range]
        if ACCEPTANCE in settings:
            price = report.ranked["proposer"]
            growth = tokens_at(settings[ACCEPTANCE], depth) / price.basis["todays_tokens"].value
            tokens = predicted(growth).bounded(price.gain.bound)
            steps = [step * self.drafted_step for step in steps]
        saved = self.link_savings[settings[LINK_LATENCY]] if LINK_LATENCY in settings else 0.0
        # Collectives may or may not grow with the step, so the slower of the two is taken.
        likeliest, low, high = (max(each - saved, each * (1 - saved)) for each in steps)
        step = predicted(likeliest)
        if saved > 0:
            step = step.bounded(OPPOSITE[report.ranked["interconnect"].gain.bound])
        if saved < 0:
            notes.append(Why.SLOWER_LINK())
        if len(settings) > 1:
            notes.append(Why.COMBINED_CHANGES())
        gain = (tokens / step).within((tokens.value / high, tokens.value / low))
        return Prediction(
            gain=gain,
            tokens_per_s=gain * self.tokens_per_s,
            tokens_per_step=tokens.bounded(None) * tokens_per_step,
            step_ms=step * step_ms,
            extrapolations=tuple(notes),
        )


def fit_scenarios(report: Report) -> Scenarios:
    m, drafted_step = report.measurements, 1.0
    if "proposer" in report.ranked and report.budget.steps:
        drafted_step = m.drafted_step_ms[0][0] / m.step_ms
    lengths, (link, savings) = _lengths(report), _link(report)
    knobs = {
        DRAFT_LENGTH: _draft_length(report),
        ACCEPTANCE: _acceptance(report),
        LINK_LATENCY: link,
    }
    return Scenarios(report, knobs, lengths, drafted_step, savings)


def _draft_length(report: Report) -> Knob | Absent:
    lengths, price = report.draft_lengths, report.what_if["draft-length"]
    if isinstance(lengths, Absent):
        return price if isinstance(price, Absent) else lengths
    return Knob(tuple(row.k for row in lengths.rows), measured(lengths.today.k), lengths.best.k)


def _acceptance(report: Report) -> Knob | Absent:
    price, depth = report.what_if["proposer"], report.measurements.least_depth
    if isinstance(price, Absent):
        return price
    tokens, good_tokens = price.basis["todays_tokens"].value, price.basis["good_tokens"].value
    like_good, today = acceptance_for(good_tokens, depth), predicted(acceptance_for(tokens, depth))
    values = tuple(sorted({*ACCEPTANCES, like_good}))
    return Knob(values, today, like_good if good_tokens > tokens else None)


def _lengths(report: Report) -> dict[int, Length]:
    if isinstance(report.draft_lengths, Absent):
        return {}
    lengths, today_ms = {}, report.draft_lengths.today.step_ms.value
    for row in report.draft_lengths.rows:
        step = row.step_ms.value / today_ms
        tokens, (low, high) = row.gain.value * step, row.gain.interval or (1, 1)
        lengths[row.k] = Length(tokens, step, (tokens / high, tokens / low))
    return lengths


def _link(report: Report) -> tuple[Knob | Absent, dict[float, float]]:
    """The knob, and the share of the step that each of its values would save."""
    m, price = report.measurements, report.what_if["interconnect"]
    if isinstance(price, Absent):
        return price, {}
    calls, good = floats(m.timed.collective_sums["calls"]), m.references
    if not calls.sum():
        return Absent(Why.NO_COLLECTIVE()), {}
    latency_ns = floats(excess_transfer_ns(m.timed, replace(good, link_latency_us=0)))
    if report.budget.has_fused_kernels and price.gain.bound is not Bound.AT_MOST:
        latency_ns = latency_ns - floats(fused_work_ns(m.timed))
    today_us = max(float(latency_ns.sum() / calls.sum()) / NS_PER_US, 0.0)
    steps_ns = m.step_ms * NS_PER_MS * report.budget.steps
    savings = {}
    for latency_us in sorted({*LATENCIES_US, good.link_latency_us}):
        above_ns = latency_ns - calls * latency_us * NS_PER_US
        is_faster = latency_us <= max(today_us, good.link_latency_us)
        saved_ns = np.maximum(above_ns, 0) if is_faster else above_ns
        savings[latency_us] = min(float(saved_ns.sum()) / steps_ns, 0.999)
    return Knob(tuple(savings), predicted(today_us), good.link_latency_us), savings
