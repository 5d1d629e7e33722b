"""Ordering a kernel burst from every rank, and reading their traces outside the server."""

from __future__ import annotations

import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from specprof.collectors.channel.base import Channel, ProbeRunner
from specprof.collectors.channel.messages import Counts, Timing
from specprof.collectors.engines.registry import traits_of
from specprof.collectors.probe.declare import PIPELINED
from specprof.model.commands import CommandStage, KernelBurst
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.redaction import plain_text

if TYPE_CHECKING:
    from specprof.collectors.traces.burst import BurstRows

STRAGGLERS_S = 3.0
MOST_PROFILED_STEPS = 4096


class BurstRunner(ProbeRunner[KernelBurst]):
    def __init__(self, has_every_step: Callable[[], bool]) -> None:
        """`has_every_step` is false while a profiled step has not yet reached `see_step`."""
        self._has_every_step = has_every_step
        # The fields of each BurstStep, by rank and by its number in the burst.
        self._profiled: defaultdict[int, dict[int, tuple[int, int, int]]] = defaultdict(dict)
        self._ranks: dict[int, Channel] = {}  # those that have the order
        self._call_off_at = math.inf
        self._reading: Future[BurstRows] | None = None

    @property
    def is_awaited(self) -> bool:
        """The server has paid for the steps that are profiled already."""
        return any(channel.burst_outcome is None for channel in self._ranks.values())

    def see_step(self, number: int, counts: Counts, timings: Mapping[int, Timing]) -> None:
        for rank, timing in timings.items():
            if 0 <= timing.burst_step < MOST_PROFILED_STEPS:
                self._profiled[rank][timing.burst_step] = (number, timing.start_ns, counts.tokens)

    def poll(self, ranks: Mapping[int, Channel], facts: Facts) -> tuple[Tables, Facts]:
        if self.command is None or not self._has_every_step():
            return {}, facts
        if traits_of(facts).parallelism.is_pipelined:
            return {}, self._conclude(facts, PIPELINED)
        if not self._ranks:
            self._give_order(ranks)
            facts = self._told_in(facts, {"problem": "the recording ended before the burst did"})
        if not self._ranks:
            return {}, facts
        if self._complete_ranks():  # a replica without requests never starts
            self._call_off_at = min(self._call_off_at, time.monotonic() + STRAGGLERS_S)
        if self._problem() or time.monotonic() > self._call_off_at:
            self.call_off()
        if self.is_awaited:
            return {}, facts
        if self._reading is None and not self._complete_ranks():
            return {}, self._conclude(facts, self._problem())
        self._reading = self._reading or self._start_reading(facts)
        return self._take_result(self._reading, facts) if self._reading.done() else ({}, facts)

    def call_off(self) -> None:
        for channel in self._ranks.values():
            channel.order_burst(0)

    def finish(self, facts: Facts) -> tuple[Tables, Facts]:
        if self.command is None:
            return {}, facts
        if not self._ranks:
            return {}, self._conclude(facts, "the recording ended before the server was hooked")
        if not self._complete_ranks():
            return {}, self._conclude(facts, self._problem() or "the recording ended before it did")
        return self._take_result(self._reading or self._start_reading(facts), facts)

    @property
    def _asked_steps(self) -> int:
        assert self.status is not None
        return self.status.command.steps

    def _give_order(self, ranks: Mapping[int, Channel]) -> None:
        self._ranks, self._call_off_at = dict(ranks), math.inf
        for channel in ranks.values():
            channel.order_burst(self._asked_steps)
        self.tell(CommandStage.RUNNING, f"profiling {self._asked_steps} steps as they come")

    def _outcomes(self) -> list[dict[str, Any]]:
        return [channel.burst_outcome for channel in self._ranks.values() if channel.burst_outcome]

    def _complete_ranks(self) -> dict[int, Channel]:
        """Those of the replicas whose ranks have all sent a trace."""
        lacking = {
            channel.replica
            for channel in self._ranks.values()
            if channel.burst_outcome is None or "problem" in channel.burst_outcome
        }
        return {rank: each for rank, each in self._ranks.items() if each.replica not in lacking}

    def _problem(self) -> str:
        """A refusal says more than the others' being called off because of it."""
        failed = [outcome for outcome in self._outcomes() if "problem" in outcome]
        refusals = [outcome for outcome in failed if not outcome.get("was_called_off")]
        return plain_text(str((refusals or failed)[0]["problem"])) if failed else ""

    def _start_reading(self, facts: Facts) -> Future[BurstRows]:
        from specprof.collectors.traces.burst import BurstStep, read_burst  # it brings in pandas

        self.tell(CommandStage.RUNNING, "reading the traces")
        traces = {rank: each.rewound_trace() for rank, each in self._complete_ranks().items()}
        numbered = {
            rank: {at: BurstStep(*step) for at, step in self._profiled[rank].items()}
            for rank in traces
        }
        # The probes leave if the recorder falls silent, so it must not do this itself.
        pool = ThreadPoolExecutor(1)
        reading = pool.submit(read_burst, traces, numbered, self._asked_steps, facts)
        for trace in traces.values():
            pool.submit(trace.close)
        pool.shutdown(wait=False)
        return reading

    def _take_result(self, reading: Future[BurstRows], facts: Facts) -> tuple[Tables, Facts]:
        burst, self._reading = reading.result(), None
        return burst.tables, self._conclude(facts.updated(burst.facts), burst.problem, burst.steps)

    def _conclude(self, facts: Facts, problem: str, steps: int = 0) -> Facts:
        outcomes = self._outcomes()
        stalls_ms = [o["stall_ms"] for o in outcomes if type(o.get("stall_ms")) is float]
        result: dict[str, Any] = {"problem": problem}
        detail = problem or f"{steps} steps measured"
        if stalls_ms:
            ended = next((o["ended"] for o in outcomes if o.get("ended")), "")
            result |= {"steps": steps, "stall_ms": max(stalls_ms), "ended": ended}
            detail += f"; it stalled the server for {max(stalls_ms):,.0f} ms"
        for channel in self._ranks.values():
            channel.forget_burst()
        self._ranks = {}
        facts = self._told_in(facts, result)  # first: once this is closed, another may be given
        stage = CommandStage.REFUSED if problem else CommandStage.DONE
        self.tell(stage, detail, has_run=bool(stalls_ms))
        return facts

    def _told_in(self, facts: Facts, result: dict[str, Any]) -> Facts:
        return facts.updated({"burst": {"asked_steps": self._asked_steps, **result}})
