"""Steps and phases that nothing marks, estimated from the order in which work was launched.

A speculative step runs the target, then the kernels that accept or reject its draft, and then the
drafter. So model work between accepting and the next verify is drafting.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd

from specprof.collectors.engines.outline import MarkedStep, Outline, Stretch, flattened
from specprof.collectors.traces.events import FORMATS, LaunchKind, Trace
from specprof.collectors.traces.profile import PerEvent, positions_holding
from specprof.records import ABSENT, KernelClass, Phase

MODEL_WORK = (KernelClass.GEMM, KernelClass.COLLECTIVE)
LEAST_REGULAR_SHARE = 0.5  # of the steps, that must look as described above


class Launches(NamedTuple):
    """Those that ran anything, in order."""

    at_ns: PerEvent
    busy_ns: PerEvent
    is_graph: PerEvent
    runs_model: PerEvent
    accepts: PerEvent

    def only(self, chosen: PerEvent | slice) -> Launches:
        return Launches(*(column[chosen] for column in self))

    def between(self, start_ns: int, end_ns: int) -> Launches:
        return self.only(slice(*np.searchsorted(self.at_ns, [start_ns, end_ns])))

    def as_stretch(self, phase: Phase) -> list[Stretch]:
        """None if there is no launch."""
        if not len(self.at_ns):
            return []
        return [Stretch(int(self.at_ns[0]), int(self.at_ns[-1]) + 1, phase)]


def steps_by_order(trace: Trace) -> Outline | None:
    """The target is the last graph before accepting. It must be the longest of its step, which a
    piece of a piecewise graph is not.
    """
    for engine, trace_format in FORMATS.items():
        if not _accepting_kinds(trace, trace_format.accepting_kernels).any():
            continue
        launches = _launches(trace, trace_format.accepting_kernels)
        graphs = launches.only(launches.is_graph)
        lasts = np.unique(np.searchsorted(graphs.at_ns, launches.at_ns[launches.accepts])) - 1
        lasts = lasts[lasts >= 0]
        is_target = [
            graphs.busy_ns[last] > graphs.busy_ns[before + 1 : last].max(initial=0)
            for before, last in pairwise([-1, *lasts])
        ]
        if sum(is_target) <= max(LEAST_REGULAR_SHARE * len(lasts), 1):
            continue
        starts_ns = graphs.at_ns[lasts].tolist()
        return Outline(
            [MarkedStep(ns, ns + 1) for ns in starts_ns],
            [Stretch(ns, ns + 1, Phase.VERIFY) for ns in starts_ns],
            engine,
            states_kinds=False,
            verifies_drafts=True,
            estimated=frozenset({Phase.VERIFY}),
        )
    return None


def with_phases_by_order(trace: Trace, outline: Outline) -> Outline:
    """Only launches that are in no phase yet are given one."""
    launches = _launches(trace, FORMATS[str(outline.engine)].accepting_kernels)
    launches = launches.only(positions_holding(outline.stretches, launches.at_ns) == ABSENT)
    verifying = [each for each in outline.stretches if each.phase == Phase.VERIFY]
    gaps_ns = zip(
        [outline.steps[0].start_ns, *(each.end_ns for each in verifying)],
        [*(each.start_ns for each in verifying), outline.steps[-1].end_ns],
        strict=True,
    )
    steps_ns = np.array([step.start_ns for step in outline.steps])
    found = [each for gap in gaps_ns for each in _of_gap(launches.between(*gap), steps_ns)]
    if Phase.SAMPLE in outline.phases:
        found = [each for each in found if each.phase != Phase.SAMPLE]
    return outline._replace(
        stretches=flattened(outline.stretches + found),
        estimated=outline.estimated | {each.phase for each in found},
    )


def _of_gap(gap: Launches, steps_ns: PerEvent) -> Iterator[Stretch]:
    """What lies between one verify and the next."""
    if len(accepting := np.flatnonzero(gap.accepts)):
        # Some runners leave the target's logits until they sample.
        sample_at = _after_last(gap.runs_model[: accepting[0]])
        draft_at = int(accepting[-1]) + 1
    elif gap.is_graph.any():
        sample_at, draft_at = 0, int(gap.is_graph.argmax())
    else:
        return
    yield from gap.only(slice(sample_at)).as_stretch(Phase.VERIFY)
    yield from gap.only(slice(sample_at, draft_at)).as_stretch(Phase.SAMPLE)
    rest = gap.only(slice(draft_at, None))
    steps = np.searchsorted(steps_ns, rest.at_ns, side="right")
    for step in np.unique(steps):  # an engine may draft at both ends of a step
        own = rest.only(steps == step)
        yield from own.only(slice(_after_last(own.runs_model))).as_stretch(Phase.DRAFT)


def _after_last(is_chosen: PerEvent) -> int:
    return int(np.flatnonzero(is_chosen).max(initial=-1)) + 1


def _accepting_kinds(trace: Trace, pattern: str) -> PerEvent:
    return np.array([bool(pattern and re.match(pattern, kind.name)) for kind in trace.kinds], bool)


def _launches(trace: Trace, accepting_kernels: str) -> Launches:
    ids, first = np.unique(trace.launches[:, 0], return_index=True)
    launch, kind = pd.Index(ids).get_indexer(pd.Index(trace.work[:, 4])), trace.work[:, 2]

    def summed(values: PerEvent) -> PerEvent:
        return np.bincount(launch + 1, values, len(ids) + 1)[1:]

    is_model = np.array([each.meaning.kernel_class in MODEL_WORK for each in trace.kinds], bool)
    is_graph = trace.launches[first, 2] == LaunchKind.GRAPH
    every = Launches(
        at_ns=trace.launches[first, 1],
        busy_ns=summed(trace.work[:, 1]),
        is_graph=is_graph,
        runs_model=is_graph | (summed(is_model[kind]) > 0),
        accepts=summed(_accepting_kinds(trace, accepting_kernels)[kind]) > 0,
    )
    working = every.only(every.busy_ns > 0)
    return working.only(np.argsort(working.at_ns, kind="stable"))
