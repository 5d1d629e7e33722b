"""Collectives and idle time for every timed step: its own if it was traced, or else an estimate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.estimates.clipping import fitted
from specprof.analysis.observe.estimates.like_steps import LikeSteps
from specprof.analysis.observe.timed import (
    PHASES,
    TimedSteps,
    Tracing,
    exposed,
    steps_with_reductions,
)
from specprof.analysis.observe.traced_steps import (
    at_like_load_ms,
    idle_assumption,
    kernel_times,
    positions,
    traced_decode_steps,
)
from specprof.model.facts import Facts
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

LEAST_COVER = 0.8  # the share of the time whose steps must have a like traced step
MOST_OF_A_PHASE = 0.9
COMPUTE = [f"{phase}_compute_ns" for phase in PHASES]
IDLE = [f"{phase}_idle_ns" for phase in PHASES]


@dataclass(frozen=True)
class Estimator:
    """A source of transfer times other than traced kernels. Rank wait then stays absent."""

    origin: Reason
    # From the timed decode steps to a frame with `step`, `op`, `phase`, `bytes`, `calls` and
    # `transfer_ns`. Or why it cannot tell.
    sums_of: Callable[[pd.DataFrame], pd.DataFrame | Reason]


def with_estimator(timed: TimedSteps, estimator: Estimator | None) -> TimedSteps:
    """It is asked only where the steps have no collectives yet."""
    if timed.steps.empty or "collectives" in timed.measured or estimator is None:
        return timed
    other = estimator.sums_of(timed.steps)
    if isinstance(other, Reason):
        return replace(timed, why_link_is_unused=other)
    claimed_ns = other["transfer_ns"].sum()
    room_ns = timed.steps["verify_ns" if "verify" in timed.measured else "step_ns"].sum()
    if claimed_ns > MOST_OF_A_PHASE * room_ns:
        return replace(timed, why_link_is_unused=Why.LINK_TOO_SLOW(estimator.origin))
    estimated = replace(
        timed,
        measured=timed.measured | {"collectives"},
        collectives_origin=estimator.origin,
        has_rank_wait=False,
        at_other_growths=list,
    )
    return fitted(estimated, other.assign(total_ns=other["transfer_ns"], ranks_missing=0))


def with_traced_kernels(recording: Recording, timed: TimedSteps, are_among: bool) -> TimedSteps:
    """Unless the traced steps `are_among` the timed ones, they have their own numbers and clock."""
    facts, traced = recording.facts, traced_decode_steps(recording)
    if traced.empty or timed.steps.empty:
        return timed
    seen = steps_with_reductions(recording.traced_sums, "verify" in timed.measured)
    has_reductions = traced["step"].isin(seen)
    # A replica of one rank can seem to make no collective, until its kernels are seen.
    is_hooked = "collectives" in timed.measured and len(timed.collective_sums)
    takes_collectives = not is_hooked and bool(has_reductions.any())
    if takes_collectives:
        traced = traced[has_reductions]
        timed = replace(timed, measured=timed.measured - {"collectives"})
    elif recording.kernel_totals.empty:
        return timed
    likes = LikeSteps(timed.steps, traced, share_numbers=are_among)
    if np.average(likes.is_like, weights=timed.steps["step_ns"]) < LEAST_COVER:
        return replace(timed, is_traced_at_other_load="collectives" not in timed.measured)

    origin = _origin(facts, len(traced), likes)
    slowdown = _slowdown(facts, traced, timed.steps[~likes.is_traced]) if are_among else None
    waits_for_replicas = are_among and _waits_for_replicas(recording)
    tracing = Tracing(origin, slowdown, waits_for_replicas, idle_assumption(recording, traced))
    timed = replace(timed, tracing=tracing)
    traced_sums = exposed(recording.traced_sums)
    if takes_collectives:
        measured, sums = timed.measured | {"collectives"}, likes.sums(traced_sums)
        timed = replace(
            timed,
            measured=measured,
            collective_sums=sums,
            collectives_origin=origin,
            is_profiled=True,
        )
    traced_kernels = kernel_times(recording, traced)
    kernels = likes.times(traced_kernels) if len(traced_kernels.columns) else None
    if (likes.load_ratio == 1).all() and (likes.context_ratio == 1).all():
        return _at_own_loads(timed, likes, kernels, 0, 0)

    rows = positions(traced, traced_sums)
    transfer_ns = np.bincount(rows + 1, traced_sums["transfer_ns"], len(traced) + 1)[1:]
    compute_ns = floats(traced_kernels.filter(COMPUTE).sum(axis=1))
    growths = likes.growth(transfer_ns.astype(float)), likes.growth(compute_ns)
    at_growths = partial(_at_own_loads, timed, likes, kernels)
    return replace(
        at_growths(*growths), at_other_growths=lambda: [at_growths(0, 1), at_growths(1, 0)]
    )


def _at_own_loads(
    timed: TimedSteps,
    likes: LikeSteps,
    kernels: pd.DataFrame | None,
    transfer_growth: float,
    compute_growth: float,
) -> TimedSteps:
    """A growth is a power of the tokens: 0 is constant, and 1 in proportion."""
    sums = timed.collective_sums
    if timed.is_profiled:
        ratio = likes.load_ratio[positions(timed.steps, sums)]
        transfer_ns = sums["transfer_ns"] * ratio**transfer_growth
        # Ranks wait for each other's kernels.
        wait_ns = (sums["total_ns"] - sums["transfer_ns"]) * ratio**compute_growth
        sums = sums.assign(transfer_ns=transfer_ns, total_ns=transfer_ns + wait_ns)
    if kernels is not None:
        kernels = _at_own_contexts(kernels, likes.context_ratio, compute_growth)
        # A traced step's own times hold together, so its kernels displace none of them.
        factor = np.where(likes.is_traced, 0, likes.load_ratio**compute_growth)
        kernels[COMPUTE] = kernels[COMPUTE].mul(factor, axis=0)
        kernels.loc[~likes.is_same_mode, IDLE] = np.nan
        kernels.loc[~likes.is_same_mode, "launch_wait_ns"] = 0
    return fitted(timed, sums, kernels)


def _at_own_contexts(kernels: pd.DataFrame, ratio: Floats, growth: float) -> pd.DataFrame:
    """Only attention changes with the context. More of it fills idle time, and slows no link."""
    changed = {}
    for phase in PHASES:
        attention_ns = kernels[f"{phase}_attention_ns"]
        less_ns = attention_ns * (1 - np.minimum(ratio, 1))
        more_ns = attention_ns * (np.maximum(ratio, 1) ** growth - 1)
        changed[f"{phase}_compute_ns"] = kernels[f"{phase}_compute_ns"] - less_ns
        changed[f"{phase}_idle_ns"] = (kernels[f"{phase}_idle_ns"] - more_ns).clip(lower=0)
    return kernels.assign(**changed)


def _origin(facts: Facts, traced_steps: int, likes: LikeSteps) -> Reason | None:
    if likes.is_traced.all():
        return None
    if not facts.has_continuous_kernels:
        return Why.BURST(traced_steps)
    # Rounding must show neither none nor all.
    if (share := float(likes.is_traced.mean())) < 0.01:
        return Why.FEW_TRACED_STEPS(traced_steps)
    return Why.TRACED_STEPS(traced_steps, min(share, 0.99))


def _slowdown(facts: Facts, traced: pd.DataFrame, untraced: pd.DataFrame) -> float | None:
    """The larger of what the steps show, and what the recorder found as it went."""
    times_ms = at_like_load_ms(untraced, traced)
    found = [times_ms and times_ms[1] / times_ms[0], facts.continuous.get("slowdown")]
    return max(filter(None, found), default=None)


def _waits_for_replicas(recording: Recording) -> bool:
    """Collectives lack ranks although all that work on the step were traced."""
    facts, sums, totals = recording.facts, recording.traced_sums, recording.kernel_totals
    lacking = sums.loc[sums["ranks_missing"] > 0, "step"]
    if lacking.empty or not facts.ranks:
        return False
    return bool(totals["step"].isin(lacking).sum() >= facts.ranks * lacking.nunique())
