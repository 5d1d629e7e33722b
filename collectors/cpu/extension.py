"""Adding samples of the server's waits for a core to a collector on this machine."""

from __future__ import annotations

import time
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from specprof.collectors.collector import Collector, Extension, ServerProcess
from specprof.collectors.cpu.cgroups import CpuCgroups, Throttling
from specprof.collectors.cpu.threads import (
    ProcessTimes,
    ThreadTimes,
    Unmeasured,
    allowed_cores,
    read_times,
    working_threads,
)
from specprof.model.state import State
from specprof.model.tables import Rows, Tables
from specprof.records import ABSENT

INTERVAL_S = 1.0
LARGEST_COST_SHARE = 0.01  # of a core. A server with thousands of threads is sampled less often
MOST_WAITING_ROWS = 1024  # of an idle server, the older ones go
MOST_MILLICORES = 10**9


class Reading(NamedTuple):
    at_ns: int
    times: ProcessTimes
    throttling: Throttling | None


class ProcessSampler:
    def __init__(self, process: ServerProcess, proc: Path) -> None:
        self._process, self._folder = process, proc / str(process.pid)
        self._cgroups = CpuCgroups(self._folder)
        self._latest: Reading | None = None

    def sample(self) -> tuple[int, ...] | None:
        """A row without its step, for the time since the last call. The first call has none."""
        now = Reading(time.monotonic_ns(), read_times(self._folder), self._cgroups.read())
        before, self._latest = self._latest, now
        if before is None:
            return None
        working = working_threads(self._process.pid, before.times, now.times)
        # Threads wait at the same time, so a sum of their waits is not what a step lost.
        worst = max(working.values(), key=lambda each: each.waited_ns, default=ThreadTimes(0, 0))
        throttled_ns = millicores = None
        if now.throttling and before.throttling:
            throttled_ns = now.throttling.throttled_since_ns(before.throttling)
        if now.throttling and now.throttling.limit_cores:
            millicores = min(round(1000 * now.throttling.limit_cores), MOST_MILLICORES)
        where = (now.at_ns, now.at_ns - before.at_ns, self._process.rank, self._process.replica)
        values = (*where, *worst, throttled_ns, millicores, allowed_cores(list(working)))
        return tuple(ABSENT if value is None else value for value in values)


class CpuSamples(Extension):
    def __init__(self, interval_s: float = INTERVAL_S, proc: Path = Path("/proc")) -> None:
        self._interval_s, self._proc = interval_s, proc
        self._samplers: dict[ServerProcess, ProcessSampler] = {}
        self._rows: deque[Rows] = deque(maxlen=MOST_WAITING_ROWS)
        self._step, self._due_at_s, self._problem = 0, 0.0, ""

    def after_poll(self, collector: Collector, tables: Tables) -> None:
        self._step = collector.newest_step or 0
        if collector.state is State.RECORDING and time.monotonic() >= self._due_at_s:
            self._samplers = {
                process: self._samplers.get(process) or ProcessSampler(process, self._proc)
                for process in collector.processes
            }
            began_s = time.thread_time()
            self._sample()
            pause_s = (time.thread_time() - began_s) / LARGEST_COST_SHARE
            self._due_at_s = time.monotonic() + max(self._interval_s, pause_s)
            self._tell_problem(collector)

    def before_detach(self) -> None:
        self._sample()

    def after_detach(self, collector: Collector, tables: Tables) -> None:
        if collector.newest_step is None and not tables.get("steps"):
            self._rows.clear()  # they would pass for traffic
        self._tell_problem(collector)

    def take_rows(self) -> Tables:
        rows = [self._rows.popleft() for _ in range(len(self._rows))]
        return {"cpu_samples": [np.stack(rows)]} if rows else {}

    def _sample(self) -> None:
        for sampler in self._samplers.values():
            try:
                # The collector tells of a process that has gone.
                with suppress(FileNotFoundError, ProcessLookupError):
                    if row := sampler.sample():
                        self._rows.append(np.array([self._step, *row], np.int64))
            except Unmeasured as reason:
                self._problem = str(reason)
            except Exception as error:  # the recording matters more than these samples
                self._problem = f"reading the server's waits for a core failed: {error!r}"

    def _tell_problem(self, collector: Collector) -> None:
        if self._samplers and collector.facts.cpu_problem != self._problem:
            collector.facts = collector.facts.updated({"cpu_problem": self._problem})
