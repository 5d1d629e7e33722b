"""Collectives and idle time for every timed step: its own if it was traced, or else an estimate."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.like_steps import LikeSteps
from specprof.analysis.observe.timed import PHASES, TimedSteps, Tracing, exposed
from specprof.analysis.observe.traced_steps import (
    at_like_load_ms,
    by_step,
    idle_assumption,
    kernel_times,
    positions,
    steps_with_reductions,
    traced_decode_steps,
)
from specprof.model.facts import Facts
from specprof.model.reasons import Reason, Why
from specprof.model.shape import ModelShape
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
    shape: ModelShape | None = None  # that it takes the model to have


def with_estimator(timed: TimedSteps, estimator: Estimator | None) -> TimedSteps:
    """It is asked only where the steps have no collectives yet."""
    if "collectives" in timed.measured or estimator is None:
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
    return clipped(estimated, other.assign(total_ns=other["transfer_ns"], ranks_missing=0))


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
        timed = replace(
            timed,
            measured=timed.measured | {"collectives"},
            collective_sums=likes.sums(traced_sums),
            collectives_origin=origin,
            is_profiled=True,
        )
    traced_kernels = kernel_times(recording, traced)
    kernels = likes.times(traced_kernels) if len(traced_kernels.columns) else None
    if (likes.load_ratio == 1).all() and (likes.context_ratio == 1).all():
        return _at_own_loads(timed, likes, kernels, 0, 0)

    transfer_ns = by_step(traced, traced_sums, "transfer_ns")
    compute_ns = floats(traced_kernels.filter(COMPUTE).sum(axis=1))
    growths = likes.growth(transfer_ns), likes.growth(compute_ns)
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
    return clipped(timed, sums, kernels)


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


def clipped(
    timed: TimedSteps, sums: pd.DataFrame, kernels: pd.DataFrame | None = None
) -> TimedSteps:
    """Traced and estimated times, cut to what each step's own phases can hold.

    `kernels` has the columns of `kernel_times`, for each step. Tracing inflates idle time and
    waiting most, so they give way first, in that order.
    """
    steps = timed.steps
    phases = [name for name in PHASES if name in timed.measured]
    # Each of these tables has a row for each step. Its first column is the time outside the phases.
    room_ns = np.column_stack([floats(steps[f"{name}_ns"]) for name in ("step", *phases)])
    room_ns[:, 0] = np.maximum(room_ns[:, 0] - room_ns[:, 1:].sum(axis=1), 0)
    compute_ns = np.zeros_like(room_ns)
    rows, columns = positions(steps, sums), np.zeros(len(sums), np.intp)
    for column, name in enumerate(phases, 1):
        columns[(sums["phase"] == name).to_numpy()] = column
        if kernels is not None:
            compute_ns[:, column] = kernels[f"{name}_compute_ns"]
    cells = rows * room_ns.shape[1] + columns

    def table(values_ns: Floats) -> Floats:
        return np.bincount(cells, values_ns, room_ns.size).astype(float).reshape(room_ns.shape)

    def cut(values_ns: Floats, most_ns: Floats, claimed_ns: Floats) -> Floats:
        share = np.minimum(most_ns / np.maximum(claimed_ns, 1), 1)
        return np.asarray(np.floor(values_ns * share.ravel()[cells]))

    transfer_ns = floats(sums["transfer_ns"])
    wait_ns = np.maximum(floats(sums["total_ns"]) - transfer_ns, 0)
    needed_ns = table(transfer_ns) + compute_ns
    transfer_ns = cut(transfer_ns, room_ns, needed_ns)
    spare_ns = np.maximum(room_ns - needed_ns, 0)
    wait_ns = cut(wait_ns, spare_ns, table(wait_ns))
    sums = sums.assign(transfer_ns=transfer_ns, total_ns=transfer_ns + wait_ns)
    if kernels is None:
        return replace(timed, collective_sums=sums)

    waits_ns = table(wait_ns)
    spare_ns -= waits_ns
    times = {
        f"{name}_idle_ns": np.minimum(floats(kernels[f"{name}_idle_ns"]), spare_ns[:, column])
        for column, name in enumerate(phases, 1)
    }
    if phases == list(PHASES):
        times["host_busy_ns"] = np.minimum(floats(kernels["host_busy_ns"]), spare_ns[:, 0])
    launch_share = floats(kernels["launch_wait_ns"]) / np.maximum(waits_ns.sum(axis=1), 1)
    sums["launch_wait_ns"] = wait_ns * np.minimum(launch_share, 1)[rows]
    return replace(timed, steps=steps.assign(**times), collective_sums=sums)
