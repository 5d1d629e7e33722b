"""On a node: the parts of servers that run there, and what ties them to those of other nodes."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from specprof.collectors.discovery.candidates import ranks_among
from specprof.collectors.discovery.grouping import is_actor, launchers_of, matches, replicas_in
from specprof.collectors.discovery.servers import SIGNATURES, Server, servers_among
from specprof.collectors.discovery.shown_command import shown_command
from specprof.collectors.engines.registry import PYTHON_ENGINES
from specprof.collectors.probe.declare import Signature
from specprof.collectors.processes import Connection, command_line, connections_of, launched_rank


def find_parts(adapter_name: str | None, signature: dict[str, Any] | None) -> list[Server]:
    processes = list(psutil.process_iter())
    if adapter_name is None:
        return [s for s in servers_among(processes) if s.engine in SIGNATURES]
    if signature is None:
        return [Server(adapter_name, group) for group in ranks_among(processes)]
    own = Signature(**{**signature, "libraries": tuple(signature["libraries"])})
    return servers_among(processes, {adapter_name: own})


def describe_node(parts: list[Server]) -> dict[str, Any]:
    unhookable = [
        name
        for name, engine in PYTHON_ENGINES.items()
        if any(matches(engine.unhookable_title, process) for process in psutil.process_iter())
    ]
    return {
        "host": socket.gethostname(),
        "machine": _machine(),
        "parts": list(map(_describe_part, parts)),
        "unhookable": unhookable,
    }


def _describe_part(part: Server) -> dict[str, Any]:
    signature, replicas = part.signature, replicas_in(part.signature, part.processes)
    launchers = launchers_of(signature, part.processes)
    relatives = [*part.processes, *launchers]
    with suppress(psutil.Error):
        relatives += part.processes[0].parents()
    return {
        "engine": part.engine,
        "needs_head": bool(signature.head_title),
        "is_known_only_by_libraries": part.is_known_only_by_libraries,
        "relatives": [process.pid for process in relatives],
        "launcher_connections": _connections(launchers),
        "members": [
            {
                "pid": process.pid,
                "command": shown_command(process),
                "role": _role(part, process),
                "is_head": bool(matches(signature.head_title, process)),
                "replica": replicas[process],
                "connections": _connections([process]),
            }
            for process in part.processes
        ],
    }


def _role(part: Server, process: psutil.Process) -> str:
    """What no two processes of one server share. Empty where that cannot be seen."""
    if matches(part.signature.head_title, process):
        return "" if is_actor(process) else command_line(process)
    if part.signature.rank_title and SIGNATURES.get(part.engine) == part.signature:
        return "" if is_actor(process) or part.signature.head_title else command_line(process)
    rank = launched_rank(process)
    return "" if rank is None else f"rank {rank.number}"


def _connections(processes: Iterable[psutil.Process]) -> list[Connection]:
    return [ends for process in processes for ends in connections_of(process)]


def _machine() -> str:
    """The same for two nodes that see the same processes."""
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    return f"{boot} {os.readlink('/proc/self/ns/pid')}"
