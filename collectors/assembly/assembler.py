"""Putting the records that several processes make of one step together, by the step's key."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from specprof.collectors.assembly.step_rows import (
    TableRows,
    count_rows,
    mark_rows,
    timing_rows,
    uncounted,
)
from specprof.collectors.channel.base import Channel
from specprof.collectors.channel.messages import Counts, Timing
from specprof.collectors.probe.ring import HOOKED
from specprof.model.tables import Rows, Tables

MOST_PENDING_STEPS = 4096

SeeStep = Callable[[int, Counts, Mapping[int, Timing]], None]  # its number, and timings by rank


@dataclass
class PendingStep:
    number: int = 0
    counts: Counts | None = None
    timings: dict[int, Timing] = field(default_factory=dict)


class Assembler:
    """Counts become rows at once. A step's times follow when every rank has reported it."""

    def __init__(self, replica: int = 0, numbers: Iterator[int] | None = None) -> None:
        """The assemblers of a server's replicas share their step `numbers`."""
        self.rank_count: int | None = None  # unknown until every process is hooked
        self.lacks_ranks = False  # then steps are marked, for merging with those of the others
        self.has_scheduler = True  # or else nothing here counts, and steps have only times
        self.see_whole_step: SeeStep | None = None
        self._pending: dict[int, PendingStep] = {}
        self._replica, self._numbers = replica, numbers or itertools.count()
        self._tables: defaultdict[str, list[Rows]] = defaultdict(list)

    def add_counts(self, counts: Counts) -> None:
        earlier = self._pending.get(counts.key)
        if earlier is not None and earlier.counts is not None:
            self._retire(counts.key)
        step = self._pending.setdefault(counts.key, PendingStep())
        step.number, step.counts = next(self._numbers), counts
        self._keep(count_rows(step.number, counts, self._replica))
        self._settle(counts.key)

    def add_timing(self, rank: int, timing: Timing) -> None:
        # Keys can repeat, as when the same prompt comes twice.
        earlier = self._pending.get(timing.key)
        if earlier is not None and (
            rank in earlier.timings
            or (earlier.counts is not None and earlier.counts.at_ns < timing.start_ns)
        ):
            self._retire(timing.key)
        timings = self._pending.setdefault(timing.key, PendingStep()).timings
        timings[rank] = timing
        if not self.has_scheduler and len(timings) == self.rank_count:
            self.add_counts(uncounted(timing))
        else:
            self._settle(timing.key)

    def finish(self) -> None:
        for key in list(self._pending):
            self._retire(key)

    def take(self) -> Tables:
        tables, self._tables = self._tables, defaultdict(list)
        return tables

    def _settle(self, key: int) -> None:
        step = self._pending[key]
        if step.counts is not None and len(step.timings) == self.rank_count:
            self._retire(key)
            self._forget_uncounted(min((t.start_ns for t in step.timings.values()), default=0))
        elif len(self._pending) > MOST_PENDING_STEPS:
            self._retire(next(iter(self._pending)))

    def _forget_uncounted(self, before_ns: int) -> None:
        """Results arrive in order, so an older step that has none was never counted."""
        for key, step in list(self._pending.items()):
            if step.counts is None and all(t.at_ns <= before_ns for t in step.timings.values()):
                del self._pending[key]

    def _retire(self, key: int) -> None:
        step = self._pending.pop(key)
        if step.counts is not None and (step.timings or self.rank_count == 0):
            has_every_rank = len(step.timings) == self.rank_count
            self._keep(timing_rows(step.number, step.counts, step.timings, has_every_rank))
            if has_every_rank and (self.lacks_ranks or not self.has_scheduler):
                self._keep(mark_rows(step.number, step.counts, step.timings))
            if has_every_rank and self.see_whole_step is not None:
                self.see_whole_step(step.number, step.counts, step.timings)

    def _keep(self, rows: TableRows) -> None:
        for table, array in rows:
            if len(array):
                self._tables[table].append(array)


class Replicas:
    """An assembler for each data-parallel replica, of which most servers have one.

    Each takes its own steps, and its first process has their counts.
    """

    def __init__(self, has_scheduler: bool = True, see_whole_step: SeeStep | None = None) -> None:
        self.ranks_each = 1
        self._has_scheduler, self._see_whole_step = has_scheduler, see_whole_step
        self._assemblers: dict[int, Assembler] = {}
        self._counting: dict[int, Channel] = {}
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self._assemblers)

    def add(self, channel: Channel) -> None:
        if channel.replica not in self._assemblers:
            assembler = Assembler(channel.replica, self._numbers)
            assembler.has_scheduler = self._has_scheduler
            assembler.see_whole_step = self._see_whole_step
            self._assemblers[channel.replica], self._counting[channel.replica] = assembler, channel

    def rank_of(self, channel: Channel) -> int | None:
        """Within the whole server. Replicas without a common process group each count from 0."""
        if channel.rank is None or not (channel.replica or len(self) > 1):
            return channel.rank
        return channel.rank % self.ranks_each + channel.replica * self.ranks_each

    def expect(self, channels: Sequence[Channel]) -> None:
        """A replica that has had no request may not be hooked yet. The others need not wait."""
        for replica, assembler in self._assemblers.items():
            own = [channel for channel in channels if channel.replica == replica]
            if all(channel.state == HOOKED for channel in own):
                assembler.rank_count = sum(channel.rank is not None for channel in own)
                assembler.lacks_ranks = assembler.rank_count < self.ranks_each

    def take_in(self, channel: Channel, record: Counts | Timing) -> None:
        assembler, rank = self._assemblers[channel.replica], self.rank_of(channel)
        if isinstance(record, Timing):
            if rank is not None:
                assembler.add_timing(rank, record)
        elif channel is self._counting[channel.replica]:
            assembler.add_counts(record)

    def counting_channel(self, replica: int) -> Channel:
        return self._counting[replica]

    def finish(self) -> None:
        for assembler in self._assemblers.values():
            assembler.finish()

    def take(self) -> Tables:
        tables: defaultdict[str, list[Rows]] = defaultdict(list)
        for assembler in self._assemblers.values():
            for name, rows in assembler.take().items():
                tables[name] += rows
        return tables
