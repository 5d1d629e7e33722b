"""Finding a server's processes from outside, by their titles, libraries and threads."""

from __future__ import annotations

import importlib
import os
import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from specprof.collectors.inject.permissions import denied
from specprof.collectors.probe.declare import Signature
from specprof.collectors.probe.engines import ENGINES
from specprof.errors import SpecprofError
from specprof.recording.facts import plain_text

SIGNATURES: dict[str, Signature] = {
    name: importlib.import_module(f"specprof.collectors.probe.engines.{name}").SIGNATURE
    for name in ENGINES
}
KNOWN_ENGINES = "{} or {}".format(", ".join(list(ENGINES.values())[:-1]), [*ENGINES.values()][-1])
PROCESS_GROUP_THREADS = ("pt_gloo", "gloo_tcp", "pt_nccl")
MULTIPROCESSING_HELPER = r"multiprocessing\.(resource_tracker|forkserver)"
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
        family = [process, *process.children(recursive=True)]
        if _is_helper(process) and (parent := process.parent()):
            family = [parent, *parent.children(recursive=True)]
    except psutil.NoSuchProcess:
        raise SpecprofError(
            f"there is no process {pid}. Run `specprof attach` without --pid to find the server. "
            "A pid from inside a container differs from the host's."
        ) from None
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
        f"  --pid {server.processes[0].pid:<8} {ENGINES[server.engine]}: "
        f"{plain_text(_command(server.processes[0]))[:100]}"
        for server in servers
    ]
    raise SpecprofError("\n".join([f"{len(servers)} servers {where}. Choose one:", *lines]))


def _no_server(process: psutil.Process, family: list[psutil.Process]) -> SpecprofError:
    for name, signature in SIGNATURES.items():
        if _matches(signature.launch_command, process, anywhere=True):
            return SpecprofError(
                f"the {ENGINES[name]} server in process {process.pid} has not started its ranks. "
                "Try again once it has loaded."
            )
    for member in family:
        try:
            is_python = re.search(r"python|torchrun", _command(member))
            if is_python and member.pid != os.getpid():
                Path(f"/proc/{member.pid}/maps").open().close()
        except PermissionError:
            return denied(member.pid)
        except OSError:
            continue
    return SpecprofError(
        f"process {process.pid} ({plain_text(_command(process))[:60]}) is not a {KNOWN_ENGINES} "
        "server, and has none below it. Run `specprof attach` without --pid to find one."
    )


def _servers(
    processes: Iterable[psutil.Process], chosen: psutil.Process | None = None
) -> list[Server]:
    untitled = [process for process in processes if process.pid != os.getpid()]
    servers = []
    for engine, signature in SIGNATURES.items():
        if signature.libraries:
            groups = list(_by_libraries(signature, untitled, chosen))
        else:
            groups = list(_by_titles(signature, untitled))
            owners = [p for p in untitled if _matches(signature.launch_command, p, anywhere=True)]
            owned = {child for owner in owners for child in _family(owner)}
            owned |= {p for p in untitled if _is_helper(p)}
            owned |= {p for group in groups for p in (*group, _parent(group[0])) if p}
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
            parent = _parent(process)
            key = parent if signature.head_title else (parent, title.groupdict().get("replica"))
            groups[key].append(process)
    for owner, group in groups.items():
        if not signature.head_title or group[0] == owner:  # ranks without their head serve nothing
            yield group


def _by_libraries(
    signature: Signature, processes: list[psutil.Process], chosen: psutil.Process | None
) -> Iterator[list[psutil.Process]]:
    candidates = [process for process in processes if _maps_all(process, signature.libraries)]
    ranks = [process for process in candidates if _is_in_process_group(process)]
    parents = {process: _parent(process) for process in candidates}
    groups: defaultdict[Hashable, list[psutil.Process]] = defaultdict(list)
    for rank in ranks:
        if parents[rank] in ranks:
            groups[parents[rank]].append(rank)
        elif any(parents[other] == rank for other in ranks):
            groups[rank].append(rank)
        else:
            groups[parents[rank], _rendezvous(rank)].append(rank)
    yield from groups.values()

    # Of a front end, its model process and their helpers, the largest holds the weights.
    related = {relative for rank in ranks for relative in _family(rank)}
    alone = [p for p in candidates if p not in related and not set(_family(p)) & set(ranks)]
    if chosen in alone and chosen is not None:
        alone = [process for process in alone if process in _family(chosen)]
    below = {child for process in alone for child in _family(process)[1:]}
    for top in alone:
        if top not in below:
            yield [max((p for p in _family(top) if p in alone), key=_resident_bytes)]


def _is_helper(process: psutil.Process) -> bool:
    titled = any(
        _matches(signature.helper_title, process) and not _matches(signature.rank_title, process)
        for signature in SIGNATURES.values()
    )
    return titled or bool(_matches(MULTIPROCESSING_HELPER, process, anywhere=True))


def _matches(pattern: str, process: psutil.Process, anywhere: bool = False) -> re.Match[str] | None:
    if not pattern:
        return None
    return (re.search if anywhere else re.match)(pattern, _command(process))


def _read(process: psutil.Process, name: str) -> str:
    """A file of the process's in /proc. Empty if it has gone or is not ours to read."""
    try:
        return Path(f"/proc/{process.pid}/{name}").read_bytes().decode(errors="replace")
    except OSError:
        return ""


def _command(process: psutil.Process) -> str:
    return _read(process, "cmdline").replace("\0", " ").strip()


def _maps_all(process: psutil.Process, libraries: tuple[str, ...]) -> bool:
    maps = _read(process, "maps")
    return all(re.search(library, maps) for library in libraries)


def _is_in_process_group(process: psutil.Process) -> bool:
    with suppress(OSError):
        threads = os.listdir(f"/proc/{process.pid}/task")
        names = (_read(process, f"task/{thread}/comm") for thread in threads)
        return any(name.startswith(PROCESS_GROUP_THREADS) for name in names)
    return False


def _rendezvous(process: psutil.Process) -> tuple[str, ...]:
    variables = _read(process, "environ").split("\0")
    return tuple(sorted(v for v in variables if v.startswith(("MASTER_ADDR=", "MASTER_PORT="))))


def _parent(process: psutil.Process) -> psutil.Process | None:
    with suppress(psutil.Error):
        return process.parent()
    return None


def _family(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return [process]


def _resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0
