"""The probes in one server, from injection to detaching."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import psutil

from specprof.collectors.assembler import Assembler
from specprof.collectors.collector import State
from specprof.collectors.discovery import Server
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.link import Link, open_link
from specprof.collectors.messages import Counts, Timing
from specprof.collectors.probe import ring
from specprof.errors import SpecprofError
from specprof.recording.blocks import Rows
from specprof.recording.facts import Facts, plain_text

DETACH_TIMEOUT_S = 3.0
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
    ) -> None:
        """`find_again` lists the server's processes, of which more may start while it loads."""
        self.state = State.ARMED
        self.cause = ""  # of SERVER_GONE or FAILED; of LOADING, where the adapter has one
        self.facts = Facts(engine=server.engine)
        self._adapter = Adapter(adapter) if isinstance(adapter, str) else adapter
        self._open = lambda process: open_link(process, self._adapter, wake, ring_bytes)
        self._find_again = find_again
        self._assembler = Assembler()
        self._links: list[Link] = []  # the first one's counts are the server's
        try:
            self._add(server.processes)
        except BaseException:
            self.detach()
            raise

    @property
    def rank_count(self) -> int:
        return sum(link.rank is not None for link in self._links)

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
        return self._assembler.take()

    def detach(self) -> dict[str, list[Rows]]:
        """Unhook, and take the last rows. A probe that is slow to answer still leaves by itself."""
        for link in self._links:
            link.ask_to_stop()
        deadline = time.monotonic() + DETACH_TIMEOUT_S
        while any(link.has_hooks() for link in self._links) and time.monotonic() < deadline:
            time.sleep(0.02)
        try:
            self._receive()
            self._assembler.finish()
        finally:
            while self._links:
                self._links.pop().close()
        return self._assembler.take()

    def _add(self, processes: Sequence[psutil.Process]) -> None:
        with ThreadPoolExecutor() as pool:
            jobs = [pool.submit(self._open, process) for process in processes]
        self._links += [job.result() for job in jobs if job.exception() is None]
        for job in jobs:
            job.result()

    def _update_waiting_state(self) -> None:
        states = {link.state for link in self._links}
        if states != {ring.HOOKED}:
            self.state = State.LOADING if ring.LOADING in states else State.ARMED
            return
        ranks = [link.rank for link in self._links if link.rank is not None]
        if len(set(ranks)) < len(ranks):
            self._end(State.FAILED, SAME_RANK)
            return
        if len(ranks) < (self.facts.ranks or 1):
            known = [link.process for link in self._links]
            try:
                if late := [process for process in self._find_again() if process not in known]:
                    self._add(late)
                    return
            except SpecprofError as error:
                self._end(State.FAILED, str(error).removesuffix("."))
                return
            self._notice(f"{len(ranks)} of {self.facts.ranks} ranks were found on this machine", [])
        self.state, self.cause = State.RECORDING, ""

    def _receive(self) -> None:
        records: list[tuple[Link, Counts | Timing]] = []
        for link in self._links:
            try:
                for message in link.receive():
                    if isinstance(message, dict):
                        self._learn(message)
                    else:
                        records.append((link, message))
            except ValueError as error:
                self._end(State.FAILED, f"process {link.process.pid} sent garbage: {error}")
        if all(link.state == ring.HOOKED for link in self._links):
            self._assembler.rank_count = self.rank_count
        for link, record in sorted(records, key=lambda pair: pair[1].at_ns):
            try:
                if isinstance(record, Timing):
                    if link.rank is not None:
                        self._assembler.add_timing(link.rank, record)
                elif link is self._links[0]:
                    self._assembler.add_counts(record)
            except OverflowError:
                self._end(State.FAILED, f"process {link.process.pid} sent impossible numbers")
        dropped = max((link.dropped_steps for link in self._links), default=0)
        self.facts = self.facts.updated({"lost_steps": dropped})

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
