"""Finding a server's processes from outside, by their titles, libraries and threads."""

from __future__ import annotations

import importlib
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

from specprof.collectors import llamacpp
from specprof.collectors.inject.permissions import denied
from specprof.collectors.llamacpp.recognition import is_server as is_llama_server
from specprof.collectors.probe.declare import Signature
from specprof.collectors.probe.engines import ENGINES
from specprof.collectors.processes import (
    command_line,
    family_of,
    is_in_process_group,
    maps_all,
    parent_of,
    rendezvous,
    resident_bytes,
    split_by_connections,
)
from specprof.errors import SpecprofError
from specprof.recording.facts import plain_text

SIGNATURES: dict[str, Signature] = {
    name: importlib.import_module(f"specprof.collectors.probe.engines.{name}").SIGNATURE
    for name in ENGINES
}
NAMES = {llamacpp.ENGINE: "llama.cpp", **ENGINES}
KNOWN_ENGINES = "{} or {}".format(", ".join([*NAMES.values()][:-1]), [*NAMES.values()][-1])
MULTIPROCESSING_HELPER = r".* multiprocessing\.(resource_tracker|forkserver)"
LARGEST_PID = 2**22


@dataclass(frozen=True)
class Server:
    engine: str
    processes: list[psutil.Process]  # the first one's counts are used


def find_server(pid: int | None) -> Server:
    """The one server that `pid` belongs to or launched; without a pid, the only one running."""
    if pid is None:
        servers = _servers(psutil.process_iter())
        if not servers:
            hint = "" if os.geteuid() == 0 else " If it is another user's, use sudo."
            raise SpecprofError(f"no running {KNOWN_ENGINES} server was found.{hint}")
        return _only(servers, "are running")
    try:
        if not 0 < pid <= LARGEST_PID:
            raise psutil.NoSuchProcess(pid)
        process = psutil.Process(pid)
        if process.status() == psutil.STATUS_ZOMBIE:
            raise psutil.NoSuchProcess(pid)
    except psutil.NoSuchProcess:
        raise SpecprofError(
            f"there is no process {pid}. Run `specprof attach` without --pid to find the server. "
            "A pid from inside a container differs from the host's."
        ) from None
    family = family_of((_is_helper(process) and parent_of(process)) or process)
    # A rank's siblings are not its descendants, so look at the whole machine.
    servers = _servers(psutil.process_iter(), chosen=process)
    own = [server for server in servers if process in server.processes]
    below = [server for server in servers if set(server.processes) & set(family)]
    if not below:
        raise _no_server(process, family)
    return _only(own or below, f"run under process {pid}")


def _only(servers: list[Server], where: str) -> Server:
    if len(servers) == 1:
        return servers[0]
    lines = [
        f"  --pid {server.processes[0].pid:<8} {NAMES[server.engine]}: "
        f"{plain_text(command_line(server.processes[0]))[:100]}"
        for server in servers
    ]
    raise SpecprofError("\n".join([f"{len(servers)} servers {where}. Choose one:", *lines]))


def _no_server(process: psutil.Process, family: list[psutil.Process]) -> SpecprofError:
    for name, signature in SIGNATURES.items():
        if _matches(signature.launch_command, process):
            return SpecprofError(
                f"the {ENGINES[name]} server in process {process.pid} has not started its ranks. "
                "Try again once it has loaded."
            )
    for member in family:
        try:
            is_python = re.search(r"python|torchrun", command_line(member))
            if is_python and member.pid != os.getpid():
                Path(f"/proc/{member.pid}/maps").open().close()
        except PermissionError:
            return denied(member.pid)
        except OSError:
            continue
    return SpecprofError(
        f"process {process.pid} ({plain_text(command_line(process))[:60]}) is not a server, "
        f"and has none below it. specprof can attach to {KNOWN_ENGINES}; "
        "without --pid it looks for one."
    )


def _servers(
    processes: Iterable[psutil.Process], chosen: psutil.Process | None = None
) -> list[Server]:
    untitled = [
        process for process in processes if process.pid != os.getpid() and not _is_helper(process)
    ]
    servers = [Server(llamacpp.ENGINE, [p]) for p in untitled if is_llama_server(p)]
    for engine, signature in SIGNATURES.items():
        if signature.libraries:
            groups = list(_by_libraries(signature, untitled, chosen))
        else:
            groups = list(_by_titles(signature, untitled))
            owners = [p for p in untitled if _matches(signature.launch_command, p)]
            owned = {child for owner in owners for child in family_of(owner)}
            owned |= {p for group in groups for p in (*group, parent_of(group[0])) if p}
            untitled = [process for process in untitled if process not in owned]
        servers += [Server(engine, group) for group in groups]
    return servers


def _by_titles(
    signature: Signature, processes: list[psutil.Process]
) -> Iterator[list[psutil.Process]]:
    groups: defaultdict[Hashable, list[psutil.Process]] = defaultdict(list)
    for process in processes:
        if _matches(signature.head_title, process):
            groups[process].insert(0, process)
        elif title := _matches(signature.rank_title, process):
            parent = parent_of(process)
            key = parent if signature.head_title else (parent, title.groupdict().get("replica"))
            groups[key].append(process)
    for owner, group in groups.items():
        if not signature.head_title or group[0] == owner:  # ranks without their head serve nothing
            titles = {command_line(process) for process in group}
            yield from [group] if len(titles) == len(group) else split_by_connections(group)


def _by_libraries(
    signature: Signature, processes: list[psutil.Process], chosen: psutil.Process | None
) -> Iterator[list[psutil.Process]]:
    candidates = [process for process in processes if maps_all(process, signature.libraries)]
    ranks = [process for process in candidates if is_in_process_group(process)]
    parents = {process: parent_of(process) for process in candidates}
    groups: defaultdict[Hashable, list[psutil.Process]] = defaultdict(list)
    for rank in ranks:
        if parents[rank] in ranks:
            groups[parents[rank]].append(rank)
        elif any(parents[other] == rank for other in ranks):
            groups[rank].append(rank)
        else:
            groups[parents[rank], rendezvous(rank)].append(rank)
    for group in groups.values():
        yield from [group] if all(map(rendezvous, group)) else split_by_connections(group)

    # Of a front end, its model process and their helpers, the largest holds the weights.
    related = {relative for rank in ranks for relative in family_of(rank)}
    alone = [p for p in candidates if p not in related and not set(family_of(p)) & set(ranks)]
    if chosen in alone and chosen is not None:
        alone = [process for process in alone if process in family_of(chosen)]
    below = {child for process in alone for child in family_of(process)[1:]}
    for top in alone:
        if top not in below:
            yield [max((p for p in family_of(top) if p in alone), key=resident_bytes)]


def _is_helper(process: psutil.Process) -> bool:
    titled = any(
        _matches(signature.helper_title, process) and not _matches(signature.rank_title, process)
        for signature in SIGNATURES.values()
    )
    return titled or bool(_matches(MULTIPROCESSING_HELPER, process))


def _matches(pattern: str, process: psutil.Process) -> re.Match[str] | None:
    if not pattern:
        return None
    return re.match(pattern, command_line(process))
