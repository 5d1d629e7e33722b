"""The decode steps whose kernels were traced: in a burst, in windows, or in trace files."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.timed import NS_PER_MS, PHASES, lacks_full_graph, load_cells
from specprof.model.reasons import Reason, Why
from specprof.recording.reader import Recording

FEWEST_STEPS = 5  # of one load, on each side of a comparison
GRAPH_GAP_NS = 1000  # that a graph itself may leave before a kernel; real traces show about 500


def traced_decode_steps(recording: Recording) -> pd.DataFrame:
    """In order, with their times and graph use where those are known."""
    steps, times = recording.traced_steps, recording.step_times
    steps = steps[(steps["kind"] == "decode") & (steps["batch"] > 0)]
    if len(steps) and steps["step"].iloc[0] < recording.first_step:
        numbers = range(steps["step"].iloc[0], steps["step"].iloc[-1] + 1)
        times = recording.rows("step_times", numbers)
    return steps.merge(times, "left", "step")


def steps_with_reductions(traced_sums: pd.DataFrame, has_phases: bool = True) -> pd.Series:
    """A forward pass that seems only to gather its logits reduced with kernels of unknown names."""
    only_gathers = traced_sums["op"].isin(["all_gather", "gather", "broadcast", "barrier"])
    in_model = (traced_sums["phase"] == "verify") | (not has_phases)
    return traced_sums.loc[in_model & ~only_gathers, "step"]


def kernel_times(recording: Recording, traced: pd.DataFrame) -> pd.DataFrame:
    """For each of those steps, averaged over the ranks. It has no columns on a CPU.

    `PHASE_compute_ns` is the phase's kernels without its collectives, and `PHASE_attention_ns` a
    part of that. `PHASE_idle_ns` is the time in which the GPU waited for the host. `host_busy_ns`
    is the like kernels between the phases. `launch_wait_ns` is the most that ranks can have waited
    for another's launch gaps.
    """
    sums, totals = recording.kernel_sums, recording.kernel_totals
    if totals.empty:
        return pd.DataFrame(index=traced.index)
    rows, sums_ns = positions(traced, sums), floats(sums["total_ns"])
    is_idle, is_collective, is_attention, is_copy = (
        (sums["kernel_class"] == c).to_numpy() for c in ("idle", "collective", "attention", "copy")
    )

    def summed(chosen: NDArray[np.bool_], values: Floats = sums_ns) -> Floats:
        return np.bincount(rows[chosen] + 1, values[chosen], len(traced) + 1)[1:].astype(float)

    in_graphs, in_all = (by_step(traced, totals, name) for name in ("graph_kernels", "kernels"))
    graph_share = in_graphs / np.maximum(in_all, 1)
    times, in_phases_ns = {}, np.zeros(len(traced))
    for phase in PHASES:
        is_inside = (sums["phase"] == phase).to_numpy()
        times[f"{phase}_compute_ns"] = summed(is_inside & ~is_idle & ~is_collective)
        times[f"{phase}_attention_ns"] = summed(is_inside & is_attention)
        working_ns = summed(is_inside & ~is_idle)
        kernels = summed(is_inside & ~is_idle & ~is_copy, floats(sums["kernels"]))
        # Only the events see the wait for a phase's first kernel, and that after its last.
        by_events_ns = (floats(traced[f"{phase}_ns"]) - working_ns) * (kernels > 0)
        waited_ns = np.fmax(summed(is_inside & is_idle), by_events_ns)
        graph_gaps_ns = GRAPH_GAP_NS * kernels * graph_share
        times[f"{phase}_idle_ns"] = np.maximum(waited_ns - graph_gaps_ns, 0)
        in_phases_ns += working_ns
    if recording.facts.traits.drafts_on_host:  # the GPU then waits for the lookup, not for a launch
        times["draft_idle_ns"] *= 0

    calls = recording.traced_sums[recording.traced_sums["phase"] == "host"]
    calls_ns = by_step(traced, calls, "exposed_ns")
    ranks = np.maximum(by_step(traced, totals.assign(ranks=1), "ranks"), 1)
    busy_ns = by_step(traced, totals, "busy_ns") / ranks
    times["host_busy_ns"] = np.maximum(np.round(busy_ns - in_phases_ns - calls_ns), 0)

    # A rank that is launched late idles, while the others spin in the next collective.
    most_idle_ns = np.zeros(len(traced) + 1)
    np.maximum.at(most_idle_ns, positions(traced, totals) + 1, floats(totals["idle_ns"]))
    lacking = lacks_full_graph(traced, recording.facts)
    is_unknown = traced["graph_mode"].isna()
    gaps_ns = sum(times[f"{p}_idle_ns"] * (lacking[p] | is_unknown).to_numpy() for p in lacking)
    excess_ns = most_idle_ns[1:] - by_step(traced, totals, "idle_ns") / ranks
    times["launch_wait_ns"] = np.minimum(excess_ns, gaps_ns * (ranks - 1))
    return pd.DataFrame(times)


def idle_assumption(recording: Recording, traced: pd.DataFrame) -> Reason | None:
    """What the idle times of `kernel_times` rest on, besides measurement."""
    totals = recording.kernel_totals
    if not totals.loc[totals["step"].isin(traced["step"]), "graph_kernels"].any():
        return None
    return Why.GRAPH_GAPS(GRAPH_GAP_NS / 1000)


def positions(steps: pd.DataFrame, rows: pd.DataFrame) -> NDArray[np.intp]:
    """Where each row's step is in `steps`, or -1."""
    return np.asarray(pd.Index(steps["step"]).get_indexer(pd.Index(rows["step"])))


def by_step(steps: pd.DataFrame, rows: pd.DataFrame, column: str) -> Floats:
    """For each of the steps, the column's sum over its rows."""
    sums = np.bincount(positions(steps, rows) + 1, floats(rows[column]), len(steps) + 1)
    return sums[1:].astype(float)


def at_like_load_ms(first: pd.DataFrame, second: pd.DataFrame) -> tuple[float, float] | None:
    """The median step of each, at the loads that both have, weighted by the scarcer side."""

    def by_load(steps: pd.DataFrame) -> pd.DataFrame:
        steps = steps[steps["step_ns"] > 0]
        loads = load_cells(steps).assign(
            drafts=steps["drafts"] > 0, mode=steps["graph_mode"].cat.codes, ns=steps["step_ns"]
        )
        return loads.groupby(["batch", "context", "drafts", "mode"])["ns"].agg(["median", "size"])

    both = by_load(first).join(by_load(second).add_suffix("_second"), how="inner")
    weights = both[["size", "size_second"]].min(axis=1)
    weights = weights.where(weights >= FEWEST_STEPS, 0)
    if not weights.sum():
        return None
    first_ns, second_ns = np.average(both[["median", "median_second"]], axis=0, weights=weights)
    return float(first_ns) / NS_PER_MS, float(second_ns) / NS_PER_MS
