"""What changed between two recordings, split into shares that add up to the change in tok/s."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from specprof.analysis.baseline import setting_differences
from specprof.analysis.budget import BUDGET_PARTS, Budget, measure_budget, sample_budget
from specprof.analysis.estimates import timed_with_collectives
from specprof.analysis.resampling import Blocks, Interval, Sampled
from specprof.analysis.timed import PHASES, Timed
from specprof.analysis.verdict import FEWEST_STEPS
from specprof.errors import SpecprofError
from specprof.recording.reader import Recording

OTHER_LOAD = 1.25  # a ratio of batches or contexts from which step times are not alike
RUN_TO_RUN = 0.03  # of the whole: two runs of one server differ by this much, beyond any interval


@dataclass(frozen=True)
class Change:
    a: float
    b: float
    effect: float  # on the whole: tok/s, or the step's ms where tokens are not counted
    interval: Interval | None  # of the effect
    is_beyond_noise: bool
    is_estimate: bool = False


@dataclass(frozen=True)
class Comparison:
    tokens_per_s: Change | None
    step_ms: Change  # whose effect is in ms
    parts: dict[str, Change]  # "acceptance", "batch", and the parts of the step
    differences: list[str]
    notices: list[str]


@dataclass(frozen=True)
class _Side:
    timed: Timed
    budget: Budget
    step_ms: Sampled
    phase_ms: dict[str, Sampled]
    parts_ms: dict[str, Sampled]
    factors: dict[str, Sampled]  # whose product is the tokens of a step


def compare(a: Recording, b: Recording) -> Comparison:
    # Both get the same draws. Where the same requests came in the same order, their spread cancels.
    first, second = sides = _side(a, "A"), _side(b, "B")
    change = partial(_judged, min((side.timed.blocks for side in sides), key=lambda b: b.count))
    parts_ms, notices = _like_parts(first, second)
    estimated = {*first.budget.estimated_parts, *second.budget.estimated_parts}
    step_ms = change(first.step_ms, second.step_ms, second.step_ms - first.step_ms, first.step_ms)
    tokens_per_s, parts, whole = None, {}, first.step_ms
    effect_of_a_ms: Sampled | float = 1.0
    if first.factors and second.factors:
        whole, then = (
            1000 * s.factors["acceptance"] * s.factors["batch"] / s.step_ms for s in sides
        )
        tokens_per_s = change(whole, then, then - whole, whole)
        # With logarithmic means as weights, no share is left over and no order is favoured.
        weight = _logarithmic_mean(whole, then)
        for name, before in first.factors.items():
            after = second.factors[name]
            parts[name] = change(before, after, weight * np.log(after / before), whole)
        effect_of_a_ms = -weight / _logarithmic_mean(first.step_ms, second.step_ms)
    else:
        notices.append("Tokens are not counted in both, so only the step time is compared.")
    for name, (before, after) in parts_ms.items():
        effect = effect_of_a_ms * (after - before)
        parts[name] = change(before, after, effect, whole, name in estimated)
    notices += _unlike_loads(first, second)
    return Comparison(tokens_per_s, step_ms, parts, _differences(a, b), notices)


def _side(recording: Recording, name: str) -> _Side:
    timed = timed_with_collectives(recording)
    budget, steps = measure_budget(timed), timed.steps
    if budget is None or budget.steps < FEWEST_STEPS:
        raise SpecprofError(
            f"{name} has {len(steps)} timed decode steps, and a comparison takes {FEWEST_STEPS}. "
            "Record it for longer while the server has traffic."
        )
    sampled, factors = sample_budget(timed), {}
    if budget.tokens_per_s and steps["request_steps"].sum():
        tokens, batch = (
            timed.blocks.mean(steps["step"], steps[n]) for n in ("delivered", "request_steps")
        )
        factors = {"acceptance": tokens / batch, "batch": batch * budget.busy_replicas}
    return _Side(timed, budget, sampled.step_ms, sampled.phase_ms, sampled.parts_ms, factors)


def _like_parts(a: _Side, b: _Side) -> tuple[dict[str, tuple[Sampled, Sampled]], list[str]]:
    """The finest split of the step that both have."""
    if all(len(side.parts_ms) == len(BUDGET_PARTS) for side in (a, b)):
        bound = any(
            s.budget.transfer_is_upper_bound or s.budget.rank_wait_is_upper_bound for s in (a, b)
        )
        notices = ["Transfer or rank wait is only an upper bound in A or B."] * bound
        return {name: (a.parts_ms[name], b.parts_ms[name]) for name in BUDGET_PARTS}, notices
    names = [name for name in (*PHASES, "host") if name in a.phase_ms and name in b.phase_ms]
    parts = {name: (a.phase_ms[name], b.phase_ms[name]) for name in names}
    if "host" not in parts:
        before, after = (s.step_ms - sum(s.phase_ms[name] for name in names) for s in (a, b))
        parts["rest_of_step"] = (before, after)
    return parts, ["Not every part is measured in both, so the phases contain their collectives."]


def _judged(
    blocks: Blocks,
    a: Sampled,
    b: Sampled,
    effect: Sampled,
    whole: Sampled,
    is_estimate: bool = False,
) -> Change:
    ends = blocks.interval(effect, least=-np.inf)
    is_clear = ends is not None and (ends[0] > 0 or ends[1] < 0)
    is_beyond_noise = is_clear and bool(abs(effect[0]) > RUN_TO_RUN * whole[0])
    return Change(float(a[0]), float(b[0]), float(effect[0]), ends, is_beyond_noise, is_estimate)


def _logarithmic_mean(a: Sampled, b: Sampled) -> Sampled:
    logarithm = np.log(b / a)
    return np.asarray(np.divide(b - a, logarithm, out=a.copy(), where=abs(logarithm) > 1e-9))


def _unlike_loads(a: _Side, b: _Side) -> list[str]:
    loads = {
        "batch": [side.budget.batch for side in (a, b)],
        "context": [
            (side.timed.steps["context_tokens"].astype(float) / side.timed.steps["batch"]).mean()
            for side in (a, b)
        ],
    }
    return [
        f"The mean {name} is {one:,.1f} in A and {other:,.1f} in B, which changes step times too."
        for name, (one, other) in loads.items()
        if max(one, other) > OTHER_LOAD * min(one, other)
    ]


def _differences(a: Recording, b: Recording) -> list[str]:
    names = ("engine", "model", "device", "ranks", "replicas", "method", "draft_depth")
    pairs = {name: [getattr(each.facts, name) or "none" for each in (a, b)] for name in names}
    own = [
        f"{name} {one} in A, {other} in B" for name, (one, other) in pairs.items() if one != other
    ]
    return own + setting_differences(a.facts, b.facts, ("in A", "in B"))
