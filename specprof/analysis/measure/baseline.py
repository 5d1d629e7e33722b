"""What a step would take without speculation, at like batch and context."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from specprof.analysis.measure.budget import Budget
from specprof.analysis.observe.estimates.collectives import timed_with_collectives
from specprof.analysis.observe.runs import every_run
from specprof.analysis.observe.timed import NS_PER_MS, Timed, load_cells
from specprof.analysis.observe.window_counts import window_acceptance
from specprof.analysis.resampling import FEWEST_GROUPS, Blocks, Interval, Sampled, relative
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.recording.reader import Recording

DRAFT_FREE = "draft-free steps"
FEWEST_STEPS = 5  # of one batch size and context
LEAST_COVER = 0.8  # the share of steps that must have a like plain step


@dataclass(frozen=True)
class Baseline:
    step_ms: float
    origin: str  # "given", "recording", DRAFT_FREE, or a source of windows
    speedup: float
    break_even: float  # the tokens per step at which speculation neither gains nor loses
    without_collectives_ms: float | None
    differences: tuple[str, ...] = ()  # between the two servers' settings
    ignores_context: bool = False  # it was not measured, so steps are alike by batch size alone
    speedup_interval: Interval | None = None  # a given rate is taken to be exact
    has_estimated_times: bool = False  # on either side

    @property
    def is_estimate(self) -> bool:
        return self.origin == DRAFT_FREE or self.has_estimated_times


def choose_baseline(
    given: Recording | float | None,
    recording: Recording,
    timed: Timed,
    budget: Budget,
    speculating: bool,
) -> Baseline | None:
    if budget.tokens_per_s is None:
        return None
    if isinstance(given, Recording):
        baseline: Baseline | None = from_recording(given, recording, timed)
    elif given is not None:
        baseline = from_rate(given, budget, recording.facts.ranks)
    else:
        baseline = from_own_steps(timed) if speculating else None
    is_estimate = any(
        "step_ms" in side.facts.estimated
        for side in (given, recording)
        if isinstance(side, Recording)
    )
    return baseline and replace(baseline, has_estimated_times=is_estimate or timed.holds_prefill)


def from_rate(tokens_per_s: float, budget: Budget, ranks: int | None) -> Baseline | None:
    """The rate is taken to be over all requests, at this recording's batch size."""
    if budget.tokens_per_s is None:
        return None
    rates = budget.tokens_per_s_interval
    step_ms = 1000 * budget.batch * budget.busy_replicas / tokens_per_s
    return Baseline(
        step_ms=step_ms,
        origin="given",
        speedup=budget.tokens_per_s / tokens_per_s,
        break_even=budget.step_ms / step_ms,
        without_collectives_ms=step_ms if ranks == 1 else None,
        speedup_interval=rates and (rates[0] / tokens_per_s, rates[1] / tokens_per_s),
    )


def from_own_steps(timed: Timed) -> Baseline | None:
    return _compare(timed, timed, DRAFT_FREE)


def from_recording(plain: Recording, recording: Recording, timed: Timed) -> Baseline:
    plain = plain_run(plain)
    is_partial = plain.facts.has_windows or recording.facts.has_windows
    for name in ("engine", "model", "device", "ranks"):
        theirs, ours = getattr(plain.facts, name), getattr(recording.facts, name)
        if theirs != ours and not (
            is_partial and _may_be_alike(name, plain.facts, recording.facts)
        ):
            raise SpecprofError(
                f"{plain.name} does not fit as a baseline: its {name} is {theirs}, not {ours}. "
                "Record the same server with speculation off, or use --baseline-tps."
            )
    plain_timed = timed_with_collectives(plain, with_prefill=timed.holds_prefill)
    if timed.holds_prefill and not plain.facts.has_windows:
        raise SpecprofError(
            f"{plain.name} does not fit as a baseline: it times decode steps alone, and "
            f"every window of {recording.name} also holds prefill. Give a log, or use "
            "--baseline-tps."
        )
    origin = plain.facts.source if plain.facts.has_windows else None
    baseline = _compare(
        timed, plain_timed, DRAFT_FREE if plain.facts.method else origin or "recording"
    )
    if baseline is None and plain.facts.has_windows and plain_timed.steps.empty:
        why = plain.facts.absent.get("step_ms", "every window also holds prefill")
        raise SpecprofError(
            f"{plain.name} does not fit as a baseline, as it gives no time for a decode step: "
            f"{why}. Or use --baseline-tps."
        )
    if baseline is None:
        raise SpecprofError(
            f"{plain.name} does not fit as a baseline: it has too few draft-free decode steps "
            "at this recording's batch sizes and context lengths. Record the same traffic with "
            "speculation off, or use --baseline-tps."
        )
    expected = plain.facts.traits.speculation_settings | recording.facts.traits.speculation_settings
    differences = setting_differences(plain.facts, recording.facts, ("there", "here"), expected)
    return replace(baseline, differences=tuple(differences))


def plain_run(recording: Recording) -> Recording:
    """Of several runs, the last without speculation."""
    runs = reversed(every_run(recording) if recording.facts.runs else [])
    plain = (run for run in runs if not window_acceptance(run).speculating)
    return next(plain, recording)


def _may_be_alike(name: str, one: Facts, other: Facts) -> bool:
    # Endpoints give a model the name that it is served under.
    is_alias = name == "model" and bool({one.source, other.source} & {"metrics", "url"})
    is_alias &= one.source != other.source
    return is_alias or None in (getattr(one, name), getattr(other, name))


def setting_differences(
    first: Facts, second: Facts, labels: tuple[str, str], ignored: frozenset[str] = frozenset()
) -> list[str]:
    """A log or an endpoint does not state every setting, so there only those of both count."""
    one, other = (
        {"version": facts.version or "unknown", **facts.settings} for facts in (first, second)
    )
    names = [name for name in one | other if name not in ignored]
    if first.has_windows or second.has_windows:
        names = [
            n for n in names if "unknown" not in (one.get(n, "unknown"), other.get(n, "unknown"))
        ]
    return [
        f"{name} {one.get(name, 'unset')} {labels[0]}, {other.get(name, 'unset')} {labels[1]}"
        for name in names
        if one.get(name) != other.get(name)
    ]


def plain_steps(timed: Timed) -> pd.DataFrame:
    # A step that replays an earlier draft has none of its own, yet delivers several tokens.
    is_plain = timed.steps["delivered"] <= timed.steps["request_steps"]
    if timed.windows is not None:  # which may count first tokens as delivered
        is_plain = timed.steps["accepted"] == 0
    # Nor do empty slots, which the target verifies all the same, make a plain step.
    is_plain &= (timed.steps["tokens"] <= timed.steps["batch"]).fillna(True)
    return timed.steps[is_plain & (timed.steps["drafted"] == 0)]


def _compare(timed: Timed, source: Timed, origin: str) -> Baseline | None:
    plain, steps = plain_steps(source), timed.steps
    has_windows = timed.windows is not None or source.windows is not None
    if has_windows and any(each["context_tokens"].isna().all() for each in (plain, steps)):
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
    break_even = float(covered["step_ns"].mean()) / step_ns
    own_ms = float((like["own_ns"] / like["steps"]).mean()) / NS_PER_MS
    knows_collectives = "collectives" in source.measured and source.has_rank_wait
    speedup = float(covered["delivered"].sum() / covered["request_steps"].sum()) / break_even
    delivered, request_steps, covered_ns, like_ns = (
        timed.blocks.over(covered["step"], values)
        for values in (
            *(covered[name] for name in ("delivered", "request_steps", "step_ns")),
            like["ns"] / like["steps"],
        )
    )
    noise = relative(delivered / request_steps * like_ns / covered_ns)
    return Baseline(
        step_ms=step_ns / NS_PER_MS,
        origin=origin,
        speedup=speedup,
        speedup_interval=timed.blocks.interval(speedup * noise * _noise(costs, plain["step"]))
        if source.windows is None or source.windows >= FEWEST_GROUPS
        else None,
        break_even=break_even,
        without_collectives_ms=own_ms if knows_collectives else None,
        ignores_context=covered["context_tokens"].hasnans,
    )


def _noise(costs: pd.DataFrame, steps: pd.Series) -> Sampled:
    """Of the plain steps' own time, at like load."""
    blocks = Blocks(steps, FEWEST_GROUPS, seed=1)
    usual_ns = costs.groupby(["batch", "context"])["ns"].transform("mean")
    return relative(blocks.over(steps, costs["ns"]) / blocks.over(steps, usual_ns))
