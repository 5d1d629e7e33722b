"""What each recording has of each replica, and where its steps go in the merged one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from specprof.collectors.merging.alignment import FEWEST_STEPS, Alignment, StepMarks, align
from specprof.collectors.merging.node_recordings import (
    NodeRecording,
    check_connected,
    different_runs,
)
from specprof.errors import SpecprofError
from specprof.model.tables import Columns, Rows, chosen
from specprof.records import ABSENT

BY_STEPS, BY_WALL_CLOCK = "matched steps", "the wall clocks"
REFERENCE = "its own, which is the recording's"
NOTHING_IN_COMMON = f"they do not share {FEWEST_STEPS} steps with the same content and rhythm"
LARGE_PRIME = 1_000_003
TOKEN_COUNTS = ("request_steps", "drafts", "drafted", "accepted", "delivered")


@dataclass(eq=False)
class ReplicaPart:
    """One node's ranks of one replica."""

    recording: NodeRecording
    replica: int
    all_steps: Columns  # of `steps`, in order
    marks: Columns  # those of them that have one, with it
    own_ranks: list[int]
    # The steps that are used, by their own number. Each has a new one, and an offset of its clock.
    own_steps: Rows = field(init=False)
    merged_steps: Rows = field(init=False)
    offsets_ns: Rows = field(init=False)

    @property
    def ranks(self) -> list[int]:
        return [int(rank) for rank in self.merged_ranks(np.array(self.own_ranks, np.int64))]

    def merged_ranks(self, own: Rows) -> Rows:
        """A node without the scheduler does not know which replica it works for."""
        each = self.recording.facts.ranks or 1
        return own % each + self.replica * each

    def nearest_used(self, own_steps: Rows) -> Rows:
        """For each, the position of the first used step from there on, or else of the last."""
        return np.minimum(np.searchsorted(self.own_steps, own_steps), len(self.own_steps) - 1)

    def renumbered(self, rows: Columns) -> Columns:
        """Those of the steps that are used, with the merged recording's numbers and clock."""
        at = self.nearest_used(rows["step"])
        is_used = self.own_steps[at] == rows["step"]
        rows, at = chosen(rows, is_used), at[is_used]
        rows["step"] = self.merged_steps[at]
        for name in {"start_ns", "result_ns"} & set(rows):
            rows[name] = rows[name] - self.offsets_ns[at]
        if "rank" in rows:
            rows["rank"] = self.merged_ranks(rows["rank"])
        return rows


Replica = list[ReplicaPart]  # the first one leads: the counts are its own


def match_replicas(recordings: Sequence[NodeRecording]) -> list[Replica]:
    parts = [part for each in recordings for part in _parts_of(each)]
    counted: defaultdict[int, Replica] = defaultdict(list)
    for part in sorted(parts, key=lambda part: (part.replica, part.own_ranks)):
        if part.recording.is_counted:
            counted[part.replica].append(part)
    replicas = [_with_lead_first(each) for each in counted.values()]
    for replica in replicas:
        _check_ranks(replica)
    check_connected(recordings)
    _number_steps([replica[0] for replica in replicas])
    for part in parts:
        candidates = [r for r in replicas if part in r or not part.recording.is_counted]
        if part is not candidates[0][0]:
            _join(part, candidates)
    for replica in replicas:
        _check_ranks(replica)
    for part in parts:
        part.recording.ranks = sorted(part.recording.ranks + part.ranks)
    return replicas


def _parts_of(recording: NodeRecording) -> list[ReplicaPart]:
    steps, marks = recording.table("steps"), recording.table("step_marks")
    steps = chosen(steps, np.unique(steps["step"], return_index=True)[1])
    _, in_steps, in_marks = np.intersect1d(steps["step"], marks["step"], return_indices=True)
    marks = chosen(steps, in_steps) | chosen(marks, in_marks)
    numbers, each = np.unique(steps["replica"]).tolist(), recording.facts.ranks or 1
    is_alone = recording.facts.replicas == 1
    return [
        ReplicaPart(
            recording,
            max(number, 0),
            chosen(steps, steps["replica"] == number),
            chosen(marks, marks["replica"] == number),
            [rank for rank in recording.node.ranks if is_alone or rank // each == number],
        )
        for number in numbers
    ]


def _with_lead_first(by_rank: Replica) -> Replica:
    """The longest, unless it counts otherwise than the first rank, as an adapter's others may."""
    first, lead = by_rank[0], max(by_rank, key=lambda part: len(part.all_steps["step"]))
    if lead is not first and (pairs := align(_marks(lead, True), _marks(first, True))):
        differences = (
            lead.marks[n][pairs.lead] != first.marks[n][pairs.other] for n in TOKEN_COUNTS
        )
        if any(each.any() for each in differences):
            lead = first
    return sorted(by_rank, key=lambda part: part is not lead)


def _check_ranks(replica: Replica) -> None:
    for a, b in combinations(replica, 2):
        if twice := set(a.ranks or [ABSENT]) & set(b.ranks or [ABSENT]):
            what = "the scheduler" if ABSENT in twice else f"rank {min(twice)}"
            raise SpecprofError(
                f"{a.recording.name} and {b.recording.name} both have {what}. "
                "Give one recording of each node."
            )


def _number_steps(leads: list[ReplicaPart]) -> None:
    """Replicas share no step, so only their wall clocks can put them side by side."""
    reference = leads[0].recording
    for recording in (lead.recording for lead in leads):
        recording.clock_offset_ns = recording.wall_offset_ns(reference)
        recording.clock_from = REFERENCE if recording is reference else BY_WALL_CLOCK
    times_ns = [
        np.maximum.accumulate(lead.all_steps["result_ns"]) - lead.recording.clock_offset_ns
        for lead in leads
    ]
    for lead, own_ns in zip(leads[1:], times_ns[1:], strict=True):
        is_apart = own_ns[0] > times_ns[0][-1] + 60e9 or own_ns[-1] < times_ns[0][0] - 60e9
        if is_apart and lead.recording is not reference:
            raise different_runs(
                reference, lead.recording, "they are minutes apart, and share no step"
            )
    numbers = np.argsort(np.argsort(np.concatenate(times_ns), kind="stable"))
    ends = np.cumsum([len(each) for each in times_ns])
    for lead, merged in zip(leads, np.split(numbers, ends[:-1]), strict=True):
        lead.own_steps, lead.merged_steps = lead.all_steps["step"], merged
        lead.offsets_ns = np.full(len(merged), lead.recording.clock_offset_ns)


def _join(part: ReplicaPart, candidates: list[Replica]) -> None:
    found: list[tuple[Replica, Alignment]] = []
    for replica in candidates:
        has_counts = part.recording.is_counted
        if alignment := align(_marks(replica[0], has_counts), _marks(part, has_counts)):
            found.append((replica, alignment))
    if not found:
        raise different_runs(candidates[0][0].recording, part.recording, NOTHING_IN_COMMON)
    replica, alignment = max(found, key=lambda pair: len(pair[1].lead))
    lead, recording = replica[0], part.recording
    if part not in replica:
        replica.append(part)
    part.replica, part.own_steps = lead.replica, part.marks["step"][alignment.other]
    part.merged_steps = lead.merged_steps[
        np.searchsorted(lead.own_steps, lead.marks["step"][alignment.lead])
    ]
    part.offsets_ns = alignment.offsets_ns + lead.recording.clock_offset_ns
    if not recording.clock_from:
        recording.clock_offset_ns = int(part.offsets_ns[len(part.own_steps) // 2])
        recording.clock_error_ns, recording.clock_from = alignment.noise_ns, BY_STEPS


def _marks(part: ReplicaPart, with_counts: bool) -> StepMarks:
    """Some engines' keys are only step numbers, which any run has."""
    keys = part.marks["key"]
    for name in ("kind", "batch", "tokens") if with_counts else ():
        keys = keys * LARGE_PRIME + part.marks[name]
    return StepMarks(keys, part.marks["at_ns"], part.marks["call_ns"])
