"""Giving each kernel the step and phase in which it was launched, and its share of the time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.collectors.engines.outline import Outline, Step, Stretch
from specprof.collectors.traces.events import LaunchKind, Trace
from specprof.records import ABSENT, Phase

Column = NDArray[Any]


class PlacedKernels(NamedTuple):
    """One value for each kernel, in order of start. A long trace has millions: hence columns."""

    start_ns: Column
    duration_ns: Column
    kind: Column
    stream: Column
    has_launch: Column
    in_graph: Column
    step: Column  # a position in the outline, or ABSENT
    stretch: Column  # likewise
    phase: Column


class PlacedLaunches(NamedTuple):
    step: Column
    is_graph: Column
    is_lost: Column  # the trace lacks its kernels


def place(trace: Trace, outline: Outline) -> tuple[PlacedKernels, PlacedLaunches]:
    """Every kernel of a graph carries the correlation id of the launch that replayed it."""
    order, start_ns = _working_order(trace)
    ids, first = np.unique(trace.launches[:, 0], return_index=True)
    launch_ns, launch_kind = trace.launches[first, 1], trace.launches[first, 2]
    launch_step = _holding(outline.steps, launch_ns)
    if trace.has_kernels:
        launch = _position(ids, trace.work[order, 4])
        step = _taken(launch_step, launch, ABSENT)
        stretch = _taken(_holding(outline.stretches, launch_ns), launch, ABSENT)
    else:  # gloo starts on a thread of its own, while the caller waits
        launch = np.full(len(order), ABSENT, np.int32)
        step, stretch = _holding(outline.steps, start_ns), _holding(outline.stretches, start_ns)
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


def _working_order(trace: Trace) -> tuple[Column, Column]:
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


def own_and_gap_ns(start_ns: Column, duration_ns: Column) -> tuple[Column, Column]:
    """The time that each adds to the union of those before it, and the idle time before it."""
    reached_ns = np.maximum.accumulate(start_ns + duration_ns)
    advance_ns = np.diff(reached_ns, prepend=start_ns[:1])
    own_ns = np.minimum(advance_ns, duration_ns, out=reached_ns)
    advance_ns -= own_ns
    return own_ns, advance_ns


def covered_ns(placed: PlacedKernels, chosen: Column, starts_ns: Column, ends_ns: Column) -> Column:
    """For how long in each interval one of the chosen kernels was running."""
    if not len(starts_ns) or not chosen.any():
        return np.zeros_like(starts_ns)
    began_ns, lasted_ns = placed.start_ns[chosen], placed.duration_ns[chosen]
    busy_ns = np.cumsum(own_and_gap_ns(began_ns, lasted_ns)[0])
    reached_ns = np.maximum.accumulate(began_ns + lasted_ns)

    def busy_until_ns(times_ns: Column) -> Column:
        at = np.searchsorted(began_ns, times_ns, side="right") - 1
        return np.where(at < 0, 0, busy_ns[at] - np.maximum(reached_ns[at] - times_ns, 0))

    covered: Column = busy_until_ns(ends_ns) - busy_until_ns(starts_ns)
    return covered


def _holding(intervals: Sequence[Step] | Sequence[Stretch], times_ns: Column) -> Column:
    edges_ns = np.array([interval[:2] for interval in intervals], np.int64).reshape(-1, 2)
    at = (np.searchsorted(edges_ns[:, 0], times_ns, side="right") - 1).astype(np.int32)
    at[times_ns >= _taken(edges_ns[:, 1], at, 0)] = ABSENT
    return at


def _position(ordered: Column, wanted: Column) -> Column:
    at = np.searchsorted(ordered, wanted).astype(np.int32)
    at[(at == len(ordered)) | (_taken(ordered, at, 0) != wanted)] = ABSENT
    return at


def _taken(values: Column, positions: Column, otherwise: int) -> Column:
    """`otherwise` stands one past the end, which is also where ABSENT points."""
    return np.append(values, np.array(otherwise, values.dtype))[positions]
