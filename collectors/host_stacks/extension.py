"""An attachment that asks py-spy what the server's Python does while its host time is large."""

from __future__ import annotations

import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import compress
from typing import Any

from specprof.collectors.attach.local import LocalCollector
from specprof.collectors.host_stacks.naming import name_functions
from specprof.collectors.host_stacks.py_spy import Profile, running_py_spy
from specprof.collectors.host_stacks.timing import Placed, Timeline, columns_of
from specprof.collectors.host_stacks.trigger import Trigger
from specprof.collectors.host_stacks.votes import by_majority
from specprof.errors import SpecprofError
from specprof.model.tables import Tables

# py-spy writes only as it ends. Short rounds reach the file early, and stop when traffic does.
ROUND_S = 3
MOST_ROUNDS = 10
ENOUGH_SAMPLES = 1000
LONGEST_START_S = 10.0
LATE_STEPS_S = 0.5  # until the steps of a round's last samples have been polled
LAST_WORDS_S = 0.5  # for py-spy to write what it has
DETACH_S = 0.8
SHORTEST_STEP_NS = 2_000_000
TOO_SHORT = (
    "steps under 2 ms are too short to tell py-spy's samples of host work from those of the "
    "forward pass: run `py-spy record --nonblocking` on the server for all of them"
)


class AttachmentWithHostStacks(LocalCollector):
    def poll(self) -> Tables:
        tables = super().poll()
        self._sampler.take(tables)
        if tables.get("rank_steps") and not self.has_ended and self._sampler.is_due():
            rank = int(columns_of(tables, "rank_steps")["rank"].min())
            if (channel := self._ranks().get(rank)) is not None:
                apart = [
                    k for k in self._channels if k.rank is None and k.replica == channel.replica
                ]
                self._sampler.start_round(rank, [k.process.pid for k in (channel, *apart[:1])])
        self.facts = self.facts.updated({"host_functions": self._sampler.fact})
        return tables

    def detach(self) -> Tables:
        self._sampler.interrupt()
        tables: Tables = {}
        try:
            tables = super().detach()
        finally:
            self._sampler.finish(tables)
        self.facts = self.facts.updated({"host_functions": self._sampler.fact})
        return tables

    @cached_property
    def _sampler(self) -> HostSampler:
        return HostSampler()


class HostSampler:
    """Each round has a thread, so the recorder waits neither for py-spy nor for its parsing."""

    def __init__(self) -> None:
        self.fact: dict[str, Any] = {}
        self._trigger = Trigger()
        self._round: threading.Thread | None = None
        self._rounds_left = MOST_ROUNDS
        self._polled: list[Tables] = []  # in this round
        self._of_rank: list[Placed] = []
        self._of_scheduler: list[Placed] = []
        self._is_on_device = False
        self._interrupted, self._has_last_rows = threading.Event(), threading.Event()

    def take(self, tables: Tables) -> None:
        if self._is_sampling():
            self._polled.append(tables)
        elif self._rounds_left and tables:
            self._trigger.take(tables)

    def is_due(self) -> bool:
        if self._is_sampling() or not self._rounds_left or not self._trigger.is_host_large:
            return False
        if self._trigger.step_ns < SHORTEST_STEP_NS:
            self.fact = self.fact or {"problem": TOO_SHORT}
            return False
        return True

    def start_round(self, rank: int, pids: Sequence[int]) -> None:
        """The rank's process, and then its scheduler's if that is another."""
        if self._round is None:
            self.fact = {"samples": 0}
        self._rounds_left -= 1
        self._trigger.forget()
        self._round = threading.Thread(
            target=self._run_round, args=(rank, pids), name="py-spy", daemon=True
        )
        self._round.start()

    def interrupt(self) -> None:
        self._interrupted.set()

    def finish(self, last_tables: Tables) -> None:
        self.take(last_tables)
        self._has_last_rows.set()
        if self._round is not None:
            self._round.join(DETACH_S)

    def _is_sampling(self) -> bool:
        return self._round is not None and self._round.is_alive()

    def _run_round(self, rank: int, pids: Sequence[int]) -> None:
        try:
            profiles = self._sample(pids)
            self._has_last_rows.wait(LATE_STEPS_S)
            self._add(rank, *profiles)
        except SpecprofError as error:
            self._rounds_left = 0
            self.fact = {**self.fact, "problem": str(error)}
        finally:
            self._polled = []

    def _sample(self, pids: Sequence[int]) -> list[Profile]:
        with ExitStack() as stack:
            spies = [stack.enter_context(running_py_spy(pid, ROUND_S)) for pid in pids]
            # A py-spy that falls behind would go on until it had its number of samples.
            deadline_s = time.monotonic() + ROUND_S + LONGEST_START_S
            while any(spy.is_running for spy in spies) and time.monotonic() < deadline_s:
                if self._interrupted.wait(0.05):
                    break
            for spy in spies:
                spy.interrupt()
            deadline_s = time.monotonic() + LAST_WORDS_S
            return [spy.profile(deadline_s) for spy in spies]

    def _add(self, rank: int, of_rank: Profile, of_scheduler: Profile | None = None) -> None:
        tables: Tables = defaultdict(list)
        for polled in list(self._polled):
            for name, rows in polled.items():
                tables[name] += rows
        timeline = Timeline(tables, rank)
        self._is_on_device |= timeline.is_on_device
        self._of_rank += timeline.of_rank(of_rank)
        self._of_scheduler += timeline.of_scheduler(of_scheduler or Profile())
        is_host = [each.is_host for each in self._of_rank]
        if not self._is_on_device:  # there the same call can hide behind the forward pass, or not
            is_host = by_majority([each.stack for each in self._of_rank], is_host)
        self.fact = name_functions(
            list(compress(self._of_rank, is_host)),
            [each for each in self._of_scheduler if each.is_host],
        )
        if self.fact["samples"] >= ENOUGH_SAMPLES:
            self._rounds_left = 0
