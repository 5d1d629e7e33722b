"""What changed between two recordings, split into shares that add up to the change in tok/s."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from specprof.analysis.diagnose.verdict import FEWEST_STEPS
from specprof.analysis.measure.acceptance import measure_acceptance
from specprof.analysis.measure.baseline import setting_differences
from specprof.analysis.measure.budget import BUDGET_PARTS, Budget, measure_budget, sample_budget
from specprof.analysis.observe.estimates.collectives import timed_with_collectives
from specprof.analysis.observe.timed import PHASES, Timed
from specprof.analysis.observe.window_counts import window_acceptance
from specprof.analysis.resampling import Blocks, Interval, Sampled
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
    step_ms: Change | None  # whose effect is in ms; none where a log gives no times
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
    timed_a, timed_b = timed_with_collectives(a), timed_with_collectives(b)
    if any(t.windows is not None and t.steps.empty for t in (timed_a, timed_b)):
        return _of_counts(a, b)
    # Both get the same draws. Where the same requests came in the same order, their spread cancels.
    first, second = sides = _side(timed_a, "A"), _side(timed_b, "B")
    change = partial(_judged, min((side.timed.blocks for side in sides), key=lambda b: b.count))
    parts_ms, notices = _like_parts(first, second)
    estimated = {*first.budget.estimated_parts, *second.budget.estimated_parts}
    guessed = {key for each in (a, b) for key in each.facts.estimated}
    if timed_a.holds_prefill or timed_b.holds_prefill:
        guessed.add("step_ms")
        notices.append("The step times of A or B also hold prefill, so they may be too high.")
    is_estimate = "step_ms" in guessed
    estimated |= {"batch", "rest_of_step"} if is_estimate else set()
    estimated |= {"acceptance"} if "tokens_per_step" in guessed else set()
    longer_ms = second.step_ms - first.step_ms
    step_ms = change(first.step_ms, second.step_ms, longer_ms, first.step_ms, is_estimate)
    tokens_per_s, parts, whole = None, {}, first.step_ms
    effect_of_a_ms: Sampled | float = 1.0
    if first.factors and second.factors:
        whole, then = (
            1000 * s.factors["acceptance"] * s.factors["batch"] / s.step_ms for s in sides
        )
        tokens_per_s = change(whole, then, then - whole, whole, is_estimate)
        # With logarithmic means as weights, no share is left over and no order is favoured.
        weight = _logarithmic_mean(whole, then)
        for name, before in first.factors.items():
            after = second.factors[name]
            parts[name] = change(
                before, after, weight * np.log(after / before), whole, name in estimated
            )
        effect_of_a_ms = -weight / _logarithmic_mean(first.step_ms, second.step_ms)
    else:
        notices.append("Tokens are not counted in both, so only the step time is compared.")
    for name, (before, after) in parts_ms.items():
        effect = effect_of_a_ms * (after - before)
        parts[name] = change(before, after, effect, whole, name in estimated)
    notices += _unlike_loads(first, second)
    return Comparison(tokens_per_s, step_ms, parts, _differences(a, b), notices)


def _of_counts(a: Recording, b: Recording) -> Comparison:
    first, second = (
        (window_acceptance if each.facts.has_windows else measure_acceptance)(each)
        for each in (a, b)
    )
    for name in ("tokens_per_step", "accept_length"):
        before, after = getattr(first, name), getattr(second, name)
        if before is not None and after is not None:
            is_estimate = any(name in each.facts.estimated for each in (a, b))
            is_estimate |= name == "accept_length" and any(
                each.accept_length_is_lower_bound for each in (first, second)
            )
            change = Change(before, after, after - before, None, False, is_estimate)
            key = "acceptance" if name == "tokens_per_step" else name
            notice = "The step is not timed in both, so only acceptance is compared."
            return Comparison(None, None, {key: change}, _differences(a, b), [notice])
    raise SpecprofError(
        "A and B have no figure in common: neither step time, tokens per step nor accept length. "
        "`specprof report` says what each lacks."
    )


def _side(timed: Timed, name: str) -> _Side:
    budget, steps = measure_budget(timed), timed.steps
    if budget is None or budget.steps < (FEWEST_STEPS if timed.windows is None else 1):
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
    if not names:
        return parts, ["The parts of a step are not measured in both."]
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
    if a.facts.has_windows or b.facts.has_windows:  # which do not state all of them
        pairs = {name: pair for name, pair in pairs.items() if "none" not in pair}
    own = [
        f"{name} {one} in A, {other} in B" for name, (one, other) in pairs.items() if one != other
    ]
    return own + setting_differences(a.facts, b.facts, ("in A", "in B"))
