"""The change in tok/s over all steps, split into shares that add up to it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from specprof.analysis.comparison.factors import Factors, Means, logarithmic_mean
from specprof.analysis.comparison.like_load import RUN_TO_RUN, LikeLoad, direction
from specprof.analysis.measure.against_plain.speedup import LEAST_COVER
from specprof.analysis.observe.timed import TimedSteps, batch_cells
from specprof.analysis.report import Report
from specprof.analysis.resampling import Groups, Sampled
from specprof.errors import SpecprofError
from specprof.model.figure import Absent, Figure, Known, derived
from specprof.model.reasons import Why


@dataclass(frozen=True)
class Change:
    a: Known
    b: Known
    effect: Known  # on the whole: tok/s, or the step's ms where tokens are not counted
    is_beyond_noise: bool  # at like load too


class _Quantity(NamedTuple):
    draws: Sampled
    figure: Known


@dataclass(frozen=True)
class _Run:
    groups: Groups
    step_ms: _Quantity
    parts_ms: dict[str, _Quantity]
    tokens_per_s: _Quantity | None
    counts: dict[str, _Quantity]  # whose product is the tokens of a step


def split_change(
    first: Report, second: Report, factors: Factors, like_load: LikeLoad | Absent
) -> tuple[Change | Absent, Change, dict[str, Change]]:
    """Of tok/s, of the step's time, and of each part."""
    a, b = _run(first, factors), _run(second, factors)
    ratios = {}
    if isinstance(like_load, LikeLoad):
        ratios = like_load.parts | {"tokens_per_s": like_load.ratio, "step_ms": like_load.of_steps}
    faster = {name: direction(ratio) for name, ratio in ratios.items()}
    change = partial(_change, min(a.groups, b.groups, key=lambda groups: groups.count))
    step_ms = change(a.step_ms, b.step_ms, a.step_ms, -faster.get("step_ms", 0))
    if not (a.tokens_per_s and b.tokens_per_s):
        parts = {
            name: change(before, b.parts_ms[name], a.step_ms, -faster.get(name, 0))
            for name, before in a.parts_ms.items()
        }
        return Absent(Why.EITHER_LACKS_TOKENS()), step_ms, parts

    whole, then = a.tokens_per_s, b.tokens_per_s
    weight = logarithmic_mean(whole.draws, then.draws)
    slopes = {n: weight / logarithmic_mean(q.draws, b.counts[n].draws) for n, q in a.counts.items()}
    slopes |= dict.fromkeys(
        a.parts_ms, -weight / logarithmic_mean(a.step_ms.draws, b.step_ms.draws)
    )
    of_a, of_b, parts = a.counts | a.parts_ms, b.counts | b.parts_ms, {}
    for name, draws in slopes.items():
        slope = _quantity(draws, whole.figure, then.figure)
        parts[name] = change(of_a[name], of_b[name], whole, faster.get(name, 0), slope)
    return change(whole, then, whole, faster.get("tokens_per_s", 0)), step_ms, parts


def of_counts(a: Report, b: Report) -> dict[str, Change]:
    """For where a side has no step time."""
    for name, before, after in (
        ("acceptance", a.acceptance.tokens_per_step, b.acceptance.tokens_per_step),
        ("accept_length", a.acceptance.accept_length, b.acceptance.accept_length),
    ):
        if isinstance(before, Known) and isinstance(after, Known):
            return {name: Change(before, after, after - before, is_beyond_noise=False)}
    raise SpecprofError(
        "A and B have no figure in common: neither step time, tokens per step nor accept length. "
        "`specprof report` says what each lacks."
    )


def _quantity(draws: Sampled, *inputs: Figure) -> _Quantity:
    known = (each for each in inputs if isinstance(each, Known))
    return _Quantity(draws, derived(float(draws[0]), *known))


def _run(report: Report, factors: Factors) -> _Run:
    means, groups = _within_loads(report.seen.timed, factors)
    budget, tokens_per_s, counts = report.budget, None, {}
    if factors.has_tokens:
        acceptance = means["delivered"] / means["request_steps"]
        batch = means["request_steps"] * budget.busy_replicas
        counts["acceptance"] = _quantity(acceptance, report.acceptance.tokens_per_step)
        counts["batch"] = _quantity(batch, budget.batch)
        rate = 1000 * acceptance * batch / means["step_ms"]
        rate[0] = budget.tokens_per_s.value  # to the last digit
        tokens_per_s = _quantity(rate, budget.tokens_per_s)
    parts_ms = {n: _quantity(means[n], *factors.marks_of(n, report)) for n in factors.step_parts}
    return _Run(groups, _quantity(means["step_ms"], budget.step_ms), parts_ms, tokens_per_s, counts)


def _within_loads(timed: TimedSteps, factors: Factors) -> tuple[Means, Groups]:
    """Each load is resampled on its own, so that every draw has the run's own mix of loads."""
    cells = batch_cells(timed.steps).fillna(-1)
    loads = [timed.only(cells == cell) for cell in cells.unique()]
    shares = np.array([len(load.steps) / len(timed.steps) for load in loads])
    of_loads, means = [factors.means(load) for load in loads], {}
    for name, whole in factors.means(timed).items():
        draws = shares @ np.array([each[name] for each in of_loads])
        means[name] = whole[0] + (draws - draws[0])
    counts = np.array([load.blocks.count for load in loads])
    shows_spread = shares[counts > 1].sum() >= LEAST_COVER  # which a load of one window cannot
    are_few = loads[int(counts.argmax())].are_few
    return means, Groups(int(counts.max()) if shows_spread else 1, are_few=are_few)


def _change(
    groups: Groups,
    a: _Quantity,
    b: _Quantity,
    whole: _Quantity,
    sign_at_like_load: int,
    slope: _Quantity | None = None,
) -> Change:
    """`slope` is the effect on the whole of one unit more."""
    draws, effect = b.draws - a.draws, b.figure - a.figure
    if slope is not None:
        draws, effect = draws * slope.draws, effect * slope.figure
    size = (abs(a.figure.value) + abs(b.figure.value)) * (slope.figure.value if slope else 1)
    ends = groups.interval(draws, least=-np.inf, size=size)
    is_clear = ends is not None and all(end * sign_at_like_load > 0 for end in ends)
    is_beyond_noise = is_clear and abs(effect.value) > RUN_TO_RUN * whole.figure.value
    return Change(a.figure, b.figure, effect.within(ends), is_beyond_noise)
