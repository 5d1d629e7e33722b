"""Steps that every rank traced, as rows: checked and matched as a burst's are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from specprof.collectors.channel.messages import SINGLE, SPAN, StepSums, Timing, TracedStep
from specprof.collectors.probe.kernel_names import Meaning, meaning_of
from specprof.collectors.probe.tap.sums import COPY_NAMES, SINGLE_FIELDS
from specprof.collectors.traces.events import KernelKind
from specprof.collectors.traces.profile import RankProfile, as_calls
from specprof.collectors.traces.rows import checked_tables
from specprof.model.facts import Facts
from specprof.model.tables import Rows, Tables
from specprof.recording.limits import impossible_steps, without_steps
from specprof.records import KernelClass, Phase

OFF_CLOCK = "CUPTI's timestamps do not agree with the CUDA events"
CLASSES = len(KernelClass)
SEGMENT_END, CLASS_KERNELS, CLASS_NS = 1, slice(2, 2 + CLASSES), slice(2 + CLASSES, None)
SPARE_NS = 10**6
MOST_GRAPHS = 2**16


class TracedRows(NamedTuple):
    tables: Tables
    kernel_names: list[str]
    faults: dict[int, str]  # why each step that was left out cannot be trusted


def read_steps(
    steps: Sequence[TracedStep], ranks: Mapping[int, RankProfiles], facts: Facts
) -> TracedRows:
    by_rank: defaultdict[int, list[RankStep]] = defaultdict(list)
    members, faults = {}, {}
    for step in steps:
        own = {
            rank: RankStep(step.number, step.timings[rank], step.sums[rank]) for rank in step.sums
        }
        if not all(each.fits_its_events for each in own.values()):
            faults[step.number] = OFF_CLOCK
            continue
        members[step.number] = len(own)
        for rank, each in own.items():
            by_rank[rank].append(each)
    if not members:
        return TracedRows({}, facts.kernels, faults)
    profiles = {rank: ranks[rank].profile_of(own) for rank, own in sorted(by_rank.items())}
    tokens = {step.number: step.counts.tokens for step in steps}
    checked = checked_tables(profiles, members, tokens, facts)
    # In the order of their steps, so that a reader can take the latest alone.
    joined = {name: np.concatenate(parts) for name, parts in checked.tables.items() if parts}
    tables = {n: [rows[np.argsort(rows[:, 0], kind="stable")]] for n, rows in joined.items()}
    impossible = impossible_steps(tables)
    faults |= checked.faults | dict.fromkeys(impossible, "the kernels' times are impossible")
    return TracedRows(without_steps(tables, impossible), checked.kernel_names, faults)


class RankStep(NamedTuple):
    number: int  # the recording's step
    timing: Timing
    sums: StepSums

    @property
    def fits_its_events(self) -> bool:
        """A phase cannot compute for much longer than its whole step, unless a clock is off."""
        computing_ns = self.sums.segments[:, CLASS_NS][:, : KernelClass.COLLECTIVE].sum(axis=1)
        has_same_phases = len(self.sums.segments) == 2 * len(self.timing.spans) + 1
        return has_same_phases and computing_ns.max() <= 1.2 * self.timing.period[1] + SPARE_NS


class RankProfiles:
    """One rank's traced steps, in the shape that a burst's trace is reduced to."""

    def __init__(self, names: list[str]) -> None:
        """`names` grows as the probe meets new kernels."""
        self._names = names
        self._kinds: list[KernelKind] = []
        self._most_nodes: dict[int, int] = {}  # by graph
        self._most_graphs: dict[int, int] = {}  # that had kernels, by the replays in a step

    def profile_of(self, steps: Sequence[RankStep]) -> RankProfile:
        for at in range(len(self._kinds), len(self._names)):
            name = self._names[at]
            meaning = Meaning(KernelClass.COPY) if at in COPY_NAMES else meaning_of(name)
            self._kinds.append(KernelKind(name, meaning))
        classes = np.array([kind.meaning.kernel_class for kind in self._kinds], np.int64)
        singles = pd.DataFrame(
            np.concatenate([_singles(step) for step in steps]),
            columns=[*SINGLE_FIELDS, "step", "phase", "is_of_all"],
        )
        singles["kernel_class"] = classes[singles["kind"]]
        class_sums = pd.DataFrame(
            np.concatenate([_class_sums(step) for step in steps]),
            columns=["step", "phase", "kernel_class", "kernels", "total_ns"],
        )
        return RankProfile(
            names=self._names,
            kernels=singles[singles["is_of_all"] == 1],
            class_sums=class_sums,
            totals=self._totals(steps),
            calls=as_calls(singles[singles["kernel_class"] == KernelClass.COLLECTIVE], self._kinds),
            stretches=pd.DataFrame({"step": []}),  # the events give the phases
        )

    def _totals(self, steps: Sequence[RankStep]) -> pd.DataFrame:
        if len(self._most_nodes) > MOST_GRAPHS:
            self._most_nodes.clear()
        for _, _, sums in steps:
            _keep_largest(self._most_graphs, sums.header["replays"], len(sums.graphs))
            for _, graph, nodes in sums.graphs.tolist():
                _keep_largest(self._most_nodes, graph, nodes)
        totals = pd.DataFrame([step.sums.header for step in steps])
        lost = list(map(self._lost_graphs, steps))
        return totals.assign(
            step=[step.number for step in steps],
            graph_launches=totals["graphs"],
            lost_graphs=lost,
            lost_launches=lost,
        )

    def _lost_graphs(self, step: RankStep) -> int:
        """A graph may be empty, so a step is held against the fullest of its like."""
        header, graphs = step.sums.header, step.sums.graphs.tolist()
        expected = min(max(self._most_graphs[header["replays"]], 1), header["replays"])
        short = sum(nodes < self._most_nodes[graph] for _, graph, nodes in graphs)
        in_verify = step.sums.segments[_phases(step) == Phase.VERIFY, CLASS_KERNELS]
        lacks_pass = in_verify.size and not in_verify.any()
        return max(expected - len(graphs), 0) + short + int(lacks_pass)


def _keep_largest(most: dict[int, int], key: int, count: int) -> None:
    most[key] = max(most.get(key, 0), count)


def _phases(step: RankStep) -> Rows:
    """Of each segment."""
    phases = np.full(len(step.sums.segments), Phase.HOST, np.int64)
    phases[1::2] = step.timing.spans[:, SPAN["phase"]]
    return phases


def _class_sums(step: RankStep) -> Rows:
    kernels, times_ns = step.sums.segments[:, CLASS_KERNELS], step.sums.segments[:, CLASS_NS]
    at, classes = np.nonzero(kernels | times_ns)
    numbers = np.full(len(at), step.number)
    return np.stack(
        [numbers, _phases(step)[at], classes, kernels[at, classes], times_ns[at, classes]], axis=1
    )


def _singles(step: RankStep) -> Rows:
    singles = step.sums.singles
    rows = np.empty((len(singles), len(SINGLE) + 3), np.int64)
    rows[:, : len(SINGLE)] = singles
    rows[:, SINGLE["start_ns"]] += _later_ns(step)
    rows[:, -3], rows[:, -1] = step.number, step.sums.header["has_every_kernel"]
    rows[:, -2] = _phases(step)[singles[:, SINGLE["segment"]]]
    return rows


def _later_ns(step: RankStep) -> int:
    """From CUPTI's clock to the recording's. A phase's closing event follows its last kernel."""
    spans, last_ends_ns = step.timing.spans, step.sums.segments[1::2, SEGMENT_END]
    apart_ns = spans[:, SPAN["start_ns"]] + spans[:, SPAN["duration_ns"]] - last_ends_ns
    if last_ends_ns.any():
        return int(apart_ns[last_ends_ns > 0].min())
    starts_ns = step.sums.singles[:, SINGLE["start_ns"]]
    return step.timing.period[0] - int(starts_ns[0]) if len(starts_ns) else 0
