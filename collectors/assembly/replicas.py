"""Sorting the records of a server's processes into the steps of its data-parallel replicas."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from specprof.collectors.assembly.assembler import Assembler, BurstStep, SeeStep
from specprof.collectors.attach.channel import BaseLink
from specprof.collectors.attach.messages import Counts, Timing
from specprof.collectors.probe.ring import HOOKED
from specprof.recording.blocks import Rows


class Replicas:
    """Most servers are one. Each takes its own steps, and its first process has their counts."""

    def __init__(self, has_scheduler: bool = True, see_whole_step: SeeStep | None = None) -> None:
        self.ranks_each = 1
        self._has_scheduler, self._see_whole_step = has_scheduler, see_whole_step
        self._assemblers: dict[int, Assembler] = {}
        self._counting: dict[int, BaseLink] = {}
        self._numbers = itertools.count()

    def __len__(self) -> int:
        return len(self._assemblers)

    def add(self, link: BaseLink) -> None:
        if link.replica not in self._assemblers:
            assembler = self._assemblers[link.replica] = Assembler(link.replica, self._numbers)
            assembler.has_scheduler = self._has_scheduler
            assembler.see_whole_step = self._see_whole_step
            self._counting[link.replica] = link

    def rank_of(self, link: BaseLink) -> int | None:
        """Within the whole server. Replicas without a common process group each count from 0."""
        if link.rank is None or not (link.replica or len(self) > 1):
            return link.rank
        return link.rank % self.ranks_each + link.replica * self.ranks_each

    def expect(self, links: Sequence[BaseLink]) -> None:
        """A replica that has had no request may not be hooked yet. The others need not wait."""
        for replica, assembler in self._assemblers.items():
            own = [link for link in links if link.replica == replica]
            if all(link.state == HOOKED for link in own):
                assembler.rank_count = sum(link.rank is not None for link in own)
                assembler.lacks_ranks = assembler.rank_count < self.ranks_each

    def take_in(self, link: BaseLink, record: Counts | Timing) -> None:
        assembler, rank = self._assemblers[link.replica], self.rank_of(link)
        if isinstance(record, Timing):
            if rank is not None:
                assembler.add_timing(rank, record)
        elif link is self._counting[link.replica]:
            assembler.add_counts(record)

    def counting_link(self, replica: int) -> BaseLink:
        return self._counting[replica]

    @property
    def burst_steps(self) -> dict[int, dict[int, BurstStep]]:
        assemblers = self._assemblers.values()
        return {rank: steps for each in assemblers for rank, steps in each.burst_steps.items()}

    def finish(self) -> None:
        for assembler in self._assemblers.values():
            assembler.finish()

    def take(self) -> dict[str, list[Rows]]:
        tables: defaultdict[str, list[Rows]] = defaultdict(list)
        for assembler in self._assemblers.values():
            for name, rows in assembler.take().items():
                tables[name] += rows
        return tables
