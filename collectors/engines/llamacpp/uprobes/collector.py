"""The uprobes on one llama-server, from placing them to removing them."""

from __future__ import annotations

import errno
import platform
import time
from contextlib import ExitStack

import psutil

from specprof.collectors import architectures
from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.collector import Collector, ServerProcess
from specprof.collectors.engines.llamacpp.uprobes.counting import StepCounter
from specprof.collectors.engines.llamacpp.uprobes.examination import (
    KEEP_SYMBOLS,
    Examination,
    refusal,
    unsupported,
)
from specprof.collectors.engines.llamacpp.uprobes.plan import MissingFunctionError, Role
from specprof.collectors.engines.llamacpp.uprobes.steps import SeenStep, StepBuilder
from specprof.collectors.processes import is_alive
from specprof.collectors.uprobes import perf
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.records import Part, Phase

QUIET_NS = 400_000_000  # after its last sample, for a step whose end has no probe
LAST_STEP_TIMEOUT_S = 1.0
REPLAY = (
    "this model replays the good part of a rejected draft in an extra step, and the server's own "
    "count of accepted tokens is higher by one for each replay"
)
CONTRADICTION = (
    "the calls of some steps did not fit the order of work that specprof knows, as can happen on "
    "a newer llama.cpp; those steps count as lost"
)


class UprobeCollector(Collector):
    def __init__(self, process: psutil.Process, ring_bytes: int = perf.RING_BYTES) -> None:
        super().__init__(State.RECORDING, Facts())
        self._process = process
        try:
            self._attach(ring_bytes)
        except psutil.Error:
            raise refusal(process.pid, ProcessLookupError(errno.ESRCH, "")) from None
        except OSError as error:
            raise refusal(process.pid, error) from None
        self._steps = StepBuilder(self._plan, self._server.drafter_types)
        parts = sum(part for part in Part if part.name.lower() not in self.facts.absent)
        self._counter = StepCounter(parts)
        self._assembler = Assembler()
        self._assembler.rank_count = 1
        self._settled_ordinal = 0  # steps up to this one are recorded or counted as lost
        self._follows_gap = self._has_steps = self._is_detached = False

    @property
    def processes(self) -> list[ServerProcess]:
        return [ServerProcess(self._process.pid, rank=0)]

    def _poll(self) -> Tables:
        is_gone = not is_alive(self._process)
        self._receive()
        if is_gone:
            self._end(State.SERVER_GONE, f"the server's process {self._process.pid} exited")
        return self._assembler.take()

    def _detach(self) -> Tables:
        if not self._is_detached:
            self._is_detached = True
            try:
                self._finish_last_step()
            finally:
                self._uprobes.close()
        return self._assembler.take()

    def _attach(self, ring_bytes: int) -> None:
        pid = self._process.pid
        if not architectures.is_supported():
            raise unsupported(
                f"uprobes work only on {architectures.SUPPORTED}, not {platform.machine()}"
            )
        if not perf.PMU_TYPE.exists():
            raise unsupported(
                "this kernel shows no uprobes", "Run on a host with CONFIG_UPROBE_EVENTS"
            )
        with ExitStack() as files:
            try:
                self._server = Examination(self._process, files)
            except MissingFunctionError as error:
                raise unsupported(
                    f"process {pid} has no {error} that can be probed",
                    KEEP_SYMBOLS.capitalize(),
                ) from None
            self._plan, self.facts = self._server.plan, self._server.facts()
            sites = [probe.site for probe in self._plan.probes]
            self._uprobes = perf.Uprobes(pid, sites, ring_bytes)

    def _finish_last_step(self) -> None:
        """A client can have its reply just before the step that made it ends."""
        self._receive()
        step, deadline = self._steps.step, time.monotonic() + LAST_STEP_TIMEOUT_S
        while step and step.slots and step is self._steps.step and time.monotonic() < deadline:
            time.sleep(0.01)
            self._receive()

    def _receive(self) -> None:
        now_ns = time.monotonic_ns()
        hits, has_gap = self._uprobes.read()
        for hit in hits:
            self._steps.add(hit)
        last = self._steps.step
        is_quiet = last and last.slots and now_ns - last.end_ns > QUIET_NS and not has_gap
        if last and is_quiet and last.phase is Phase.HOST and Role.STEP not in self._plan.roles:
            self._steps.end_step()
        for step in self._steps.take():
            self._record(step)
        if has_gap:
            self._steps = StepBuilder(self._plan, self._server.drafter_types)
            self._counter.forget_requests()
            self._lose_steps_through(self._uprobes.count(self._plan.step_counter))
            self._follows_gap = True

    def _record(self, step: SeenStep) -> None:
        if step.ordinal is not None:
            if step.ordinal <= self._settled_ordinal:
                return
            if self._follows_gap:
                self._lose_steps_through(step.ordinal - 1)
            self._settled_ordinal, self._follows_gap = step.ordinal, False
        if step.is_whole and not step.has_decoded:
            return
        try:
            counts, timing = self._counter.count(step)
        except ValueError:
            self._counter.forget_requests()
            self._learn(lost_steps=self.facts.lost_steps + 1)
            self._notice(CONTRADICTION)
            return
        self._assembler.add_counts(counts)
        self._assembler.add_timing(0, timing)
        self._learn_from(step)

    def _learn_from(self, step: SeenStep) -> None:
        if self.facts.method is None and any(s.told_accepted is not None for s in step.slots):
            self._learn(method="unnamed drafter")
        if self._counter.drafters != self.facts.drafters:
            self._learn(drafters=self._counter.drafters)
        if self._counter.has_seen_replay:
            self._notice(REPLAY)
        if not self._has_steps:  # a server that was still loading had not opened its devices
            self._has_steps = True
            if self.facts.device == "cpu":
                self._learn(device=self._server.device())

    def _lose_steps_through(self, ordinal: int) -> None:
        self._learn(lost_steps=self.facts.lost_steps + max(ordinal - self._settled_ordinal, 0))
        self._settled_ordinal = max(ordinal, self._settled_ordinal)

    def _learn(self, **facts: object) -> None:
        self.facts = self.facts.updated(facts)
