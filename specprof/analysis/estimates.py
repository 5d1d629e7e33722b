"""Collectives for the steps in which none could be measured."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from specprof.analysis.timed import PHASES, Timed, steps_with_reductions
from specprof.analysis.window_steps import timed_steps
from specprof.recording.reader import Recording

LEAST_COVER = 0.8  # the share of the time whose steps must have a like step in the burst
LIKE_OCTAVES = 1.0  # in the tokens of the forward pass, which set the size of the messages
MOST_OF_A_PHASE = 0.9
TOO_SLOW = (
    "predicts about as much all-reduce time as was measured in all, or more, so the server has a "
    "faster all-reduce than the one that it timed"
)
OTHER_LOAD = (
    "the burst's decode steps had another load than most; repeat --kernels under usual load"
)


@dataclass(frozen=True)
class Estimator:
    """A source of transfer times other than a burst. Rank wait then stays absent."""

    origin: str  # completes "estimated from ..."
    # From the timed decode steps to a frame with `step`, `op`, `phase`, `bytes`, `calls` and
    # `transfer_ns`. Or why it cannot tell.
    sums_of: Callable[[pd.DataFrame], pd.DataFrame | str]


def timed_with_collectives(
    recording: Recording, estimator: Estimator | None = None, with_prefill: bool | None = None
) -> Timed:
    timed = timed_steps(recording, with_prefill)
    if timed.steps.empty:
        return timed
    if recording.facts.source == "traces":
        # Waiting shows only in the difference between ranks.
        is_alone = recording.facts.ranks != 1 and recording.traced_calls["rank"].nunique() == 1
        timed = replace(timed, is_profiled=True, has_rank_wait=not is_alone)
        return _fitted(timed, _exposed(timed.collective_sums))
    if "collectives" in timed.measured:
        return timed
    estimated = replace(timed, measured=timed.measured | {"collectives"})
    burst = _burst_decode_steps(recording, timed)
    if len(burst):
        sums = _carried_over(timed.steps, burst, recording)
        if sums is not None:
            origin = f"the burst's {len(burst):,} decode step{'s' * (len(burst) > 1)}"
            return _fitted(replace(estimated, estimated_from=origin, is_profiled=True), sums)
        timed = replace(timed, why_not_estimated=OTHER_LOAD)
    if estimator is None:
        return timed
    other = estimator.sums_of(timed.steps)
    if isinstance(other, str):
        return replace(timed, why_no_other_estimate=other)
    claimed_ns = other["transfer_ns"].sum()
    room_ns = timed.steps["verify_ns" if "verify" in timed.measured else "step_ns"].sum()
    if claimed_ns > MOST_OF_A_PHASE * room_ns:
        return replace(timed, why_no_other_estimate=f"{estimator.origin} {TOO_SLOW}")
    other = other.assign(total_ns=other["transfer_ns"], ranks_missing=0)
    return _fitted(replace(estimated, estimated_from=estimator.origin, has_rank_wait=False), other)


def _exposed(traced_sums: pd.DataFrame) -> pd.DataFrame:
    """A collective that runs beside other kernels costs the step only the rest of its time."""
    return traced_sums.assign(
        total_ns=traced_sums["exposed_ns"], transfer_ns=traced_sums["exposed_transfer_ns"]
    )


def _burst_decode_steps(recording: Recording, timed: Timed) -> pd.DataFrame:
    steps = recording.traced_steps
    if recording.facts.has_windows and not recording.facts.burst:  # it was another run's
        return steps.iloc[:0]
    seen = steps_with_reductions(recording.traced_sums, "verify" in timed.measured)
    return steps[(steps["kind"] == "decode") & (steps["batch"] > 0) & steps["step"].isin(seen)]


def _carried_over(
    steps: pd.DataFrame, burst: pd.DataFrame, recording: Recording
) -> pd.DataFrame | None:
    """Each step gets the mean of the burst's steps that are nearest to it in load."""
    by = "batch" if steps["tokens"].hasnans or burst["tokens"].hasnans else "tokens"
    wanted, offered = (np.log2(f[by].clip(lower=1).to_numpy(float)) for f in (steps, burst))
    loads, cell, cell_steps = np.unique(offered, return_inverse=True, return_counts=True)
    nearest = np.searchsorted((loads[1:] + loads[:-1]) / 2, wanted)
    is_like = abs(loads[nearest] - wanted) <= LIKE_OCTAVES
    if np.average(is_like, weights=steps["step_ns"]) < LEAST_COVER:
        return None

    cells = pd.DataFrame({"step": burst["step"].to_numpy(), "cell": cell})
    times = ["calls", "total_ns", "transfer_ns"]
    kinds = ["cell", "op", "phase", "bytes", "bytes_derived", "is_fused", "ranks_missing"]
    sums = _exposed(recording.traced_sums).merge(cells, on="step")
    means = sums.groupby(kinds, observed=True, dropna=False)[times].sum().reset_index()

    kernels = recording.kernel_sums.merge(cells, on="step")
    kernels = kernels[~kernels["kernel_class"].isin(["collective", "idle"])]
    compute = kernels.groupby(["cell", "phase"], observed=True)["total_ns"].sum()
    means = means.merge(compute.rename("compute_ns").reset_index(), "left", ["cell", "phase"])
    for name in (*times, "compute_ns"):
        means[name] = means[name].fillna(0) / cell_steps[means["cell"]]
    return pd.DataFrame({"step": steps["step"].to_numpy(), "cell": nearest}).merge(means, on="cell")


def _fitted(timed: Timed, sums: pd.DataFrame) -> Timed:
    """Shrink collectives that claim more of a phase than it had, so that no part is negative.

    The profiler inflates waiting most, so that gives way first, to the phase's other kernels too.
    """
    steps = timed.steps.set_index("step").loc[sums["step"]]
    phases = [name for name in PHASES if name in timed.measured]
    phases_ns = [steps[f"{name}_ns"].to_numpy(float) for name in phases]
    rest_ns = steps["step_ns"].to_numpy(float) - sum(phases_ns)
    part = pd.Index(phases, dtype=object).get_indexer(pd.Index(sums["phase"], dtype=object)) + 1
    room_ns = np.maximum(np.choose(part, [rest_ns, *phases_ns]), 0)

    def in_part(values_ns: np.ndarray) -> np.ndarray:
        by_part = pd.Series(values_ns).groupby([sums["step"].to_numpy(), part])
        return by_part.transform("sum").to_numpy()

    transfer_ns = sums["transfer_ns"].to_numpy(float)
    wait_ns = np.maximum(sums["total_ns"].to_numpy(float) - transfer_ns, 0)
    compute_ns = sums["compute_ns"].to_numpy(float) * (part > 0) if "compute_ns" in sums else 0
    needed_ns = in_part(transfer_ns) + compute_ns
    transfer_ns = np.floor(transfer_ns * np.minimum(room_ns / np.maximum(needed_ns, 1), 1))
    spare_ns = np.maximum(room_ns - needed_ns, 0)
    wait_ns = np.floor(wait_ns * np.minimum(spare_ns / np.maximum(in_part(wait_ns), 1), 1))
    sums = sums.assign(transfer_ns=transfer_ns, total_ns=transfer_ns + wait_ns)
    return replace(timed, collective_sums=sums)
