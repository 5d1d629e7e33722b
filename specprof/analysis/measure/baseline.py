"""What a step would take without speculation, at like batch and context."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from specprof.analysis.measure.budget import Budget
from specprof.analysis.observe.builders import observe
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.runs import every_run
from specprof.analysis.observe.timed import NS_PER_MS, TimedSteps, load_cells
from specprof.analysis.resampling import FEWEST_GROUPS, Blocks, Sampled, relative
from specprof.errors import SpecprofError
from specprof.model.facts import Setting
from specprof.model.figure import Absent, Known, derived
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

GIVEN, DRAFT_FREE = "given", "draft-free steps"
FEWEST_STEPS = 5  # of one batch size and context
LEAST_COVER = 0.8  # the share of steps that must have a like plain step


class Difference(NamedTuple):
    name: str
    first: Setting
    second: Setting


@dataclass(frozen=True)
class Baseline:
    origin: str  # GIVEN, DRAFT_FREE, or the name of its source
    step_ms: Known
    speedup: Known  # a given rate is taken to be exact
    break_even: Known  # the tokens per step at which speculation neither gains nor loses
    without_collectives_ms: float | None
    differences: tuple[Difference, ...] = ()  # its settings, and then the profiled server's
    ignores_context: bool = False  # it was not measured, so steps are alike by batch size alone


def observe_baseline(
    given: Recording | float | None, seen: Observations
) -> Observations | float | None:
    """Of a recording with several runs, the last without speculation."""
    if not isinstance(given, Recording):
        return given
    with_prefill = seen.timed.holds_prefill
    for run in reversed(every_run(given) if given.facts.runs else []):
        if not (plain := observe(run, with_prefill=with_prefill)).counts.speculating:
            return plain
    return observe(given, with_prefill=with_prefill)


def choose_baseline(
    given: Observations | float | None, seen: Observations, budget: Budget
) -> Baseline | Absent:
    """`given` is a server with speculation off, or its tok/s over all requests."""
    step_ms, batch, tokens_per_s = budget.step_ms, budget.batch, budget.tokens_per_s
    if given is None and not seen.counts.speculating:
        return Absent(Why.SPECULATION_IS_OFF())
    if isinstance(tokens_per_s, Absent) or isinstance(step_ms, Absent) or isinstance(batch, Absent):
        return seen.lacking("tokens_per_s", step_ms)
    if given is None:
        return _compare(seen, seen, DRAFT_FREE) or seen.lacking("speedup")
    if isinstance(given, Observations):
        return _from_recording(given, seen)
    # The rate is taken to be at this recording's batch size.
    plain_ms = 1000 * batch * budget.busy_replicas / given
    speedup, break_even = tokens_per_s / given, step_ms / plain_ms
    if origin := _origin_of_times(seen):
        speedup, break_even = (replace(f, estimated_from=origin) for f in (speedup, break_even))
    alone_ms = plain_ms.value if seen.facts.ranks == 1 else None
    return Baseline(GIVEN, plain_ms, speedup, break_even, alone_ms)


def _from_recording(plain: Observations, seen: Observations) -> Baseline:
    unfit = f"{plain.recording.name} does not fit as a baseline"
    for name in ("engine", "model", "device", "ranks"):
        theirs, ours = getattr(plain.facts, name), getattr(seen.facts, name)
        if theirs != ours and not _may_be_alike(name, plain, seen):
            raise SpecprofError(
                f"{unfit}: its {name} is {theirs}, not {ours}. "
                "Record the same server with speculation off, or use --baseline-tps."
            )
    if seen.timed.holds_prefill and plain.source.has_single_steps:
        raise SpecprofError(
            f"{unfit}: it times decode steps alone, and every window of {seen.recording.name} "
            "also holds prefill. Give a log, or use --baseline-tps."
        )
    if plain.timed.steps.empty and not plain.source.has_single_steps:
        why = plain.facts.absent.get("step_ms", "every window also holds prefill")
        raise SpecprofError(
            f"{unfit}, as it gives no time for a decode step: {why}. Or use --baseline-tps."
        )
    baseline = _compare(seen, plain, DRAFT_FREE if plain.facts.method else plain.source.name)
    if baseline is None:
        raise SpecprofError(
            f"{unfit}: it has too few draft-free decode steps at this recording's batch sizes and "
            "context lengths. Record the same traffic with speculation off, or use --baseline-tps."
        )
    expected = plain.facts.traits.speculation_settings | seen.facts.traits.speculation_settings
    differences = (each for each in setting_differences(plain, seen) if each.name not in expected)
    return replace(baseline, differences=tuple(differences))


def states_everything(*sides: Observations) -> bool:
    return all(side.source.states_everything for side in sides)


def _may_be_alike(name: str, one: Observations, other: Observations) -> bool:
    has_alias = one.source.names_model_as_served or other.source.names_model_as_served
    if name == "model" and has_alias and one.source != other.source:
        return True
    is_unstated = None in (getattr(one.facts, name), getattr(other.facts, name))
    return is_unstated and not states_everything(one, other)


def setting_differences(first: Observations, second: Observations) -> list[Difference]:
    """Where a source does not state every setting, only those of both count."""
    one, other = (
        {"version": side.facts.version or "unknown", **side.facts.settings}
        for side in (first, second)
    )
    names = list(one | other)
    if not states_everything(first, second):
        names = [
            n for n in names if "unknown" not in (one.get(n, "unknown"), other.get(n, "unknown"))
        ]
    return [
        Difference(name, one.get(name, "unset"), other.get(name, "unset"))
        for name in names
        if one.get(name) != other.get(name)
    ]


def plain_steps(timed: TimedSteps) -> pd.DataFrame:
    steps = timed.steps
    # Empty slots, which the target verifies all the same, do not make a plain step.
    has_no_slots = (steps["tokens"] <= steps["batch"]).fillna(True)
    return steps[steps["gives_one_token"] & has_no_slots & (steps["drafted"] == 0)]


def _origin_of_times(*sides: Observations) -> Reason | None:
    is_estimate = any("step_ms" in side.estimated for side in sides)
    return Why.ESTIMATED_STEP_TIMES() if is_estimate else None


def _compare(seen: Observations, other: Observations, origin: str) -> Baseline | None:
    timed, source = seen.timed, other.timed
    plain, steps = plain_steps(source), timed.steps
    lacks_context = any(each["context_tokens"].isna().all() for each in (plain, steps))
    if lacks_context and not states_everything(seen, other):
        plain, steps = (each.assign(context_tokens=np.nan) for each in (plain, steps))
    # A lookup that found nothing still took time, which a plain server would not spend.
    plain_ns = (plain["step_ns"] - plain["draft_ns"].fillna(0)).astype(float)
    outside_drafting = source.collective_sums[source.collective_sums["phase"] != "draft"]
    collectives_ns = plain["step"].map(outside_drafting.groupby("step")["total_ns"].sum())
    costs = load_cells(plain).assign(
        ns=plain_ns, own_ns=plain_ns - collectives_ns.fillna(0), steps=1
    )
    # A cell also stands for its neighbours in context, which are within a factor of two.
    widened = pd.concat([costs.assign(context=costs["context"] + shift) for shift in (-1, 0, 1)])
    totals = widened.groupby(["batch", "context"]).sum()
    totals = totals[totals["steps"] >= FEWEST_STEPS]
    like = load_cells(steps).join(totals, on=["batch", "context"], how="inner")
    if like.empty or len(like) < LEAST_COVER * len(timed.steps):
        return None

    covered = steps.loc[like.index]
    step_ns = float((like["ns"] / like["steps"]).mean())
    if step_ns <= 0 or not covered["request_steps"].sum():
        return None
    own_ms = float((like["own_ns"] / like["steps"]).mean()) / NS_PER_MS
    knows_collectives = "collectives" in source.measured and source.has_rank_wait
    stand_in = Why.DRAFT_FREE_STEPS() if origin == DRAFT_FREE else None
    step_ms = Known(step_ns / NS_PER_MS, _origin_of_times(other) or stand_in)
    ratio = float(covered["step_ns"].mean()) / step_ns
    break_even = Known(ratio, _origin_of_times(seen, other) or stand_in)
    tokens = float(covered["delivered"].sum() / covered["request_steps"].sum())
    speedup = derived(tokens / ratio, -break_even, seen.known("tokens_per_s", tokens))
    if source.most_blocks >= FEWEST_GROUPS:
        noise = _own_noise(timed.blocks, covered, like["ns"] / like["steps"])
        draws = speedup.value * noise * _plain_noise(costs, plain["step"])
        speedup = speedup.within(timed.blocks.interval(draws))
    return Baseline(
        origin,
        step_ms,
        speedup,
        break_even,
        without_collectives_ms=own_ms if knows_collectives else None,
        ignores_context=covered["context_tokens"].hasnans,
    )


def _own_noise(blocks: Blocks, steps: pd.DataFrame, like_ns: pd.Series) -> Sampled:
    """Of the speed-up, from the steps with speculation."""
    delivered, request_steps, step_ns = (
        blocks.over(steps["step"], steps[name])
        for name in ("delivered", "request_steps", "step_ns")
    )
    return relative(delivered / request_steps * blocks.over(steps["step"], like_ns) / step_ns)


def _plain_noise(costs: pd.DataFrame, steps: pd.Series) -> Sampled:
    """Of the plain steps' own time, at like load."""
    blocks = Blocks(steps, FEWEST_GROUPS, seed=1)
    usual_ns = costs.groupby(["batch", "context"])["ns"].transform("mean")
    return relative(blocks.over(steps, costs["ns"]) / blocks.over(steps, usual_ns))
