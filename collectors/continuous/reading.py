"""Steps that every rank traced, as rows: checked and matched as a burst's are."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from specprof.collectors.channel.kernel_inbox import KernelInbox, StepSums
from specprof.collectors.channel.messages import Timing
from specprof.collectors.continuous.profiles import RankProfiles, RankStep
from specprof.collectors.traces.checking import checked_tables
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.recording.limits import impossible_steps, without_steps

OFF_CLOCK = "CUPTI's timestamps do not agree with the CUDA events"


class TracedStep(NamedTuple):
    number: int
    tokens: int
    timings: Mapping[int, Timing]  # by rank
    sums: Mapping[int, StepSums]


class TracedRows(NamedTuple):
    tables: Tables
    kernel_names: list[str]
    faults: dict[int, str]  # why each step that was left out cannot be trusted


class TracedStepReader:
    def __init__(self, inboxes: Mapping[int, KernelInbox]) -> None:
        self._ranks = {rank: RankProfiles(inbox.names) for rank, inbox in inboxes.items()}

    def read(self, steps: Sequence[TracedStep], facts: Facts) -> TracedRows:
        by_rank: defaultdict[int, list[RankStep]] = defaultdict(list)
        members, faults = {}, {}
        for step in steps:
            own = {
                rank: RankStep(step.number, step.timings[rank], step.sums[rank])
                for rank in step.sums
            }
            if not all(each.fits_its_events for each in own.values()):
                faults[step.number] = OFF_CLOCK
                continue
            members[step.number] = len(own)
            for rank, each in own.items():
                by_rank[rank].append(each)
        if not members:
            return TracedRows({}, facts.kernels, faults)
        profiles = {
            rank: self._ranks[rank].profile_of(own) for rank, own in sorted(by_rank.items())
        }
        tokens = {step.number: step.tokens for step in steps}
        checked = checked_tables(profiles, members, tokens, facts)
        # In the order of their steps, so that a reader can take the latest alone.
        joined = {name: np.concatenate(parts) for name, parts in checked.tables.items() if parts}
        tables = {n: [rows[np.argsort(rows[:, 0], kind="stable")]] for n, rows in joined.items()}
        impossible = impossible_steps(tables)
        faults |= checked.faults | dict.fromkeys(impossible, "the kernels' times are impossible")
        return TracedRows(without_steps(tables, impossible), checked.kernel_names, faults)
