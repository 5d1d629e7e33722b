"""Asking py-spy what the server's Python does, for as long as its host time is large."""

from __future__ import annotations

import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from itertools import compress
from typing import Any

import numpy as np

from specprof.collectors.collector import Collector, Extension
from specprof.collectors.host_stacks.naming import name_functions
from specprof.collectors.host_stacks.py_spy import PySpyProfile, running_py_spy
from specprof.collectors.host_stacks.timing import (
    HOST_PHASES,
    PlacedStack,
    RankTimeline,
    by_majority,
    columns_of,
    has_host_time,
)
from specprof.errors import SpecprofError
from specprof.model.tables import Rows, Tables
from specprof.records import StepKind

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
LARGE_HOST_SHARE = 0.15
FEWEST_STEPS = 20
MOST_STEPS = 200
MOST_UNTIMED_STEPS = 4096


class RecentSteps:
    """How much of the latest decode steps went to host work and sampling."""

    def __init__(self) -> None:
        self._decode_steps: deque[int] = deque(maxlen=MOST_UNTIMED_STEPS)  # times come later
        self._step_ns: deque[int] = deque(maxlen=MOST_STEPS)
        self._host_ns: deque[int] = deque(maxlen=MOST_STEPS)

    @property
    def is_host_large(self) -> bool:
        has_enough = len(self._step_ns) >= FEWEST_STEPS
        return has_enough and sum(self._host_ns) > LARGE_HOST_SHARE * sum(self._step_ns)

    @property
    def step_ns(self) -> float:
        return sum(self._step_ns) / len(self._step_ns)

    def take(self, tables: Mapping[str, Sequence[Rows]]) -> None:
        steps, times, sums = (
            columns_of(tables, name) for name in ("steps", "step_times", "collective_sums")
        )
        self._decode_steps += steps["step"][steps["kind"] == StepKind.DECODE].tolist()
        in_host = np.isin(sums["phase"], HOST_PHASES)
        collectives_ns: Counter[int] = Counter()
        for step, total_ns in zip(sums["step"][in_host], sums["total_ns"][in_host], strict=True):
            collectives_ns[step] += int(total_ns)
        host_ns = times["step_ns"] - times["draft_ns"] - times["verify_ns"]
        usable = has_host_time(times) & np.isin(times["step"], self._decode_steps)
        for at in np.flatnonzero(usable)[-MOST_STEPS:]:
            self._step_ns.append(int(times["step_ns"][at]))
            self._host_ns.append(int(host_ns[at]) - collectives_ns[times["step"][at]])

    def forget(self) -> None:
        self._step_ns.clear()
        self._host_ns.clear()


class HostStacks(Extension):
    """Each round has a thread, so the recorder waits neither for py-spy nor for its parsing."""

    def __init__(self) -> None:
        self.fact: dict[str, Any] = {}
        self._recent = RecentSteps()
        self._round: threading.Thread | None = None
        self._rounds_left = MOST_ROUNDS
        self._polled: list[Tables] = []  # in this round
        self._of_rank: list[PlacedStack] = []
        self._of_scheduler: list[PlacedStack] = []
        self._is_on_device = False
        self._interrupted, self._has_last_rows = threading.Event(), threading.Event()

    def after_poll(self, collector: Collector, tables: Tables) -> None:
        self.take(tables)
        if tables.get("rank_steps") and not collector.has_ended and self.is_due():
            rank = int(columns_of(tables, "rank_steps")["rank"].min())
            processes = collector.processes
            if own := next((each for each in processes if each.rank == rank), None):
                schedulers = [p for p in processes if p.rank is None and p.replica == own.replica]
                self._start_round(rank, [each.pid for each in (own, *schedulers[:1])])
        collector.facts = collector.facts.updated({"host_functions": self.fact})

    def before_detach(self) -> None:
        self._interrupted.set()

    def after_detach(self, collector: Collector, tables: Tables) -> None:
        self.take(tables)
        self._has_last_rows.set()
        if self._round is not None:
            self._round.join(DETACH_S)
        collector.facts = collector.facts.updated({"host_functions": self.fact})

    def take(self, tables: Tables) -> None:
        if self._is_sampling():
            self._polled.append(tables)
        elif self._rounds_left and tables:
            self._recent.take(tables)

    def is_due(self) -> bool:
        if self._is_sampling() or not self._rounds_left or not self._recent.is_host_large:
            return False
        if self._recent.step_ns < SHORTEST_STEP_NS:
            self.fact = self.fact or {"problem": TOO_SHORT}
            return False
        return True

    def _start_round(self, rank: int, pids: Sequence[int]) -> None:
        """The rank's process, and then its scheduler's if that is another."""
        if self._round is None:
            self.fact = {"samples": 0}
        self._rounds_left -= 1
        self._recent.forget()
        self._round = threading.Thread(
            target=self._run_round, args=(rank, pids), name="py-spy", daemon=True
        )
        self._round.start()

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

    def _sample(self, pids: Sequence[int]) -> list[PySpyProfile]:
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

    def _add(
        self, rank: int, of_rank: PySpyProfile, of_scheduler: PySpyProfile | None = None
    ) -> None:
        tables: Tables = defaultdict(list)
        for polled in list(self._polled):
            for name, rows in polled.items():
                tables[name] += rows
        timeline = RankTimeline(tables, rank)
        self._is_on_device |= timeline.is_on_device
        self._of_rank += timeline.of_rank(of_rank)
        self._of_scheduler += timeline.of_scheduler(of_scheduler or PySpyProfile())
        is_host = [each.is_host for each in self._of_rank]
        if not self._is_on_device:  # there the same call can hide behind the forward pass, or not
            is_host = by_majority([each.stack for each in self._of_rank], is_host)
        self.fact = name_functions(
            list(compress(self._of_rank, is_host)),
            [each for each in self._of_scheduler if each.is_host],
        )
        if self.fact["samples"] >= ENOUGH_SAMPLES:
            self._rounds_left = 0
