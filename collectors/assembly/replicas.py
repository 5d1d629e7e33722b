"""Sorting the records of a server's processes into the steps of its data-parallel replicas."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from specprof.collectors.assembly.assembler import Assembler, BurstStep, SeeStep
from specprof.collectors.channel.base import Channel
from specprof.collectors.channel.messages import Counts, Timing
from specprof.collectors.probe.ring import HOOKED
from specprof.model.tables import Rows, Tables


class Replicas:
    """Most servers are one. Each takes its own steps, and its first process has their counts."""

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
            assembler = self._assemblers[channel.replica] = Assembler(
                channel.replica, self._numbers
            )
            assembler.has_scheduler = self._has_scheduler
            assembler.see_whole_step = self._see_whole_step
            self._counting[channel.replica] = channel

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

    @property
    def burst_steps(self) -> dict[int, dict[int, BurstStep]]:
        assemblers = self._assemblers.values()
        return {rank: steps for each in assemblers for rank, steps in each.burst_steps.items()}

    def finish(self) -> None:
        for assembler in self._assemblers.values():
            assembler.finish()

    def take(self) -> Tables:
        tables: defaultdict[str, list[Rows]] = defaultdict(list)
        for assembler in self._assemblers.values():
            for name, rows in assembler.take().items():
                tables[name] += rows
        return tables
