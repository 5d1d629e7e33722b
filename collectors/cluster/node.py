"""The collector on one node. It finds and enters the ranks there, and hands on their records.

It must import no compiled package but psutil, which Ray brings. The probes hear a heartbeat only
when the driver asks for records, so they leave if either of the two dies or hangs.
"""

from __future__ import annotations

import json
import os
import socket
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from specprof.collectors.channel.memory import SharedMemory, put_probe_in
from specprof.collectors.cluster import wire
from specprof.collectors.discovery.grouping import is_actor, launchers_of, matches, replicas_in
from specprof.collectors.discovery.servers import SIGNATURES, Server, ranks_among, servers_among
from specprof.collectors.discovery.shown_command import shown_command
from specprof.collectors.engines.registry import PYTHON_ENGINES
from specprof.collectors.hardware.sampler import GpuSampler
from specprof.collectors.inject.helper.client import Helpers
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.probe import ring
from specprof.collectors.probe.declare import Signature
from specprof.collectors.probe.ring import fence
from specprof.collectors.processes import (
    Connection,
    command_line,
    connections_of,
    is_alive,
    launched_rank,
)
from specprof.errors import SpecprofError
from specprof.locks import in_turn

PROBE_WORDS = (ring.STATE, ring.DROPPED_COUNTS, ring.DROPPED_TIMINGS)
# In the order of their writing.
DRIVER_WORDS = (ring.BURST_STEPS, ring.BURST_ORDERS, ring.WINDOW_ORDER, ring.STOP)

Answer = tuple[dict[str, Any], list[wire.Record]]


class SpecprofNode:
    def __init__(self) -> None:
        self._found: dict[int, psutil.Process] = {}
        self._entered: list[SharedMemory] = []
        self._sampler = GpuSampler()

    def answer(self, verb: str, request: str) -> bytes:
        received_ns = time.monotonic_ns()
        verbs: dict[str, Callable[..., Answer]] = {
            "survey": self._survey,
            "enter": self._enter,
            "exchange": self._exchange,
            "leave": self._leave,
        }
        try:
            header, records = verbs[verb](**json.loads(request))
        except SpecprofError as error:
            header, records = {"refusal": str(error)}, []
        times = {"received_ns": received_ns, "sent_ns": time.monotonic_ns()}
        return wire.pack(header | times, records)

    def _survey(self, adapter_name: str | None, signature: dict[str, Any] | None) -> Answer:
        parts = find_parts(adapter_name, signature)
        self._found = {process.pid: process for part in parts for process in part.processes}
        return describe_node(parts), []

    def _enter(self, pids: list[int], source: str, file: str, wake: bool) -> Answer:
        with in_turn(f"attach to {min(pids)}"), Helpers() as helpers:
            adapter = Adapter(source, file)
            for process in (self._found[pid] for pid in pids):
                self._entered.append(put_probe_in(process, adapter, wake, helpers))
                for each in self._entered:  # the first must not wait 8 s for the last
                    each.beat()
        return {}, []

    def _exchange(self, orders: list[list[int]], gpus: list[Any] | None) -> Answer:
        probes: list[dict[str, Any]] = []
        records: list[wire.Record] = []
        for entered, words in zip(self._entered, orders, strict=False):
            shared, garbage = entered.ring, ""
            for at, word in zip(DRIVER_WORDS, words, strict=True):
                shared.words[at] = word
                fence()
            entered.beat()
            # Read first, so that everything which the probe said before this state is in hand.
            lives = is_alive(entered.process)
            own_words = [min(shared.words[at], 2**62) for at in PROBE_WORDS]
            count = len(records)
            try:
                shared.read(records)
            except ValueError as error:
                garbage = str(error)
            about = {"is_alive": lives, "words": own_words, "records": len(records) - count}
            probes.append(about | {"note": shared.note, "garbage": garbage})
        if gpus is None:
            return {"probes": probes}, records
        self._sampler.watch(*gpus)
        sampled = {"hardware": self._sampler.hardware, "samples": self._sampler.take_rows()}
        return {"probes": probes, **sampled}, records

    def _leave(self) -> Answer:
        self._sampler.stop()
        while self._entered:
            entered = self._entered.pop()
            entered.ring.words[ring.STOP] = 1
            entered.close()
        return {}, []


def find_parts(adapter_name: str | None, signature: dict[str, Any] | None) -> list[Server]:
    processes = list(psutil.process_iter())
    if adapter_name is None:
        return [s for s in servers_among(processes) if s.engine in SIGNATURES]
    if signature is None:
        return [Server(adapter_name, group) for group in ranks_among(processes)]
    own = Signature(**{**signature, "libraries": tuple(signature["libraries"])})
    return servers_among(processes, {adapter_name: own})


def describe_node(parts: list[Server]) -> dict[str, Any]:
    """The parts of servers that run here, and what ties them to those of other nodes."""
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
