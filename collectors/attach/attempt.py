"""One candidate for being the server, and how attaching to it has gone."""

from __future__ import annotations

import math
from dataclasses import dataclass

from specprof.collectors.collector import Collector
from specprof.collectors.discovery.candidates import Candidate, Evidence
from specprof.collectors.discovery.servers import SIGNATURES
from specprof.collectors.processes import cpu_time_s, maps_all
from specprof.model.state import State
from specprof.model.tables import Tables

PATIENCE_S = 3.0  # with a process that is being born, and cannot be entered yet
RETRY_S = 0.2
LINKING_S = 0.3  # for a new program to map the libraries that its uprobes go into
TITLED_ENGINE = "|".join(f"-packages/{name}/" for name, s in SIGNATURES.items() if s.rank_title)
QUIET_S, QUIET_CPU_SHARE, LONGEST_BUSY_S = 1.0, 0.2, 60.0


@dataclass
class Attempt:
    candidate: Candidate
    first_seen_at: float
    collector: Collector | None = None
    problem: str = ""
    failing_since: float = math.inf
    retry_at: float = 0
    cpu_mark: tuple[float, float] = (0, 0)  # when, and the time that its first process had used
    is_quiet: bool = False

    @property
    def state(self) -> State | None:
        return None if self.collector is None else self.collector.state

    def __post_init__(self) -> None:
        if self.candidate.evidence is Evidence.PROGRAM:
            self.retry_at = self.first_seen_at + LINKING_S

    def poll(self) -> Tables:
        return {} if self.collector is None else self.collector.poll()

    def drop(self) -> None:
        if self.collector is not None:
            collector, self.collector = self.collector, None
            collector.detach()

    def fail(self, problem: str, now: float, may_pass: bool) -> None:
        self.drop()
        if not self.problem:
            self.failing_since = now
        self.problem, self.retry_at = problem, now + RETRY_S if may_pass else math.inf

    def is_hopeless(self, now: float) -> bool:
        is_overdue = self.retry_at == math.inf or now - self.failing_since > PATIENCE_S
        return bool(self.problem) and self.collector is None and is_overdue

    def is_ready(self, now: float) -> bool:
        """A script that is still busy, or has imported another engine, may yet start that."""
        if self.candidate.evidence is Evidence.LIBRARIES and not self.is_quiet:
            marked_at, used_s = self.cpu_mark
            if now - marked_at >= QUIET_S:
                first = self.candidate.server.processes[0]
                self.cpu_mark = (now, cpu_time_s(first))
                share = (self.cpu_mark[1] - used_s) / (now - marked_at)
                is_late = now - self.first_seen_at > LONGEST_BUSY_S
                is_resting = marked_at > 0 and share < QUIET_CPU_SHARE
                self.is_quiet = (is_late or is_resting) and not maps_all(first, (TITLED_ENGINE,))
            return False
        return self.state is State.RECORDING
