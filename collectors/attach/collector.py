"""The probes in one server, on any machines: from their first word to detaching."""

from __future__ import annotations

import time
from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import Any, Generic, TypeVar

from specprof.collectors.assembly.assembler import Replicas
from specprof.collectors.attach.bursts import BurstRunner
from specprof.collectors.channel.base import Channel, Message, ProbeRunner
from specprof.collectors.channel.copies import Copies, CopyCounter
from specprof.collectors.channel.messages import Counts, Timing
from specprof.collectors.collector import Collector
from specprof.collectors.continuous.runner import ContinuousRunner
from specprof.collectors.engines.registry import PYTHON_ENGINES
from specprof.collectors.probe import ring
from specprof.collectors.trial.runner import TrialRunner
from specprof.model.commands import Command, ContinuousKernels, DraftTrial, KernelBurst
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.recording.limits import impossible_steps, without_steps
from specprof.redaction import plain_text

DETACH_TIMEOUT_S = 3.0
RESULT_TIMEOUT_S = 15.0  # for that of a command, before detaching
SAME_RANK = "two processes have the same rank: they are not one server"
DESCRIBED = ("version", "method", "draft_depth", "model", "device", "python", "ranks", "settings")
NO_SCHEDULER = "the scheduler, which counts and tells decoding from prefill, is on another machine"

ChannelType = TypeVar("ChannelType", bound=Channel)
Records = list[tuple[Channel, Counts | Timing]]


class ProbeCollector(Collector, Generic[ChannelType]):
    _runners: Mapping[type[Command], ProbeRunner[Any]]

    def __init__(self, engine: str, has_scheduler: bool) -> None:
        super().__init__(State.ARMED, Facts(engine=engine))
        self._channels: list[ChannelType] = []
        self._replicas = Replicas(has_scheduler, self._see_step)
        # By replica: the most that any of its ranks dropped, also one that has since been lost.
        self._dropped_steps: Counter[int] = Counter()
        self._counter: CopyCounter | None = None
        self._runners = {
            ContinuousKernels: ContinuousRunner(),
            KernelBurst: BurstRunner(self._has_all_steps_of_burst),
            DraftTrial: TrialRunner(lambda: self._channels[0] if has_scheduler else None),
        }
        if not has_scheduler:
            self._mark_absent(["counts", "step_ms"], NO_SCHEDULER)

    @property
    def rank_count(self) -> int:
        return sum(channel.rank is not None for channel in self._channels)

    def _poll(self) -> Tables:
        self._fetch()
        gone = [channel for channel in self._channels if not channel.is_alive()]
        self._receive()
        left = [each for each in self._channels if each.note or each.state == ring.DETACHED]
        if gone and not any(channel.note for channel in gone):
            self._end(State.SERVER_GONE, f"the server's {gone[0].name} exited")
        elif left:
            self._end(State.FAILED, f"the probe left {left[0].name}: {left[0].note}")
        elif self.state in (State.ARMED, State.LOADING):
            self._update_waiting_state()
        results: Tables = {}
        if self.state is State.RECORDING:
            for runner in self._runners.values():
                rows, self.facts = runner.poll(self._ranks(), self.facts)
                results |= rows
        return self._take_rows() | results

    def _detach(self) -> Tables:
        """A probe that is slow to answer still leaves by itself."""
        try:
            self._end_commands()
        finally:
            for channel in self._channels:
                channel.ask_to_stop()
        deadline = time.monotonic() + DETACH_TIMEOUT_S
        while any(each.has_hooks() for each in self._channels) and time.monotonic() < deadline:
            time.sleep(0.02)
            self._fetch()
        results: Tables = {}
        try:
            self._receive()
            self._replicas.finish()
            for runner in self._runners.values():
                rows, self.facts = runner.finish(self.facts)
                results |= rows
        finally:
            while self._channels:
                self._channels.pop().close()
        return self._take_rows() | results

    def _see_step(self, number: int, counts: Counts, timings: Mapping[int, Timing]) -> None:
        for runner in self._runners.values():
            runner.see_step(number, counts, timings)

    def _take_rows(self) -> Tables:
        tables = self._replicas.take()
        if not (steps := impossible_steps(tables)):
            return tables
        for channel in self._channels:
            channel.distrust()
        self._end(State.FAILED, "the server sent garbage: a step's numbers are impossible")
        return without_steps(tables, steps)

    def _end_commands(self) -> None:
        runners = self._runners.values()
        for runner in runners:
            runner.call_off()
        deadline = time.monotonic() + RESULT_TIMEOUT_S
        while any(runner.is_awaited for runner in runners) and time.monotonic() < deadline:
            if not all(channel.has_hooks() for channel in self._channels):
                return
            time.sleep(0.05)
            self._fetch()
            self._receive()

    def _ranks(self) -> dict[int, ChannelType]:
        numbered = ((self._replicas.rank_of(channel), channel) for channel in self._channels)
        return {rank: channel for rank, channel in numbered if rank is not None}

    @abstractmethod
    def _start_recording(self, found: int, expected: int) -> None:
        """Every process is hooked. The numbers are of ranks."""

    def _fetch(self) -> None:
        """Bring the channels up to date, where they are not shared memory."""

    def _in_order(self, records: Records) -> Records:
        return sorted(records, key=lambda pair: pair[1].at_ns)

    def _has_all_steps_of_burst(self) -> bool:
        return True

    def _update_waiting_state(self) -> None:
        states = {channel.state for channel in self._channels}
        if states != {ring.HOOKED}:
            self.state = State.LOADING if ring.LOADING in states else State.ARMED
        elif (found := len(self._ranks())) < self.rank_count:
            self._end(State.FAILED, SAME_RANK)
            self.is_worth_retrying = True  # until they have all joined their group, each may be 0
        else:
            self._start_recording(found, self._replicas.ranks_each * len(self._replicas))

    def _receive(self) -> None:
        records: Records = []
        for channel in self._channels:
            messages: list[Message] = []
            try:
                try:
                    channel.receive(messages)
                finally:  # those before any garbage are good
                    self._take_in(channel, messages, records)
            except ValueError as error:
                channel.distrust()
                self._end(State.FAILED, f"{channel.name} sent garbage: {error}")
        self._replicas.ranks_each = self.facts.ranks or 1
        self._replicas.expect(self._channels)
        for source, record in self._in_order(records):
            try:
                self._replicas.take_in(source, record)
            except OverflowError:
                self._end(State.FAILED, f"{source.name} sent impossible numbers")
        dropped = self._dropped_steps
        for channel in self._channels:
            dropped[channel.replica] = max(dropped[channel.replica], channel.dropped_steps)
        gpus = [channel.gpu for _, channel in sorted(self._ranks().items())]
        learnt = {"lost_steps": sum(dropped.values()), "gpus": gpus if any(gpus) else []}
        self.facts = self.facts.updated({**learnt, "replicas": len(self._replicas) or 1})

    def _take_in(self, channel: Channel, messages: list[Message], records: Records) -> None:
        for message in messages:
            if isinstance(message, dict):
                self._learn(message)
            elif isinstance(message, Copies):
                records.append((channel, self._counted(message)))
            else:
                records.append((channel, message))

    def _counted(self, copies: Copies) -> Counts:
        if self._counter is None:
            raise ValueError("a step's copies are of no known engine")
        counts, notice = copies.counted(self._counter, self.facts.method or "")
        if notice:
            self._notice(notice)
        return counts

    def _learn(self, message: dict[str, Any]) -> None:
        self.facts = self.facts.updated({key: message[key] for key in DESCRIBED if key in message})
        # The probe names the engine, since a user's adapter may run a built-in one's hooks.
        if engine := PYTHON_ENGINES.get(str(message.get("counted_by"))):
            self._counter = engine.counter()
        if isinstance(message.get("waiting"), str) and not self.has_ended:
            self.cause = plain_text(message["waiting"])
        if isinstance(message.get("notice"), str) and isinstance(message.get("absent"), list):
            if message["absent"]:
                self._mark_absent(message["absent"], message["notice"])
            else:
                self._notice(message["notice"])

    def _mark_absent(self, parts: list[Any], reason: str) -> None:
        absent = {str(part): reason for part in parts} | self.facts.absent
        self.facts = self.facts.updated({"absent": absent})
