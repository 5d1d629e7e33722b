"""What changed between two recordings, split into shares that add up to the change in tok/s."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from specprof.analysis.measure.acceptance import measure_acceptance
from specprof.analysis.measure.budget import BUDGET_PARTS, Budget, measure_budget, sample_budget
from specprof.analysis.measure.likeness import Difference, setting_differences, states_everything
from specprof.analysis.measure.unknown_collectives import suspected_collectives
from specprof.analysis.observe.builders import observe
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import PHASES
from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.resampling import Blocks, Sampled
from specprof.errors import SpecprofError
from specprof.model.figure import Absent, Bound, Figure, Known, derived
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

OTHER_LOAD = 1.25  # a ratio of batches or contexts from which step times are not alike
RUN_TO_RUN = 0.03  # of the whole: two runs of one server differ by this much, beyond any interval


@dataclass(frozen=True)
class Change:
    a: Known
    b: Known
    effect: Known  # on the whole: tok/s, or the step's ms where tokens are not counted
    is_beyond_noise: bool


@dataclass(frozen=True)
class Comparison:
    tokens_per_s: Change | Absent
    step_ms: Change | Absent  # whose effect is in ms
    parts: dict[str, Change]  # "acceptance", "batch", and the parts of the step
    differences: list[Difference]
    notices: list[Reason]


class _Quantity(NamedTuple):
    draws: Sampled
    figure: Known


@dataclass(frozen=True)
class _Side:
    seen: Observations
    budget: Budget
    step_ms: _Quantity
    phase_ms: dict[str, _Quantity]
    parts_ms: dict[str, _Quantity]
    tokens_per_s: _Quantity | None
    factors: dict[str, _Quantity]  # whose product is the tokens of a step


def compare(first: Recording, second: Recording) -> Comparison:
    sides = observe(first), observe(second)
    differences = _differences(*sides)
    if any(side.timed.steps.empty and not side.source.has_single_steps for side in sides):
        untimed = Absent(Why.EITHER_LACKS_TIMES())
        return Comparison(untimed, untimed, _of_counts(*sides), differences, [untimed.reason])
    a, b = _side(sides[0], "A"), _side(sides[1], "B")
    # Both get the same draws. Where the same requests came in the same order, their spread cancels.
    change = partial(_change, min((side.timed.blocks for side in sides), key=lambda b: b.count))
    parts_ms, notices = _like_parts(a, b)
    if any(side.timed.holds_prefill for side in sides):
        notices.append(Why.EITHER_HOLDS_PREFILL())
    step_ms = change(a.step_ms, b.step_ms, a.step_ms)

    tokens_per_s: Change | Absent = Absent(Why.EITHER_LACKS_TOKENS())
    parts, whole, effect_of_a_ms = {}, a.step_ms, None
    if a.tokens_per_s and b.tokens_per_s:
        whole, then = a.tokens_per_s, b.tokens_per_s
        tokens_per_s = change(whole, then, whole)
        # With logarithmic means as weights, no share is left over and no order is favoured.
        weight = _logarithmic_mean(whole.draws, then.draws)
        for name, before in a.factors.items():
            after = b.factors[name]
            slope = weight / _logarithmic_mean(before.draws, after.draws)
            parts[name] = change(before, after, whole, _quantity(slope, whole.figure, then.figure))
        slope = -weight / _logarithmic_mean(a.step_ms.draws, b.step_ms.draws)
        effect_of_a_ms = _quantity(slope, whole.figure, then.figure)
    else:
        notices.append(Why.EITHER_LACKS_TOKENS())
    for name, (before, after) in parts_ms.items():
        parts[name] = change(before, after, whole, effect_of_a_ms)
    return Comparison(tokens_per_s, step_ms, parts, differences, notices + _unlike_loads(a, b))


def _of_counts(a: Observations, b: Observations) -> dict[str, Change]:
    first, second = measure_acceptance(a), measure_acceptance(b)
    for name, before, after in (
        ("acceptance", first.tokens_per_step, second.tokens_per_step),
        ("accept_length", first.accept_length, second.accept_length),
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


def _side(seen: Observations, name: str) -> _Side:
    timed, steps = seen.timed, seen.timed.steps
    budget = measure_budget(seen, bool(suspected_collectives(seen.recording)))
    if budget.steps < (FEWEST_STEPS if seen.source.has_single_steps else 1):
        raise SpecprofError(
            f"{name} has {len(steps)} timed decode steps, and a comparison takes {FEWEST_STEPS}. "
            "Record it for longer while the server has traffic."
        )
    sampled, tokens_per_s, factors = sample_budget(timed), None, {}
    if budget.tokens_per_s.value and steps["request_steps"].sum():
        tokens, requests = (
            timed.blocks.mean(steps["step"], steps[n]) for n in ("delivered", "request_steps")
        )
        acceptance, batch = tokens / requests, requests * budget.busy_replicas
        factors["acceptance"] = _quantity(acceptance, measure_acceptance(seen).tokens_per_step)
        factors["batch"] = _quantity(batch, budget.batch)
        tokens_per_s = _quantity(1000 * acceptance * batch / sampled.step_ms, budget.tokens_per_s)
    return _Side(
        seen,
        budget,
        _quantity(sampled.step_ms, budget.step_ms),
        {name: _quantity(ms, budget.phase_ms[name]) for name, ms in sampled.phase_ms.items()},
        {name: _quantity(ms, budget.parts_ms[name]) for name, ms in sampled.parts_ms.items()},
        tokens_per_s,
        factors,
    )


def _like_parts(a: _Side, b: _Side) -> tuple[dict[str, tuple[_Quantity, _Quantity]], list[Reason]]:
    """The finest split of the step that both have."""
    if all(len(side.parts_ms) == len(BUDGET_PARTS) for side in (a, b)):
        parts = {name: (a.parts_ms[name], b.parts_ms[name]) for name in BUDGET_PARTS}
        bounds = {each.figure.bound for pair in parts.values() for each in pair}
        return parts, [Why.EITHER_HAS_BOUNDS()] if Bound.AT_MOST in bounds else []
    names = [name for name in (*PHASES, "host") if name in a.phase_ms and name in b.phase_ms]
    parts = {name: (a.phase_ms[name], b.phase_ms[name]) for name in names}
    if "host" not in parts:
        parts["rest_of_step"] = (_rest_ms(a, names), _rest_ms(b, names))
    return parts, [Why.EITHER_LACKS_A_PART() if names else Why.EITHER_LACKS_PARTS()]


def _rest_ms(side: _Side, names: list[str]) -> _Quantity:
    phases = [side.phase_ms[name] for name in names]
    draws = side.step_ms.draws - sum(phase.draws for phase in phases)
    return _quantity(draws, side.step_ms.figure, *(-phase.figure for phase in phases))


def _change(
    blocks: Blocks, a: _Quantity, b: _Quantity, whole: _Quantity, slope: _Quantity | None = None
) -> Change:
    """`slope` is the effect on the whole of one unit more."""
    draws, effect = b.draws - a.draws, b.figure - a.figure
    if slope is not None:
        draws, effect = draws * slope.draws, effect * slope.figure
    ends = blocks.interval(draws, least=-np.inf)
    is_clear = ends is not None and (ends[0] > 0 or ends[1] < 0)
    is_beyond_noise = is_clear and abs(effect.value) > RUN_TO_RUN * whole.figure.value
    return Change(a.figure, b.figure, effect.within(ends), is_beyond_noise)


def _logarithmic_mean(a: Sampled, b: Sampled) -> Sampled:
    logarithm = np.log(b / a)
    return np.asarray(np.divide(b - a, logarithm, out=a.copy(), where=abs(logarithm) > 1e-9))


def _unlike_loads(a: _Side, b: _Side) -> list[Reason]:
    loads = {
        "batch": [side.budget.batch.value or 0 for side in (a, b)],
        "context": [
            (steps["context_tokens"].astype(float) / steps["batch"]).mean()
            for steps in (a.seen.timed.steps, b.seen.timed.steps)
        ],
    }
    return [
        Why.UNLIKE_LOADS(name, one, other)
        for name, (one, other) in loads.items()
        if max(one, other) > OTHER_LOAD * min(one, other)
    ]


def _differences(a: Observations, b: Observations) -> list[Difference]:
    names = ("engine", "model", "device", "ranks", "replicas", "method", "draft_depth")
    pairs = {name: [getattr(side.facts, name) or "none" for side in (a, b)] for name in names}
    if not states_everything(a, b):
        pairs = {name: pair for name, pair in pairs.items() if "none" not in pair}
    own = [Difference(name, one, other) for name, (one, other) in pairs.items() if one != other]
    return own + setting_differences(a, b)
