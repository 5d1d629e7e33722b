"""Finding a server's processes from outside, by the signatures of the engines or an adapter's."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

import psutil

from specprof.collectors.discovery.grouping import (
    Group,
    by_job,
    by_libraries,
    by_titles,
    families,
    is_launched_by,
    matches,
)
from specprof.collectors.discovery.shown_command import shown_command
from specprof.collectors.engines.registry import (
    ATTACHABLE,
    NATIVE_ENGINES,
    PYTHON_ENGINES,
    title_of,
    titles,
)
from specprof.collectors.inject.permissions import denied
from specprof.collectors.probe.declare import Signature
from specprof.collectors.processes import (
    command_line,
    family_of,
    is_alive,
    is_fork,
    is_in_process_group,
    is_python,
    is_specprof,
    launched_rank,
    maps_all,
    parent_of,
)
from specprof.errors import SpecprofError

Signatures = dict[str, Signature]
SIGNATURES: Signatures = {name: engine.signature for name, engine in PYTHON_ENGINES.items()}
KNOWN_ENGINES = titles(ATTACHABLE)
MULTIPROCESSING_HELPER = r".* multiprocessing\.(resource_tracker|forkserver)"
LARGEST_PID = 2**22
ONLY_LIBRARIES = (
    "a process has loaded an engine's libraries, but a training job or a notebook does that too, "
    "so specprof did not touch it. If it is your server, name it with --pid"
)
MULTIPROCESSING_WORKER = r".* multiprocessing\.(spawn|forkserver) "


@dataclass(frozen=True)
class Server:
    engine: str
    processes: list[psutil.Process]  # the counts are those of each replica's first
    signature: Signature = field(default=Signature(), compare=False)

    @property
    def is_known_only_by_libraries(self) -> bool:
        """Then it may be any script that imports the engine, and only its pid leads to it."""
        signature = self.signature
        if not signature.libraries or signature.rank_title or signature.head_title:
            return False
        return not any(is_launched_by(signature, process) for process in self.processes)


def find_server(pid: int | None, signatures: Signatures = SIGNATURES) -> Server:
    """The one server that `pid` belongs to or launched; without a pid, the only one running."""
    if pid is None:
        servers = servers_among(psutil.process_iter(), signatures)
        if not servers:
            hint = "" if os.geteuid() == 0 else " If it is another user's, use sudo."
            raise SpecprofError(f"no running {_sought(signatures)} was found.{hint}")
        return only_certain(servers, "are running")
    process = process_with(pid)
    family = family_of((is_helper(process, signatures) and parent_of(process)) or process)
    # A rank's siblings are not its descendants, so look at the whole machine.
    servers = servers_among(psutil.process_iter(), signatures, process, set(family))
    own = [server for server in servers if process in server.processes]
    below = [server for server in servers if set(server.processes) & set(family)]
    if not below:
        what = f"process {pid} ({shown_command(process)})"
        raise no_server(f"{what} is not a server, and has none below it", family, signatures)
    return only(own or below, f"run under process {pid}")


def process_with(pid: int) -> psutil.Process:
    with suppress(psutil.NoSuchProcess):
        if 0 < pid <= LARGEST_PID and is_alive(process := psutil.Process(pid)):
            return process
    raise SpecprofError(
        f"there is no process {pid}. Run `specprof attach` without --pid to find the server. "
        "A pid from inside a container differs from the host's: use --container."
    )


def only(servers: list[Server], where: str) -> Server:
    if len(servers) == 1:
        return servers[0]
    raise _choice(f"{len(servers)} servers {where}. Choose one:", servers)


def only_certain(servers: list[Server], where: str, in_place_of: str = "") -> Server:
    """For where the user gave no pid. `in_place_of` is an option that --pid excludes."""
    server = only(servers, where)
    if server.is_known_only_by_libraries:
        instead = f" in place of {in_place_of}" if in_place_of else ""
        raise _choice(f"{ONLY_LIBRARIES}{instead}:", servers)
    return server


def _choice(opening: str, servers: list[Server]) -> SpecprofError:
    lines = [
        f"  --pid {server.processes[0].pid:<8} {title_of(server.engine)}: "
        f"{shown_command(server.processes[0])}"
        for server in servers
    ]
    return SpecprofError("\n".join([opening, *lines]))


def no_server(
    opening: str, searched: list[psutil.Process], signatures: Signatures
) -> SpecprofError:
    for member in searched:
        for name, signature in signatures.items():
            if matches(signature.launch_command, member):
                return SpecprofError(
                    f"the {title_of(name)} server in process {member.pid} has not started "
                    "its ranks. Try again once it has loaded."
                )
    for member in searched:
        try:
            if re.search(r"python|torchrun", command_line(member)) and not is_specprof(member):
                Path(f"/proc/{member.pid}/maps").open().close()
        except PermissionError:
            return denied(member.pid)
        except OSError:
            continue
    if signatures is not SIGNATURES:
        return SpecprofError(
            f"{opening}: nothing there matches the adapter's SIGNATURE. Compare that with the "
            "commands that `ps -ef` shows, or remove it."
        )
    return SpecprofError(
        f"{opening}. specprof can attach to {KNOWN_ENGINES}, and without --pid it looks for "
        "one. Any other Python server needs --adapter FILE."
    )


def servers_among(
    processes: Iterable[psutil.Process],
    signatures: Signatures = SIGNATURES,
    chosen: psutil.Process | None = None,
    wanted: set[psutil.Process] | None = None,
) -> list[Server]:
    """A process belongs to the first engine whose signature it matches.

    Reading every process's libraries is slow, so servers without a `wanted` one may be left out.
    """
    # Kernel threads have no command line, and a large machine has thousands.
    commands = filter(command_line, processes)
    free = [p for p in commands if not is_specprof(p) and not is_helper(p, signatures)]
    if signatures is SIGNATURES:
        servers = [
            Server(name, [process])
            for name, native in NATIVE_ENGINES.items()
            for process in _among(free, wanted)
            if native.is_server(process)
        ]
    else:  # a user's pattern may also match a shell or an editor that names the script
        servers, free = [], [process for process in free if is_python(process)]
    for at, (engine, signature) in enumerate(signatures.items()):
        remaining = list(signatures.values())[at:]
        if wanted and not any(_may_match(p, remaining) for p in _among(free, wanted)):
            break
        candidates = [process for process in free if maps_all(process, signature.libraries)]
        if signature.rank_title or signature.head_title:
            groups = list(by_titles(signature, candidates))
            owned = families(p for p in free if matches(signature.launch_command, p))
            owned |= {p for group in groups for p in (*group, parent_of(group[0])) if p}
        else:
            groups, owned = list(by_libraries(candidates, chosen)), set(candidates)
        free = [process for process in free if process not in owned]
        servers += [Server(engine, group, signature) for group in groups]
    return servers


def _among(
    processes: list[psutil.Process], wanted: set[psutil.Process] | None
) -> list[psutil.Process]:
    return [process for process in processes if wanted is None or process in wanted]


def _may_match(process: psutil.Process, signatures: list[Signature]) -> bool:
    return any(maps_all(process, each.libraries) for each in signatures)


def is_helper(process: psutil.Process, signatures: Signatures) -> bool:
    titled = any(
        matches(signature.helper_title, process) and not matches(signature.rank_title, process)
        for signature in signatures.values()
    )
    # The workers of a fork server keep its command line.
    return titled or bool(matches(MULTIPROCESSING_HELPER, process) and not is_fork(process))


def _sought(signatures: Signatures) -> str:
    if signatures is SIGNATURES:
        return f"{KNOWN_ENGINES} server"
    return "server that matches the adapter's SIGNATURE"


class Evidence(Enum):
    CERTAIN = auto()  # its title says so
    PROGRAM = auto()  # its name says so, from before it has loaded anything
    LIBRARIES = auto()  # any script that imports the engine looks like this
    NAMED = auto()  # the user named it, and the adapter has no signature
    WORKER = auto()  # a fork or a multiprocessing child of the named one
    DESCENDANT = auto()  # any other Python below the named one


class Candidate(NamedTuple):
    """Processes that may be the server, where that cannot be known for sure from outside."""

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
    if groups := by_job(pythons):
        return [Candidate(Server(engine, group), Evidence.NAMED) for group in groups]
    below = {child for process in pythons for child in family_of(process)[1:]}
    return [
        Candidate(Server(engine, [p]), _kind_of_child(p) if p in below else Evidence.NAMED)
        for p in pythons
    ]


def unsigned_at(engine: str, pid: int) -> list[Candidate]:
    process = process_with(pid)
    for group in ranks_among(psutil.process_iter()):
        if process in group:
            return [Candidate(Server(engine, group), Evidence.NAMED)]
    return one_unsigned(engine, family_of(process), f"under process {pid}")


def one_unsigned(engine: str, processes: Group, where: str) -> list[Candidate]:
    candidates = unsigned(engine, processes)
    if not candidates:
        raise SpecprofError(f"no Python runs {where}, and an adapter needs a Python server.")
    only([c.server for c in candidates if c.evidence is Evidence.NAMED], f"may run {where}")
    return candidates


def ranks_among(processes: Iterable[psutil.Process]) -> list[Group]:
    """The Pythons that were launched as ranks, or have joined a process group."""
    return by_job(_pythons(processes))


def _pythons(processes: Iterable[psutil.Process]) -> Group:
    return [p for p in processes if is_python(p) and not is_specprof(p) and not is_helper(p, {})]


def _kind_of_child(process: psutil.Process) -> Evidence:
    is_worker = is_fork(process) or matches(MULTIPROCESSING_WORKER, process)
    return Evidence.WORKER if is_worker else Evidence.DESCENDANT


def _awaits_other_ranks(process: psutil.Process) -> bool:
    """torchrun has started it, and it has not joined the others yet."""
    rank = launched_rank(process)
    return not (rank is None or rank.is_alone or rank.is_mpi or is_in_process_group(process))
