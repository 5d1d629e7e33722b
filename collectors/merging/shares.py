"""What each recording has of each replica, and where its steps go in the merged one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from specprof.collectors.merging.alignment import FEWEST_STEPS, Alignment, Marks, align
from specprof.collectors.merging.inputs import Input, check_connected, different_runs
from specprof.errors import SpecprofError
from specprof.model.tables import Columns, Rows, chosen
from specprof.records import ABSENT

BY_STEPS, BY_WALL_CLOCK = "matched steps", "the wall clocks"
REFERENCE = "its own, which is the recording's"
NOTHING_IN_COMMON = f"they do not share {FEWEST_STEPS} steps with the same content and rhythm"
LARGE_PRIME = 1_000_003
TOKEN_COUNTS = ("request_steps", "drafts", "drafted", "accepted", "delivered")


@dataclass(eq=False)
class Share:
    """One node's ranks of one replica."""

    source: Input
    replica: int
    all_steps: Columns  # of `steps`, in order
    marks: Columns  # those of them that have one, with it
    own_ranks: list[int]
    # The steps that are used, by their own number. Each has a new one, and an offset of its clock.
    own: Rows = field(init=False)
    merged: Rows = field(init=False)
    offsets_ns: Rows = field(init=False)

    @property
    def ranks(self) -> list[int]:
        return [int(rank) for rank in self.merged_ranks(np.array(self.own_ranks, np.int64))]

    def merged_ranks(self, own: Rows) -> Rows:
        """A node without the scheduler does not know which replica it works for."""
        each = self.source.facts.ranks or 1
        return own % each + self.replica * each

    def renumbered(self, rows: Columns) -> Columns:
        """Those of the steps that are used, with the merged recording's numbers and clock."""
        at = np.minimum(np.searchsorted(self.own, rows["step"]), len(self.own) - 1)
        is_used = self.own[at] == rows["step"]
        rows, at = chosen(rows, is_used), at[is_used]
        rows["step"] = self.merged[at]
        for name in {"start_ns", "result_ns"} & set(rows):
            rows[name] = rows[name] - self.offsets_ns[at]
        if "rank" in rows:
            rows["rank"] = self.merged_ranks(rows["rank"])
        return rows


Replica = list[Share]  # the first one leads: the counts are its own


def match_shares(inputs: Sequence[Input]) -> list[Replica]:
    shares = [share for each in inputs for share in _shares_of(each)]
    counted: defaultdict[int, Replica] = defaultdict(list)
    for share in sorted(shares, key=lambda share: (share.replica, share.own_ranks)):
        if share.source.is_counted:
            counted[share.replica].append(share)
    replicas = [_with_lead_first(each) for each in counted.values()]
    for replica in replicas:
        _check_ranks(replica)
    check_connected(inputs)
    _number_steps([replica[0] for replica in replicas])
    for share in shares:
        candidates = [r for r in replicas if share in r or not share.source.is_counted]
        if share is not candidates[0][0]:
            _join(share, candidates)
    for replica in replicas:
        _check_ranks(replica)
    return replicas


def _shares_of(source: Input) -> list[Share]:
    steps, marks = source.table("steps"), source.table("step_marks")
    steps = chosen(steps, np.unique(steps["step"], return_index=True)[1])
    _, in_steps, in_marks = np.intersect1d(steps["step"], marks["step"], return_indices=True)
    marks = chosen(steps, in_steps) | chosen(marks, in_marks)
    numbers, each = np.unique(steps["replica"]).tolist(), source.facts.ranks or 1
    is_alone = source.facts.replicas == 1
    return [
        Share(
            source,
            max(number, 0),
            chosen(steps, steps["replica"] == number),
            chosen(marks, marks["replica"] == number),
            [rank for rank in source.node.ranks if is_alone or rank // each == number],
        )
        for number in numbers
    ]


def _with_lead_first(by_rank: Replica) -> Replica:
    """The longest, unless it counts otherwise than the first rank, as an adapter's others may."""
    first, lead = by_rank[0], max(by_rank, key=lambda share: len(share.all_steps["step"]))
    if lead is not first and (pairs := align(_marks(lead, True), _marks(first, True))):
        differences = (
            lead.marks[n][pairs.lead] != first.marks[n][pairs.other] for n in TOKEN_COUNTS
        )
        if any(each.any() for each in differences):
            lead = first
    return sorted(by_rank, key=lambda share: share is not lead)


def _check_ranks(replica: Replica) -> None:
    for a, b in combinations(replica, 2):
        if twice := set(a.ranks or [ABSENT]) & set(b.ranks or [ABSENT]):
            what = "the scheduler" if ABSENT in twice else f"rank {min(twice)}"
            raise SpecprofError(
                f"{a.source.name} and {b.source.name} both have {what}. "
                "Give one recording of each node."
            )


def _number_steps(leads: list[Share]) -> None:
    """Replicas share no step, so only their wall clocks can put them side by side."""
    reference = leads[0].source
    for source in (lead.source for lead in leads):
        source.clock_offset_ns = wall_offset_ns(source, reference)
        source.clock_from = REFERENCE if source is reference else BY_WALL_CLOCK
    times_ns = [
        np.maximum.accumulate(lead.all_steps["result_ns"]) - lead.source.clock_offset_ns
        for lead in leads
    ]
    for lead, own_ns in zip(leads[1:], times_ns[1:], strict=True):
        is_apart = own_ns[0] > times_ns[0][-1] + 60e9 or own_ns[-1] < times_ns[0][0] - 60e9
        if is_apart and lead.source is not reference:
            raise different_runs(
                reference, lead.source, "they are minutes apart, and share no step"
            )
    numbers = np.argsort(np.argsort(np.concatenate(times_ns), kind="stable"))
    ends = np.cumsum([len(each) for each in times_ns])
    for lead, merged in zip(leads, np.split(numbers, ends[:-1]), strict=True):
        lead.own, lead.merged = lead.all_steps["step"], merged
        lead.offsets_ns = np.full(len(merged), lead.source.clock_offset_ns)


def wall_offset_ns(source: Input, reference: Input) -> int:
    """Of its monotonic clock, if the two wall clocks agree."""
    return (reference.node.wall_ahead_ns or 0) - (source.node.wall_ahead_ns or 0)


def _join(share: Share, candidates: list[Replica]) -> None:
    found: list[tuple[Replica, Alignment]] = []
    for replica in candidates:
        has_counts = share.source.is_counted
        if alignment := align(_marks(replica[0], has_counts), _marks(share, has_counts)):
            found.append((replica, alignment))
    if not found:
        raise different_runs(candidates[0][0].source, share.source, NOTHING_IN_COMMON)
    replica, alignment = max(found, key=lambda pair: len(pair[1].lead))
    lead, source = replica[0], share.source
    if share not in replica:
        replica.append(share)
    share.replica, share.own = lead.replica, share.marks["step"][alignment.other]
    share.merged = lead.merged[np.searchsorted(lead.own, lead.marks["step"][alignment.lead])]
    share.offsets_ns = alignment.offsets_ns + lead.source.clock_offset_ns
    if not source.clock_from:
        source.clock_offset_ns = int(share.offsets_ns[len(share.own) // 2])
        source.clock_error_ns, source.clock_from = alignment.noise_ns, BY_STEPS


def _marks(share: Share, with_counts: bool) -> Marks:
    """Some engines' keys are only step numbers, which any run has."""
    keys = share.marks["key"]
    for name in ("kind", "batch", "tokens") if with_counts else ():
        keys = keys * LARGE_PRIME + share.marks[name]
    return Marks(keys, share.marks["at_ns"], share.marks["call_ns"])
