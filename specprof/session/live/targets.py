"""From what the user named (a pid, a container, a command, an adapter) to a collector."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import psutil

from specprof.collectors.attach.adapter_file import read_adapter
from specprof.collectors.attach.local import LocalCollector
from specprof.collectors.attach.search import ServerSearch
from specprof.collectors.collector import Collector
from specprof.collectors.cpu.extension import CpuSamples
from specprof.collectors.discovery.containers import container_processes
from specprof.collectors.discovery.servers import (
    SIGNATURES,
    Candidate,
    Server,
    find_server,
    no_server,
    one_unsigned,
    only_certain,
    recognised,
    servers_among,
    unsigned,
    unsigned_at,
)
from specprof.collectors.engines.registry import ENGINES, NATIVE_ENGINES, title_of
from specprof.collectors.hardware.extension import GpuSamples
from specprof.collectors.hardware.sampler import GpuSampler
from specprof.collectors.host_stacks.extension import HostStacks
from specprof.collectors.inject.door.environment import Gate
from specprof.collectors.inject.payload import Adapter, adapter_source
from specprof.collectors.processes import is_alive
from specprof.errors import SpecprofError
from specprof.model.commands import Command, DraftTrial


class Target:
    def __init__(
        self, adapter_path: Path | None = None, wake: bool = False, commands: Sequence[Command] = ()
    ) -> None:
        """An adapter's mistakes, and commands that cannot work, show before a server is touched."""
        self.adapter_path, self._wake, self._commands = adapter_path, wake, commands
        self._own = None if adapter_path is None else read_adapter(adapter_path)
        self._signatures = SIGNATURES
        self._unsigned = None  # the name of an adapter without a signature
        if self._own is not None and self._own.signature is not None:
            self._signatures = {self._own.name: self._own.signature}
        elif self._own is not None:
            self._unsigned = self._own.name

    def at_pid(self, pid: int | None) -> Collector:
        if self._unsigned is None:
            return self._attach(find_server(pid, self._signatures))
        if pid is None:
            raise SpecprofError(
                f"{self.adapter_path} has no SIGNATURE by which to find its server. "
                "Give --pid or --container."
            )
        return self._ask(unsigned_at(self._unsigned, pid))

    def in_container(self, name: str) -> Collector:
        processes, where = container_processes(name), f"in container {name}"
        if self._unsigned is not None:
            return self._ask(one_unsigned(self._unsigned, processes, where))
        servers = servers_among(processes, self._signatures)
        if not servers:
            raise no_server(f"no server runs {where}", processes, self._signatures)
        return self._attach(only_certain(servers, f"run {where}", in_place_of="--container"))

    def launched(
        self,
        processes: Callable[[], list[psutil.Process]],
        why_over: Callable[[], str],
        gate: Gate | None,
    ) -> ServerSearch:
        def find() -> list[Candidate]:
            if self._unsigned is not None:
                return unsigned(self._unsigned, processes())
            return recognised(processes(), self._signatures)

        def attach(server: Server) -> Collector:
            return self._attach(server, is_launch=True, find_again=lambda: ranks_beside(server))

        def ranks_beside(server: Server) -> list[psutil.Process]:
            groups = (candidate.server.processes for candidate in find())
            return next((group for group in groups if server.processes[0] in group), [])

        return ServerSearch(find, attach, why_over, gate)

    def _ask(self, found: list[Candidate]) -> Collector:
        """Only the adapter's locate() can tell which of several processes serves."""
        if len(found) == 1:
            return self._attach(found[0].server, find_again=tuple)

        def living() -> list[Candidate]:
            return [c for c in found if all(map(is_alive, c.server.processes))]

        return ServerSearch(
            living,
            lambda server: self._attach(server, find_again=tuple),
            lambda: "" if living() else "the server exited",
        )

    def _attach(
        self,
        server: Server,
        is_launch: bool = False,
        find_again: Callable[[], Sequence[psutil.Process]] | None = None,
    ) -> Collector:
        first = server.processes[0]
        wants_trial = any(isinstance(command, DraftTrial) for command in self._commands)
        if wants_trial and not ENGINES[server.engine].takes_trial:
            raise SpecprofError(
                f"--trial cannot change the draft length of a running {title_of(server.engine)}. "
                f"{DraftTrial.way_out}."
            )
        if self._own is not None:
            adapter = Adapter(self._own.source, self._own.file, is_launch)
        elif native := NATIVE_ENGINES.get(server.engine):
            needs_torch = f"works through torch, and {native.title} has no torch"
            if self._commands and not is_launch:
                raise SpecprofError(f"--kernels {needs_torch}. Attach without it.")
            collector = native.attach(first)
            collector.why_no_runner = f"it {needs_torch}"
            collector.extend(GpuSamples(GpuSampler()), CpuSamples())
            return collector
        else:
            adapter = Adapter(adapter_source(server.engine), is_launch=is_launch)
        find_again = find_again or (lambda: find_server(first.pid, self._signatures).processes)
        collector = LocalCollector(server, adapter, find_again, self._wake)
        collector.extend(HostStacks(), GpuSamples(GpuSampler()), CpuSamples())
        return collector
