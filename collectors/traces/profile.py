"""What one rank did in each step. This is all that is kept of its trace.

Each kernel is placed in the step and phase in which it was launched, and then they are added up.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.collectors.engines.outline import MarkedStep, Outline, Stretch
from specprof.collectors.traces.events import KernelKind, LaunchKind, Trace
from specprof.records import ABSENT, KernelClass, Phase

KEPT_KERNELS = 500_000  # over all ranks, one by one. The sums cover every kernel.
MOST_UNPAIRED = 0.05  # of a step's kernels and launches
KERNEL_COLUMNS = ("step", "phase", "stream", "kind", "in_graph", "start_ns", "duration_ns")

PerEvent = NDArray[Any]


class RankProfile(NamedTuple):
    """Every frame has a `step`: a position in the outline, or ABSENT outside every step."""

    names: list[str]  # of the kinds of kernel
    kernels: pd.DataFrame
    class_sums: pd.DataFrame
    totals: pd.DataFrame
    calls: pd.DataFrame
    stretches: pd.DataFrame  # on the device's clock where there are kernels

    def renumbered(self, numbers: Mapping[int, int], later_ns: int) -> RankProfile:
        def moved(frame: pd.DataFrame) -> pd.DataFrame:
            frame = frame.assign(step=frame["step"].map(numbers).fillna(ABSENT).astype(np.int64))
            if "start_ns" in frame:
                frame["start_ns"] += later_ns
            return frame

        return self._with_each(moved)

    def of_steps(self, steps: Collection[int]) -> RankProfile:
        return self._with_each(lambda frame: frame[frame["step"].isin(steps)])

    def _with_each(self, change: Callable[[pd.DataFrame], pd.DataFrame]) -> RankProfile:
        return RankProfile(self.names, *map(change, self[1:]))

    def shortened(self, rank_count: int) -> RankProfile:
        return self._replace(kernels=self.kernels.head(KEPT_KERNELS // rank_count).copy())


class PlacedKernels(NamedTuple):
    """One value for each kernel, in order of start. A long trace has millions: hence columns."""

    start_ns: PerEvent
    duration_ns: PerEvent
    kind: PerEvent
    stream: PerEvent
    has_launch: PerEvent
    in_graph: PerEvent
    step: PerEvent  # a position in the outline, or ABSENT
    stretch: PerEvent  # likewise
    phase: PerEvent


class PlacedLaunches(NamedTuple):
    step: PerEvent
    is_graph: PerEvent
    is_lost: PerEvent  # the trace lacks its kernels


def profile_of(trace: Trace, outline: Outline) -> RankProfile:
    placed, launches = _place(trace, outline)
    trace.work = trace.launches = np.zeros((0, 0), np.int64)  # the largest thing in memory
    classes = np.array([kind.meaning.kernel_class for kind in trace.kinds], np.int8)[placed.kind]
    kernels = pd.DataFrame({name: getattr(placed, name)[:KEPT_KERNELS] for name in KERNEL_COLUMNS})
    kernels["kernel_class"] = classes[:KEPT_KERNELS]
    totals = _totals(placed, launches, classes, len(outline.steps))
    class_sums, stretches = _device_phases(placed, classes)
    if not trace.has_kernels:
        totals, class_sums, stretches = totals[:0], class_sums[:0], _host_phases(outline)
    elif len(lookups := _drafting_on_host(outline, placed, stretches)):
        stretches = pd.concat([stretches, lookups]).sort_values("start_ns", kind="stable")
    names, calls = [kind.name for kind in trace.kinds], _calls(placed, classes, trace.kinds)
    return RankProfile(names, kernels, class_sums, totals, calls, stretches)


def torn_steps(totals: pd.DataFrame) -> pd.Series:
    """Those in which the profiler lost kernels, or did not match them to their launches."""
    unpaired = totals["lost_launches"] + totals["stray_kernels"]
    is_torn = (totals["lost_graphs"] > 0) | (unpaired > MOST_UNPAIRED * totals["kernels"])
    return totals.loc[is_torn, "step"]


def _totals(
    placed: PlacedKernels, launches: PlacedLaunches, classes: PerEvent, step_count: int
) -> pd.DataFrame:
    def by_step(steps: PerEvent, values: PerEvent) -> PerEvent:
        return np.bincount(steps + 1, values, step_count + 1).astype(np.int64)

    is_kernel = classes != KernelClass.COPY
    own_ns, gap_ns = _own_and_gap_ns(placed.start_ns, placed.duration_ns)
    # A kernel without its launch has no step, so it counts against the one that ran before it.
    latest_step = np.maximum.accumulate(placed.step)
    columns = {
        "step": np.arange(ABSENT, step_count),
        "kernels": by_step(placed.step, is_kernel),
        "kernel_ns": by_step(placed.step, placed.duration_ns * is_kernel),
        "graph_launches": by_step(launches.step, launches.is_graph),
        "graph_kernels": by_step(placed.step, is_kernel & placed.in_graph),
        "graph_kernel_ns": by_step(placed.step, placed.duration_ns * (is_kernel & placed.in_graph)),
        "busy_ns": by_step(placed.step, own_ns),
        "idle_ns": by_step(placed.step, gap_ns),
        "lost_launches": by_step(launches.step, launches.is_lost),
        "lost_graphs": by_step(launches.step, launches.is_lost & launches.is_graph),
        "stray_kernels": by_step(latest_step, is_kernel & ~placed.has_launch),
    }
    return pd.DataFrame(columns)


def _device_phases(placed: PlacedKernels, classes: PerEvent) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A stretch runs from its first kernel to its last. Time that kernels share counts once."""
    inside = placed.stretch != ABSENT
    stretch, start_ns = placed.stretch[inside], placed.start_ns[inside]
    own_ns, gap_ns = _own_and_gap_ns(start_ns, placed.duration_ns[inside])
    gap_ns[np.diff(stretch, prepend=ABSENT) != 0] = 0  # that is time between phases
    size, width = int(stretch.max(initial=-1)) + 1, len(KernelClass)
    cell = stretch * width + classes[inside]
    counts = np.bincount(cell, minlength=size * width).reshape(size, width)
    times_ns = np.bincount(cell, own_ns, size * width).astype(np.int64).reshape(size, width)
    times_ns[:, KernelClass.IDLE] = np.bincount(stretch, gap_ns, size)

    used, first = np.unique(stretch, return_index=True)
    where = pd.DataFrame({"step": placed.step[inside][first], "phase": placed.phase[inside][first]})
    stretches = where.assign(start_ns=start_ns[first], duration_ns=times_ns[used].sum(axis=1))
    by_class = pd.concat(
        where.assign(kernel_class=int(c), kernels=counts[used, c], total_ns=times_ns[used, c])
        for c in KernelClass
    )
    by_class = by_class[(by_class["kernels"] > 0) | (by_class["total_ns"] > 0)]
    return by_class.groupby(["step", "phase", "kernel_class"]).sum().reset_index(), stretches


def _host_phases(outline: Outline) -> pd.DataFrame:
    starts_ns, ends_ns, phases = np.array(outline.stretches, np.int64).reshape(-1, 3).T
    steps = positions_holding(outline.steps, starts_ns)
    frame = pd.DataFrame({"step": steps, "phase": phases, "start_ns": starts_ns}, dtype=np.int64)
    return frame.assign(duration_ns=ends_ns - starts_ns)[frame["step"] != ABSENT]


def _drafting_on_host(outline: Outline, placed: PlacedKernels, busy: pd.DataFrame) -> pd.DataFrame:
    """A lookup launches nothing. It counts from when the GPU has ended the `busy` stretches."""
    drafts = _host_phases(outline)
    drafts = drafts[(drafts["phase"] == Phase.DRAFT) & ~drafts.index.isin(placed.stretch)]
    busy = busy.sort_values("start_ns")
    ends_ns = drafts["start_ns"] + drafts["duration_ns"]
    done_ns = (busy["start_ns"] + busy["duration_ns"]).cummax().to_numpy()
    latest = np.searchsorted(busy["start_ns"], ends_ns) - 1
    starts_ns = np.maximum(drafts["start_ns"], _taken(done_ns, latest, 0))
    is_exposed = (ends_ns > starts_ns) & (latest >= 0)
    return drafts.assign(start_ns=starts_ns, duration_ns=ends_ns - starts_ns)[is_exposed]


def _calls(placed: PlacedKernels, classes: PerEvent, kinds: list[KernelKind]) -> pd.DataFrame:
    rows = np.flatnonzero(classes == KernelClass.COLLECTIVE)
    kernels = pd.DataFrame({name: getattr(placed, name)[rows] for name in KERNEL_COLUMNS})
    is_compute = (classes != KernelClass.COLLECTIVE) & (classes != KernelClass.COPY)
    starts_ns = placed.start_ns[rows]
    kernels["hidden_ns"] = _covered_ns(
        placed, is_compute, starts_ns, starts_ns + placed.duration_ns[rows]
    )
    places = pd.Series(classes != KernelClass.COPY, dtype=np.int32).groupby(placed.stream).cumsum()
    kernels["place"] = places.to_numpy()[rows]
    return as_calls(kernels, kinds)


def as_calls(kernels: pd.DataFrame, kinds: list[KernelKind]) -> pd.DataFrame:
    """From the kernels of collectives. Besides KERNEL_COLUMNS, each has its `place` among the
    kernels of its stream, and the `hidden_ns` in which a compute kernel ran too.
    """
    about = pd.DataFrame(
        [(k.meaning.op or 0, *k.meaning[2:], k.bytes, k.group, k.group_size) for k in kinds],
        columns=["op", "is_fused", "is_piece", "bytes", "group", "group_size"],
        dtype=np.int64,
    )
    own = kernels[[*KERNEL_COLUMNS, "place", "hidden_ns"]].reset_index(drop=True)
    calls = pd.concat([about.iloc[own["kind"]].reset_index(drop=True), own], axis=1)
    if calls["is_piece"].any():
        calls = _joined(calls.sort_values("stream", kind="stable")).sort_index()
    exposed_ns = (calls["duration_ns"] - calls["hidden_ns"]).clip(lower=0)
    return calls.drop(columns=["is_piece", "stream", "place", "hidden_ns"]).assign(
        exposed_ns=exposed_ns
    )


def _joined(calls: pd.DataFrame) -> pd.DataFrame:
    """Some calls are a run of kernels on one stream, with only copies between them."""
    is_piece, is_next = calls["is_piece"].to_numpy(bool), calls["place"].diff().to_numpy() == 1
    is_alike = (calls[["step", "phase", "stream"]].diff() == 0).all(axis=1).to_numpy()
    begins = np.flatnonzero(~(is_piece & np.roll(is_piece, 1) & is_next & is_alike))
    ends_ns = np.maximum.reduceat((calls["start_ns"] + calls["duration_ns"]).to_numpy(), begins)
    hidden_ns = np.add.reduceat(calls["hidden_ns"].to_numpy(), begins)
    calls = calls.iloc[begins]
    return calls.assign(duration_ns=ends_ns - calls["start_ns"], hidden_ns=hidden_ns)


def _place(trace: Trace, outline: Outline) -> tuple[PlacedKernels, PlacedLaunches]:
    """Every kernel of a graph carries the correlation id of the launch that replayed it."""
    order, start_ns = _working_order(trace)
    ids, first = np.unique(trace.launches[:, 0], return_index=True)
    launch_ns, launch_kind = trace.launches[first, 1], trace.launches[first, 2]
    launch_step = positions_holding(outline.steps, launch_ns)
    if trace.has_kernels:
        launch = _position(ids, trace.work[order, 4])
        step = _taken(launch_step, launch, ABSENT)
        stretch = _taken(positions_holding(outline.stretches, launch_ns), launch, ABSENT)
    else:  # gloo starts on a thread of its own, while the caller waits
        launch = np.full(len(order), ABSENT, np.int32)
        step, stretch = (
            positions_holding(outline.steps, start_ns),
            positions_holding(outline.stretches, start_ns),
        )
    stretch[step == ABSENT] = ABSENT
    phases = np.array([stretch.phase for stretch in outline.stretches], np.int8)
    is_lost = launch_kind != LaunchKind.COPY
    is_lost[launch[launch != ABSENT]] = False
    placed = PlacedKernels(
        start_ns=start_ns,
        duration_ns=trace.work[order, 0] + trace.work[order, 1] - start_ns,
        kind=trace.work[order, 2].astype(np.int32),
        stream=trace.work[order, 3].astype(np.uint32),
        has_launch=launch != ABSENT,
        in_graph=_taken(launch_kind == LaunchKind.GRAPH, launch, False),
        step=step,
        stretch=stretch,
        phase=_taken(phases, stretch, Phase.HOST),
    )
    return placed, PlacedLaunches(launch_step, launch_kind == LaunchKind.GRAPH, is_lost)


def _working_order(trace: Trace) -> tuple[PerEvent, PerEvent]:
    """The rows of `trace.work` in the order in which they began to work, and when that was.

    Under programmatic dependent launch a kernel starts early, and waits for the one before it
    on its stream. One that ends first cannot have waited, so it keeps its start.
    """
    order = np.argsort(trace.work[:, 0], kind="stable")
    start_ns = trace.work[order, 0]
    if not trace.has_kernels:
        return order, start_ns
    end_ns, stream = start_ns + trace.work[order, 1], trace.work[order, 3]
    free_ns = pd.Series(end_ns).groupby(stream).cummax().groupby(stream).shift(fill_value=0)
    np.maximum(start_ns, free_ns.to_numpy(), out=start_ns, where=free_ns.to_numpy() <= end_ns)
    again = np.argsort(start_ns, kind="stable")
    return order[again], start_ns[again]


def _own_and_gap_ns(start_ns: PerEvent, duration_ns: PerEvent) -> tuple[PerEvent, PerEvent]:
    """The time that each adds to the union of those before it, and the idle time before it."""
    reached_ns = np.maximum.accumulate(start_ns + duration_ns)
    advance_ns = np.diff(reached_ns, prepend=start_ns[:1])
    own_ns = np.minimum(advance_ns, duration_ns, out=reached_ns)
    advance_ns -= own_ns
    return own_ns, advance_ns


def _covered_ns(
    placed: PlacedKernels, chosen: PerEvent, starts_ns: PerEvent, ends_ns: PerEvent
) -> PerEvent:
    """For how long in each interval one of the chosen kernels was running."""
    if not len(starts_ns) or not chosen.any():
        return np.zeros_like(starts_ns)
    began_ns, lasted_ns = placed.start_ns[chosen], placed.duration_ns[chosen]
    busy_ns = np.cumsum(_own_and_gap_ns(began_ns, lasted_ns)[0])
    reached_ns = np.maximum.accumulate(began_ns + lasted_ns)

    def busy_until_ns(times_ns: PerEvent) -> PerEvent:
        at = np.searchsorted(began_ns, times_ns, side="right") - 1
        return np.where(at < 0, 0, busy_ns[at] - np.maximum(reached_ns[at] - times_ns, 0))

    covered: PerEvent = busy_until_ns(ends_ns) - busy_until_ns(starts_ns)
    return covered


def positions_holding(
    intervals: Sequence[MarkedStep] | Sequence[Stretch], times_ns: PerEvent
) -> PerEvent:
    edges_ns = np.array([interval[:2] for interval in intervals], np.int64).reshape(-1, 2)
    at = (np.searchsorted(edges_ns[:, 0], times_ns, side="right") - 1).astype(np.int32)
    at[times_ns >= _taken(edges_ns[:, 1], at, 0)] = ABSENT
    return at


def _position(ordered: PerEvent, wanted: PerEvent) -> PerEvent:
    at = np.searchsorted(ordered, wanted).astype(np.int32)
    at[(at == len(ordered)) | (_taken(ordered, at, 0) != wanted)] = ABSENT
    return at


def _taken(values: PerEvent, positions: PerEvent, otherwise: int) -> PerEvent:
    """`otherwise` stands one past the end, which is also where ABSENT points."""
    return np.append(values, np.array(otherwise, values.dtype))[positions]
