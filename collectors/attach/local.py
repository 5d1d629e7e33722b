"""The probes in one server on this machine, from injection to detaching."""

from __future__ import annotations

import socket
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace

import psutil

from specprof.collectors.attach.collector import ProbeCollector
from specprof.collectors.channel.base import LocalChannel
from specprof.collectors.channel.memory import put_probe_in
from specprof.collectors.collector import ServerProcess
from specprof.collectors.discovery.grouping import (
    lacks_scheduler,
    launchers_of,
    replica_of,
    replicas_in,
)
from specprof.collectors.discovery.servers import Server
from specprof.collectors.inject.helper.client import Helpers, most_at_once
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.processes import leaving_port_pairs
from specprof.errors import SpecprofError
from specprof.locks import in_turn
from specprof.model.facts import MOST_NODE_ITEMS, Node
from specprof.model.state import State
from specprof.redaction import plain_text

BEAT_S = 1.0
FOUND_HERE = "ranks were found on this machine"


class LocalCollector(ProbeCollector[LocalChannel]):
    def __init__(
        self,
        server: Server,
        adapter: Adapter,
        find_again: Callable[[], Sequence[psutil.Process]] = tuple,
        wake: bool = False,
    ) -> None:
        """`find_again` lists the server's processes, of which more may start while it loads."""
        has_scheduler = not lacks_scheduler(server.signature, server.processes)
        super().__init__(server.engine, has_scheduler)
        self._adapter, self._wake, self._find_again = adapter, wake, find_again
        self._signature = server.signature
        self._may_have_replicas = replica_of(server.signature, server.processes[0]) is not None
        self._may_have_other_nodes = self._may_have_replicas or not has_scheduler
        try:
            # Two that came at once could each get some of the ranks, and so refuse each other.
            with in_turn(f"attach to {min(process.pid for process in server.processes)}"):
                self._add(server.processes)
        except BaseException:
            self.detach()
            raise

    @property
    def processes(self) -> list[ServerProcess]:
        return [
            ServerProcess(channel.process.pid, self._replicas.rank_of(channel), channel.replica)
            for channel in self._channels
        ]

    def _open(self, process: psutil.Process, helpers: Helpers) -> LocalChannel:
        return LocalChannel(put_probe_in(process, self._adapter, self._wake, helpers))

    def _add(self, processes: Sequence[psutil.Process]) -> None:
        # Under `run` there are only doors, which need no helper.
        at_once = None if self._adapter.is_launch else most_at_once()
        with Helpers() as helpers, ThreadPoolExecutor(at_once) as pool:
            jobs = [pool.submit(self._open, process, helpers) for process in processes]
            # One rank can take longer to enter than the others' probes wait for a word.
            while wait(jobs, BEAT_S).not_done:
                entered = (job.result() for job in jobs if job.done() and not job.exception())
                for channel in (*self._channels, *entered):
                    channel.memory.beat()
        replicas = replicas_in(self._signature, list(processes))
        for channel in (job.result() for job in jobs if job.exception() is None):
            self._channels.append(channel)
            channel.replica = replicas[channel.process] or 0
            self._replicas.add(channel)
        for job in jobs:
            job.result()

    def _start_recording(self, found: int, expected: int) -> None:
        if found < expected or self._may_have_replicas:
            known = [channel.process for channel in self._channels]
            try:
                if late := [process for process in self._find_again() if process not in known]:
                    self._add(late)
                    return
            except SpecprofError as error:
                self._end(State.FAILED, str(error).removesuffix("."))
                return
        if found < expected:
            self._notice(f"{found} of {expected} {FOUND_HERE}")
        if found < expected or self._may_have_other_nodes:
            self.facts = replace(self.facts, nodes=[self._this_node()])
        self.state, self.cause = State.RECORDING, ""

    def _this_node(self) -> Node:
        processes = [channel.process for channel in self._channels]
        port_pairs = leaving_port_pairs([*processes, *launchers_of(self._signature, processes)])
        return Node(
            plain_text(socket.gethostname()),
            sorted(self._ranks()),
            wall_ahead_ns=time.time_ns() - time.monotonic_ns(),
            port_pairs=port_pairs[:MOST_NODE_ITEMS],
        )
