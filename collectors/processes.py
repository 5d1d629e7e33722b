"""What can be read of a process from outside. One that has gone, or is not ours, shows nothing."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path

import psutil

PROCESS_GROUP_THREADS = ("pt_gloo", "gloo_tcp", "pt_nccl")
TCP_ESTABLISHED = "01"


def _read(process: psutil.Process, name: str) -> str:
    """A file of the process's in /proc. Empty if it has gone or is not ours to read."""
    try:
        return Path(f"/proc/{process.pid}/{name}").read_bytes().decode(errors="replace")
    except OSError:
        return ""


def command_line(process: psutil.Process) -> str:
    return _read(process, "cmdline").replace("\0", " ").strip()


def maps_all(process: psutil.Process, libraries: tuple[str, ...]) -> bool:
    maps = _read(process, "maps")
    return all(re.search(library, maps) for library in libraries)


def is_in_process_group(process: psutil.Process) -> bool:
    with suppress(OSError):
        threads = os.listdir(f"/proc/{process.pid}/task")
        names = (_read(process, f"task/{thread}/comm") for thread in threads)
        return any(name.startswith(PROCESS_GROUP_THREADS) for name in names)
    return False


def rendezvous(process: psutil.Process) -> tuple[str, ...]:
    variables = _read(process, "environ").split("\0")
    return tuple(sorted(v for v in variables if v.startswith(("MASTER_ADDR=", "MASTER_PORT="))))


def parent_of(process: psutil.Process) -> psutil.Process | None:
    with suppress(psutil.Error):
        return process.parent()
    return None


def family_of(process: psutil.Process) -> list[psutil.Process]:
    with suppress(psutil.Error):
        return [process, *process.children(recursive=True)]
    return [process]


def resident_bytes(process: psutil.Process) -> int:
    with suppress(psutil.Error):
        return int(process.memory_info().rss)
    return 0


def split_by_connections(processes: list[psutil.Process]) -> list[list[psutil.Process]]:
    """The ranks of one server hold TCP connections to each other, and none to another server's."""
    ends = {process: _connections(process) for process in processes}
    groups: list[set[psutil.Process]] = []
    for process in processes:
        far_ends = {(remote, local) for local, remote in ends[process]}
        linked = [group for group in groups if any(far_ends & ends[peer] for peer in group)]
        groups = [group for group in groups if group not in linked] + [{process}.union(*linked)]
    return [[process for process in processes if process in group] for group in groups]


def _connections(process: psutil.Process) -> set[tuple[str, str]]:
    """Local and remote ports. psutil would look in our network namespace, not the process's."""
    files = set()
    with suppress(OSError):
        for link in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(OSError):
                files.add(os.readlink(link))
    lines = (_read(process, "net/tcp") + _read(process, "net/tcp6")).splitlines()
    return {
        (fields[1].rpartition(":")[2], fields[2].rpartition(":")[2])
        for fields in map(str.split, lines)
        if fields[3] == TCP_ESTABLISHED and f"socket:[{fields[9]}]" in files
    }
