"""What else follows from a table of the link: at single loads, and for plain decoding."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from specprof.analysis.measure.against_plain.baseline import DRAFT_FREE, Baseline
from specprof.analysis.measure.budget import sample_budget
from specprof.analysis.observe.estimates import MOST_OF_A_PHASE, Estimator
from specprof.analysis.observe.timed import TimedSteps, batch_cells
from specprof.analysis.predict.pricing import Measurements, WhatIf
from specprof.analysis.predict.what_if import excess_transfer_ns
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.model.figure import Absent, Figure, Known, predicted
from specprof.model.reasons import Reason, Why
from specprof.model.shape import ModelShape

LEAST_TIME_SHARE = 0.05  # for a load to be named


class SlowedLoad(NamedTuple):
    batch: Known
    transfer_share: Known  # of its steps


@dataclass(frozen=True)
class LinkEstimate:
    shape: ModelShape | None
    slowed_load: SlowedLoad | None  # where a good link would gain most, if that is worthwhile
    # Plain decoding makes as many all-reduces in a step, so a better link speeds it up too.
    plain_all_reduce_ms: Figure
    speedup_on_good_link: Figure


def estimate_link(
    m: Measurements, estimator: Estimator, price: WhatIf | Absent
) -> LinkEstimate | Reason:
    """For steps whose transfer is the estimator's. Or why the baseline shows that to be wrong.

    `price` is that of the interconnect.
    """
    steps, load = m.timed.steps, _slowed_load(m)
    sums = estimator.sums_of(steps.assign(tokens=steps["batch"]))
    if isinstance(sums, Reason):
        return LinkEstimate(estimator.shape, load, Absent(sums), Absent(sums))
    plain = replace(m.timed, collective_sums=sums)
    plain_ms = Known(float(plain.mean_ms(sums, sums["transfer_ns"])[0]), estimator.origin)
    baseline = m.baseline if m.acceptance.speculating else Absent(Why.SPECULATION_IS_OFF())
    if isinstance(baseline, Absent):
        return LinkEstimate(estimator.shape, load, plain_ms, baseline)
    if plain_ms.value > MOST_OF_A_PHASE * (baseline.step_ms.value or math.inf):
        too_slow = Why.LINK_TOO_SLOW_FOR_PLAIN(estimator.origin)
        is_rough = baseline.origin == DRAFT_FREE
        return (
            LinkEstimate(estimator.shape, load, plain_ms, Absent(too_slow))
            if is_rough
            else too_slow
        )
    speedup = _speedup_on_good_link(baseline, price, _saved_ms(plain, m))
    return LinkEstimate(estimator.shape, load, plain_ms, speedup)


def _speedup_on_good_link(
    baseline: Baseline, price: WhatIf | Absent, plain_saved_ms: float
) -> Figure:
    if isinstance(step_ms := baseline.step_ms, Absent):
        return step_ms
    if isinstance(price, Absent):
        return price
    plain_gain = step_ms.value / (step_ms.value - plain_saved_ms)
    return predicted(baseline.speedup.value * price.gain.value / plain_gain)


def _slowed_load(m: Measurements) -> SlowedLoad | None:
    """A cliff in the table may slow one load much, and the mean step little."""
    cells, all_ns = batch_cells(m.timed.steps), m.timed.steps["step_ns"].sum()
    found, best_gain = None, WORTHWHILE_GAIN
    for cell in cells.unique():
        timed = m.timed.only(cells == cell)
        if timed.steps["step_ns"].sum() < LEAST_TIME_SHARE * all_ns:
            continue
        budget = sample_budget(timed)
        step_ms, transfer_ms = float(budget.step_ms[0]), float(budget.parts_ms["transfer"][0])
        if (gain := step_ms / max(step_ms - _saved_ms(timed, m), step_ms / 1000)) >= best_gain:
            batch = m.seen.known("batch", float(timed.steps["batch"].mean()))
            share = Known(transfer_ms / step_ms, timed.collectives_origin)
            found, best_gain = SlowedLoad(batch, share), gain
    return found


def _saved_ms(timed: TimedSteps, m: Measurements) -> float:
    """In a step, on a good link."""
    slow_ns = np.maximum(excess_transfer_ns(timed, m.references), 0)
    return float(timed.mean_ms(timed.collective_sums, slow_ns)[0])
