"""A recording's model for other settings, made from the parts of the report's own what-ifs."""

from __future__ import annotations

import numpy as np

from specprof.analysis.measure.step_parts import floats
from specprof.analysis.observe.timed import NS_PER_MS, Timed
from specprof.analysis.predict.pricing import Measurements
from specprof.analysis.predict.what_if import (
    GOOD_DRAFTER_POSITIONS,
    best_draft_length,
    fused_work_ns,
    message_sizes_bytes,
)
from specprof.analysis.references import References
from specprof.analysis.report import Report
from specprof.analysis.series.scenario import (
    ACCEPTANCE,
    DRAFT_LENGTH,
    LINK_LATENCY,
    Knob,
    Length,
    Scenarios,
    acceptance_for,
    tokens_at,
)

ACCEPTANCES = tuple(percent / 100 for percent in range(5, 101, 5))
LATENCIES_US = (2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000, 5000, 10_000)
FURTHER_POSITIONS = (1, 2, 3, 4)  # as far as a longer draft is extrapolated
NS_PER_US = 1000


def fit_scenarios(report: Report, timed: Timed, good: References) -> Scenarios:
    budget, acceptance = report.budget, report.acceptance
    lengths = _lengths(report)
    link, savings = _link(report, timed, good)
    length = Knob(why_not=_why_not(report, "draft-length"))
    if report.by_draft_length and lengths:
        best = best_draft_length(report.by_draft_length)
        length = Knob(tuple(lengths), acceptance.draft_depth, best.k)
    link_price, proposer_price = report.what_if["interconnect"], report.what_if["proposer"]
    return Scenarios(
        knobs={DRAFT_LENGTH: length, ACCEPTANCE: _acceptance(report, good), LINK_LATENCY: link},
        tokens_per_s=budget.tokens_per_s if budget else None,
        tokens_per_step=acceptance.tokens_per_step,
        step_ms=budget.step_ms if budget else None,
        depth=acceptance.draft_depth or acceptance.least_depth,
        lengths=lengths,
        drafted_step=_drafted_step(report, timed, good),
        link_savings=savings,
        link_is_upper_bound=link_price is not None and link_price.is_upper_bound,
        link_is_lower_bound=link_price is not None and link_price.is_lower_bound,
        accept_length=acceptance.accept_length,
        acceptance_is_lower_bound=proposer_price is not None and proposer_price.is_lower_bound,
    )


def _why_not(report: Report, cause: str) -> str:
    return report.not_measured.get(f"what_if.{cause}", "it needs single steps: use `attach --pid`")


def _acceptance(report: Report, good: References) -> Knob:
    counts = report.acceptance
    tokens = counts.tokens_per_step or counts.accept_length
    depth = counts.draft_depth or counts.least_depth
    if report.what_if["proposer"] is None or not tokens or not depth:
        return Knob(why_not=_why_not(report, "proposer"))
    good_tokens = tokens_at(good.acceptance, min(depth, GOOD_DRAFTER_POSITIONS))
    like_good = acceptance_for(good_tokens, depth)
    values = tuple(sorted({*ACCEPTANCES, like_good}))
    return Knob(values, acceptance_for(tokens, depth), like_good if good_tokens > tokens else None)


def _drafted_step(report: Report, timed: Timed, good: References) -> float:
    if report.budget is None or timed.steps.empty or report.what_if["proposer"] is None:
        return 1.0
    measurements = Measurements(report.acceptance, timed, report.budget, None, good, [])
    return float(measurements.drafted_step_ms[0][0]) / report.budget.step_ms


def _lengths(report: Report) -> dict[int, Length]:
    rows, cost = report.by_draft_length, report.step_cost
    if not rows or cost is None:
        return {}
    today, lengths = rows[-1], {}
    for row in rows:
        step = row.step_ms / today.step_ms
        slowest, fastest = (step * row.tokens_per_s / end for end in row.tokens_per_s_range)
        tokens = row.tokens_per_s / today.tokens_per_s * step
        lengths[row.k] = Length(tokens, step, (fastest, slowest))
    *_, before_last, last = [1.0, *(report.acceptance.by_position or [0.0])]
    going_on = last / before_last if before_last else 0.0
    for further in FURTHER_POSITIONS:
        growth = (today.k + further) / today.k
        more_tokens = cost.with_draft * last * (tokens_at(going_on, further) - 1)
        times_ms = cost.step_ms(cost.drafted_tokens * growth, cost.with_draft, growth)
        step, low, high = (ms / today.step_ms for ms in times_ms)
        tokens = 1 + more_tokens / today.tokens_per_step
        lengths[today.k + further] = Length(tokens, step, (low, high))
    return lengths


def _link(report: Report, timed: Timed, good: References) -> tuple[Knob, dict[float, float]]:
    """The knob, and the share of the step that each of its values would save."""
    budget, sums, price = report.budget, timed.collective_sums, report.what_if["interconnect"]
    if budget is None or price is None or timed.steps.empty:
        return Knob(why_not=_why_not(report, "interconnect")), {}
    calls = floats(sums["calls"])
    if not calls.sum():
        return Knob(why_not="these steps make no collective"), {}
    moving_ns = calls * floats(message_sizes_bytes(timed).fillna(0)) / good.link_gb_per_s
    latency_ns = floats(sums["transfer_ns"]) - moving_ns
    if budget.has_fused_kernels and not price.is_upper_bound:
        latency_ns -= floats(fused_work_ns(timed))
    today_us = max(float(latency_ns.sum() / calls.sum()) / NS_PER_US, 0.0)
    steps_ns = budget.step_ms * NS_PER_MS * len(timed.steps)
    savings = {}
    for latency_us in sorted({*LATENCIES_US, good.link_latency_us}):
        above_ns = latency_ns - calls * latency_us * NS_PER_US
        is_faster = latency_us <= max(today_us, good.link_latency_us)
        saved_ns = np.maximum(above_ns, 0) if is_faster else above_ns
        savings[latency_us] = min(float(saved_ns.sum()) / steps_ns, 0.999)
    return Knob(tuple(savings), today_us, good.link_latency_us), savings
