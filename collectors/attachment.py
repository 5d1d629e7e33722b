"""The probes in one server, from injection to detaching."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any

import psutil

from specprof.collectors.burst_order import BurstOrder
from specprof.collectors.bursts import Bursts
from specprof.collectors.claims import in_turn
from specprof.collectors.collector import State
from specprof.collectors.discovery import Server
from specprof.collectors.grouping import replica_of
from specprof.collectors.impossible_rows import impossible_steps, without_steps
from specprof.collectors.inject.helpers import Helpers, most_at_once
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.link import Link, Message, open_link
from specprof.collectors.messages import Counts, Timing
from specprof.collectors.probe import ring
from specprof.collectors.replicas import Replicas
from specprof.errors import SpecprofError
from specprof.recording.blocks import Rows
from specprof.recording.facts import Facts, plain_text

DETACH_TIMEOUT_S = 3.0
BURST_TIMEOUT_S = 15.0
SAME_RANK = "two processes have the same rank: they are not one server"
DESCRIBED = ("version", "method", "draft_depth", "model", "device", "python", "ranks", "settings")


class Attachment:
    def __init__(
        self,
        server: Server,
        adapter: Adapter | str,
        find_again: Callable[[], Sequence[psutil.Process]] = tuple,
        wake: bool = False,
        ring_bytes: int = ring.RING_BYTES,
        burst_order: BurstOrder | None = None,
    ) -> None:
        """`find_again` lists the server's processes, of which more may start while it loads."""
        self.state = State.ARMED
        self.cause = ""  # of SERVER_GONE or FAILED; of LOADING, where the adapter has one
        self.facts = Facts(engine=server.engine)
        self._adapter = Adapter(adapter) if isinstance(adapter, str) else adapter
        self._open = lambda process, helpers: open_link(
            process, self._adapter, wake, ring_bytes, helpers
        )
        self._find_again = find_again
        self._replica_of = partial(replica_of, server.signature)
        self._may_have_replicas = self._replica_of(server.processes[0]) is not None
        self._replicas, self._bursts = Replicas(), Bursts(burst_order or BurstOrder())
        self._links: list[Link] = []
        try:
            # Two that came at once could each get some of the ranks, and so refuse each other.
            with in_turn(f"attach to {min(process.pid for process in server.processes)}"):
                self._add(server.processes)
        except BaseException:
            self.detach()
            raise

    @property
    def rank_count(self) -> int:
        return sum(link.rank is not None for link in self._links)

    @property
    def pids(self) -> list[int]:
        return [link.process.pid for link in self._links if link.rank is not None]

    @property
    def has_ended(self) -> bool:
        return self.state in (State.SERVER_GONE, State.FAILED)

    def poll(self) -> dict[str, list[Rows]]:
        """Take the new rows. Call this often: a probe that hears nothing for 8 s leaves."""
        gone = [link for link in self._links if not link.is_alive()]
        self._receive()
        left = [link for link in self._links if link.note or link.state == ring.DETACHED]
        if gone and not any(link.note for link in gone):
            self._end(State.SERVER_GONE, f"the server's process {gone[0].process.pid} exited")
        elif left:
            self._end(State.FAILED, f"the probe left process {left[0].process.pid}: {left[0].note}")
        elif self.state in (State.ARMED, State.LOADING):
            self._update_waiting_state()
        if self.state is not State.RECORDING:
            return self._take_rows()
        kernels, self.facts = self._bursts.poll(
            self._ranks(), self._replicas.burst_steps, self.facts
        )
        return self._take_rows() | kernels

    def detach(self) -> dict[str, list[Rows]]:
        """Unhook, and take the last rows. A probe that is slow to answer still leaves by itself."""
        try:
            self._collect_burst()
        finally:
            for link in self._links:
                link.ask_to_stop()
        deadline = time.monotonic() + DETACH_TIMEOUT_S
        while any(link.has_hooks() for link in self._links) and time.monotonic() < deadline:
            time.sleep(0.02)
        try:
            self._receive()
            self._replicas.finish()
            kernels, self.facts = self._bursts.finish(self._replicas.burst_steps, self.facts)
        finally:
            while self._links:
                self._links.pop().close()
        return self._take_rows() | kernels

    def _take_rows(self) -> dict[str, list[Rows]]:
        tables = self._replicas.take()
        if not (steps := impossible_steps(tables)):
            return tables
        for link in self._links:
            link.distrust()
        self._end(State.FAILED, "the server sent garbage: a step's numbers are impossible")
        return without_steps(tables, steps)

    def _collect_burst(self) -> None:
        """The server has paid for the steps that are profiled already, so end it and wait."""
        self._bursts.call_off()
        deadline = time.monotonic() + BURST_TIMEOUT_S
        while self._bursts.is_in_server and time.monotonic() < deadline:
            if not all(link.has_hooks() for link in self._links):
                return
            time.sleep(0.05)
            self._receive()

    def _ranks(self) -> dict[int, Link]:
        numbered = ((self._replicas.rank_of(link), link) for link in self._links)
        return {rank: link for rank, link in numbered if rank is not None}

    def _add(self, processes: Sequence[psutil.Process]) -> None:
        # Under `run` there are only doors, which need no helper.
        at_once = None if self._adapter.is_launch else most_at_once()
        with Helpers() as helpers, ThreadPoolExecutor(at_once) as pool:
            jobs = [pool.submit(self._open, process, helpers) for process in processes]
        for link in (job.result() for job in jobs if job.exception() is None):
            self._links.append(link)
            link.replica = self._replica_of(link.process) or 0
            self._replicas.add(link)
        for job in jobs:
            job.result()

    def _update_waiting_state(self) -> None:
        states = {link.state for link in self._links}
        if states != {ring.HOOKED}:
            self.state = State.LOADING if ring.LOADING in states else State.ARMED
            return
        found, expected = len(self._ranks()), self._replicas.ranks_each * len(self._replicas)
        if found < self.rank_count:
            self._end(State.FAILED, SAME_RANK)
            return
        if found < expected or self._may_have_replicas:
            known = [link.process for link in self._links]
            try:
                if late := [process for process in self._find_again() if process not in known]:
                    self._add(late)
                    return
            except SpecprofError as error:
                self._end(State.FAILED, str(error).removesuffix("."))
                return
        if found < expected:
            self._notice(f"{found} of {expected} ranks were found on this machine", [])
        self.state, self.cause = State.RECORDING, ""

    def _receive(self) -> None:
        records: list[tuple[Link, Counts | Timing]] = []
        for link in self._links:
            messages: list[Message] = []
            try:
                link.receive(messages)
            except ValueError as error:
                link.distrust()
                self._end(State.FAILED, f"process {link.process.pid} sent garbage: {error}")
            for message in messages:
                if isinstance(message, dict):
                    self._learn(message)
                else:
                    records.append((link, message))
        self._replicas.ranks_each = self.facts.ranks or 1
        self._replicas.expect(self._links)
        for link, record in sorted(records, key=lambda pair: pair[1].at_ns):
            try:
                self._replicas.take_in(link, record)
            except OverflowError:
                self._end(State.FAILED, f"process {link.process.pid} sent impossible numbers")
        dropped = {
            k.replica: k.dropped_steps for k in sorted(self._links, key=attrgetter("dropped_steps"))
        }
        gpus = [link.gpu for _, link in sorted(self._ranks().items())]
        learnt = {"lost_steps": sum(dropped.values()), "gpus": gpus if any(gpus) else []}
        self.facts = self.facts.updated({**learnt, "replicas": len(self._replicas) or 1})

    def _learn(self, message: dict[str, Any]) -> None:
        self.facts = self.facts.updated({k: message[k] for k in DESCRIBED if k in message})
        if isinstance(message.get("waiting"), str) and not self.has_ended:
            self.cause = plain_text(message["waiting"])
        if isinstance(message.get("notice"), str) and isinstance(message.get("absent"), list):
            self._notice(message["notice"], message["absent"])

    def _notice(self, text: str, absent_parts: list[Any]) -> None:
        if absent_parts:
            absent = {str(part): text for part in absent_parts} | self.facts.absent
            self.facts = self.facts.updated({"absent": absent})
        else:
            known = self.facts.updated({"notices": [*self.facts.notices, text]}).notices
            self.facts = replace(self.facts, notices=list(dict.fromkeys(known)))

    def _end(self, state: State, cause: str) -> None:
        if not self.has_ended:
            self.state, self.cause = state, cause
