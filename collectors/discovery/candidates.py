"""The processes that may be the server, where that cannot be known for sure from outside."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import NamedTuple

import psutil

from specprof.collectors.discovery.grouping import (
    Group,
    by_launcher,
    by_process_group,
    matches,
    members,
)
from specprof.collectors.discovery.servers import (
    SIGNATURES,
    Server,
    Signatures,
    is_helper,
    only,
    process_with,
    servers_among,
)
from specprof.collectors.processes import (
    command_line,
    family_of,
    is_in_process_group,
    is_python,
    is_specprof,
    launched_rank,
    parent_of,
)
from specprof.errors import SpecprofError

MULTIPROCESSING_WORKER = r".* multiprocessing\.(spawn|forkserver) "


class Evidence(Enum):
    CERTAIN = auto()  # its title says so
    PROGRAM = auto()  # its name says so, from before it has loaded anything
    LIBRARIES = auto()  # any script that imports the engine looks like this
    NAMED = auto()  # the user named it, and the adapter has no signature
    WORKER = auto()  # a fork or a multiprocessing child of the named one
    DESCENDANT = auto()  # any other Python below the named one


class Candidate(NamedTuple):
    server: Server
    evidence: Evidence

    @property
    def key(self) -> tuple[object, ...]:
        return (self.server.engine, *self.server.processes)


def recognised(processes: Group, signatures: Signatures) -> list[Candidate]:
    """Among the processes of a command that is starting."""
    candidates = []
    for server in servers_among(processes, signatures):
        signature = signatures.get(server.engine)
        if signature is None:
            candidates.append(Candidate(server, Evidence.PROGRAM))
        elif signature.rank_title or signature.head_title:
            candidates.append(Candidate(server, Evidence.CERTAIN))
        elif signatures is not SIGNATURES or not _awaits_other_ranks(server.processes[0]):
            candidates.append(Candidate(server, Evidence.LIBRARIES))
    return candidates


def unsigned(engine: str, processes: Group) -> list[Candidate]:
    """For an adapter without a signature: the ranks if there are any, or else every Python."""
    pythons = _pythons(processes)
    if groups := _rank_groups(pythons):
        return [Candidate(Server(engine, group), Evidence.NAMED) for group in groups]
    below = members([family_of(process)[1:] for process in pythons])
    return [
        Candidate(Server(engine, [p]), _kind_of_child(p) if p in below else Evidence.NAMED)
        for p in pythons
    ]


def unsigned_at(engine: str, pid: int) -> list[Candidate]:
    process = process_with(pid)
    for group in _rank_groups(_pythons(list(psutil.process_iter()))):
        if process in group:
            return [Candidate(Server(engine, group), Evidence.NAMED)]
    return one_unsigned(engine, family_of(process), f"under process {pid}")


def one_unsigned(engine: str, processes: Group, where: str) -> list[Candidate]:
    candidates = unsigned(engine, processes)
    if not candidates:
        raise SpecprofError(f"no Python runs {where}, and an adapter needs a Python server.")
    only([c.server for c in candidates if c.evidence is Evidence.NAMED], f"may run {where}")
    return candidates


def ranks_among(processes: Sequence[psutil.Process]) -> list[Group]:
    """The Pythons that were launched as ranks, or have joined a process group."""
    return _rank_groups(_pythons(processes))


def _pythons(processes: Sequence[psutil.Process]) -> Group:
    return [p for p in processes if is_python(p) and not is_specprof(p) and not is_helper(p, {})]


def _rank_groups(pythons: Group) -> list[Group]:
    groups = list(by_launcher(pythons))
    taken = members([family_of(rank) for rank in members(groups)])
    return [*groups, *by_process_group([process for process in pythons if process not in taken])]


def _kind_of_child(process: psutil.Process) -> Evidence:
    parent = parent_of(process)
    is_fork = parent is not None and command_line(parent) == command_line(process)
    is_worker = is_fork or matches(MULTIPROCESSING_WORKER, process)
    return Evidence.WORKER if is_worker else Evidence.DESCENDANT


def _awaits_other_ranks(process: psutil.Process) -> bool:
    """torchrun has started it, and it has not joined the others yet."""
    rank = launched_rank(process)
    return not (rank is None or rank.is_alone or rank.is_mpi or is_in_process_group(process))
