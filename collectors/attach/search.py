"""A collector for a server that is still to be found. The first candidate to take a step is it."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import psutil

from specprof.collectors.collector import Collector
from specprof.collectors.discovery.servers import SIGNATURES, Candidate, Evidence, Server
from specprof.collectors.inject.door.environment import Gate
from specprof.collectors.processes import cpu_time_s, maps_all
from specprof.errors import SpecprofError
from specprof.model.commands import Command, CommandStatus
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables

LARGEST_SEARCH_SHARE = 0.2  # of one core, which the server needs for loading
BLIND_TO_LOADING = (Evidence.PROGRAM, Evidence.LIBRARIES)
HEAD_START_S = 0.5  # of the named process, before those below it are asked
PATIENCE_S = 3.0  # with a process that is being born, and cannot be entered yet
RETRY_S = 0.2
LINKING_S = 0.3  # for a new program to map the libraries that its uprobes go into
TITLED_ENGINE = "|".join(f"-packages/{name}/" for name, s in SIGNATURES.items() if s.rank_title)
QUIET_S, QUIET_CPU_SHARE, LONGEST_BUSY_S = 1.0, 0.2, 60.0


@dataclass
class Attempt:
    """One candidate, and how attaching to it has gone."""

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

    def drop(self) -> None:
        if self.collector is not None:
            collector, self.collector = self.collector, None
            collector.detach()

    def fail(self, problem: str, may_pass: bool) -> None:
        now = time.monotonic()
        self.drop()
        if not self.problem:
            self.failing_since = now
        self.problem = problem
        self.retry_at = now + RETRY_S if may_pass else math.inf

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


class ServerSearch(Collector):
    def __init__(
        self,
        find: Callable[[], list[Candidate]],
        attach: Callable[[Server], Collector],
        why_over: Callable[[], str],
        gate: Gate | None = None,
    ) -> None:
        """`why_over` is empty for as long as a server may still appear."""
        super().__init__(State.LOADING, Facts())
        self.has_found = False
        self.problem = ""  # the last thing that stood in the way
        self._find, self._attach, self._why_over, self._gate = find, attach, why_over, gate
        self._attempts: dict[object, Attempt] = {}
        self._leader: Collector | None = None
        self._is_decided = False
        self._entered: set[psutil.Process] = set()
        self._notices: list[str] = []
        self._commands: list[Command] = []  # for candidates that are attached to later
        self._started_at = self._search_at = time.monotonic()

    @property
    def rank_count(self) -> int:
        return 0 if self._leader is None else self._leader.rank_count

    @property
    def statuses(self) -> list[CommandStatus[Command]]:
        leader = self._leader
        return list(map(CommandStatus, self._commands)) if leader is None else leader.statuses

    def can_take(self, command: Command) -> bool:
        leader = self._leader
        return self._may_follow(command) if leader is None else leader.can_take(command)

    def give(self, command: Command) -> None:
        """Every candidate gets it, so that it covers the server's first steps."""
        self._commands = [*(status.command for status in self.statuses if status.is_open), command]
        for attempt in list(self._attempts.values()):
            if (collector := attempt.collector) is not None:
                collector.give(command)

    def _poll(self) -> Tables:
        if self._leader is not None and self._is_decided:
            return self._follow(self._leader.poll())
        why_over = self._why_over()  # first, so that the rows of its last moments are not lost
        arrived = [] if self._gate is None else self._gate.arrivals()
        found = self._find_if_due(is_urgent=bool(arrived))
        for attempt in self._attempts.values():
            if attempt.collector and (rows := attempt.collector.poll()).get("steps"):
                self._decide_for(attempt)
                return self._follow(rows)
        self._note_failures()
        if not why_over:
            self._update_attempts(found, arrived)
        self._sum_up()
        if why_over:
            self._end(State.SERVER_GONE, why_over)
        return {}

    def _detach(self) -> Tables:
        self._close_gate()
        rows: Tables = {}
        while self._attempts:
            collector = self._attempts.popitem()[1].collector
            last_rows = {} if collector is None else collector.detach()
            if self._is_decided or (last_rows.get("steps") and not rows):
                self._leader, rows = collector, last_rows
        self._follow_facts()
        return rows

    def _find_if_due(self, is_urgent: bool) -> list[Candidate] | None:
        now, used_s = time.monotonic(), time.thread_time()
        if now < self._search_at and not is_urgent:
            return None
        found = self._find()
        self._search_at = now + (time.thread_time() - used_s) / LARGEST_SEARCH_SHARE
        return found

    def _update_attempts(self, found: list[Candidate] | None, arrived: list[int]) -> None:
        now = time.monotonic()
        if found is not None:
            by_key = {candidate.key: candidate for candidate in found}
            for key, attempt in list(self._attempts.items()):
                # One that comes to the gate again has replaced its program, and the probe with it.
                is_new = any(p.pid in arrived for p in attempt.candidate.server.processes)
                if is_new or key not in by_key:
                    self._attempts.pop(key).drop()
            for key, candidate in by_key.items():
                self._attempts.setdefault(key, Attempt(candidate, now)).candidate = candidate
        for attempt in self._attempts.values():
            if attempt.collector is None and now >= attempt.retry_at and self._is_due(attempt):
                self._try(attempt)
        if self._gate is not None:
            self._gate.let_through()

    def _is_due(self, attempt: Attempt) -> bool:
        evidence = attempt.candidate.evidence
        if evidence not in (Evidence.WORKER, Evidence.DESCENDANT):
            return True
        if self._gate is None and time.monotonic() - self._started_at < HEAD_START_S:
            return False
        is_hooked = any(other.state is State.RECORDING for other in self._attempts.values())
        return evidence is Evidence.WORKER or not is_hooked

    def _try(self, attempt: Attempt) -> None:
        server = attempt.candidate.server
        try:
            attempt.collector = self._attach(server)
        except SpecprofError as error:
            is_exiting = self._entered.issuperset(server.processes)  # Python closes its door then
            attempt.fail("" if is_exiting else str(error).removesuffix("."), may_pass=True)
            return
        self._entered.update(server.processes)
        for command in self._commands:
            attempt.collector.give(command)

    def _note_failures(self) -> None:
        for attempt in self._attempts.values():
            if (collector := attempt.collector) is not None and collector.state is State.FAILED:
                attempt.fail(collector.cause, collector.is_worth_retrying)
            elif attempt.state in (State.LOADING, State.RECORDING):
                attempt.problem = ""

    def _sum_up(self) -> None:
        now, attempts = time.monotonic(), list(self._attempts.values())
        live = [a.collector for a in attempts if a.collector and not a.collector.has_ended]
        if attempts and all(attempt.is_hopeless(now) for attempt in attempts):
            self.state, self.cause = State.FAILED, attempts[0].problem
            return
        ready = [attempt for attempt in attempts if attempt.is_ready(now)]
        is_awaited = any(
            (a.candidate.evidence is Evidence.CERTAIN and a not in ready)
            or (a.candidate.evidence is Evidence.WORKER and not (a.collector or a.problem))
            for a in attempts
        )
        self._leader = ready[0].collector if ready else next(iter(live), None)
        if ready and not is_awaited:
            self.state, self.cause, self.has_found = State.RECORDING, "", True
            self.may_be_loading = ready[0].candidate.evidence in BLIND_TO_LOADING
        else:
            is_armed = live and all(collector.state is State.ARMED for collector in live)
            self.state = State.ARMED if is_armed else State.LOADING
            hopeless = [a.problem for a in attempts if a.is_hopeless(now)]
            self.cause = next(filter(None, [*hopeless, *(each.cause for each in live)]), "")
            problems = [self.cause, *(a.problem for a in attempts)]
            self.problem = next(filter(None, problems), self.problem)
        self._follow_facts()

    def _decide_for(self, chosen: Attempt) -> None:
        self._close_gate()
        others = [attempt for attempt in self._attempts.values() if attempt is not chosen]
        for other in others:
            is_peer = other.candidate.evidence is chosen.candidate.evidence
            if is_peer and other.state is State.RECORDING:
                pid = other.candidate.server.processes[0].pid
                self._notices.append(f"process {pid} may be a second server, and was not recorded")
            other.drop()
        self._attempts, self._leader = {chosen.candidate.key: chosen}, chosen.collector
        self._is_decided, self.has_found, self.may_be_loading = True, True, False

    def _follow(self, rows: Tables) -> Tables:
        assert self._leader is not None
        self.state, self.cause = self._leader.state, self._leader.cause
        self._follow_facts()
        return rows

    def _follow_facts(self) -> None:
        facts = self.facts if self._leader is None else self._leader.facts
        self.facts = replace(facts, notices=list(dict.fromkeys([*facts.notices, *self._notices])))

    def _close_gate(self) -> None:
        if self._gate is not None:
            self._gate.close()
