"""What can be read of a process from outside. One that has gone, or is not ours, shows nothing."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import psutil

from specprof.collectors.procfs import open_files

PROCESS_GROUP_THREADS = ("pt_gloo", "gloo_tcp", "pt_nccl")
TCP_ESTABLISHED = "01"
MAPPED_IPV4 = "0000000000000000FFFF0000"  # as /proc prints ::ffff:
SPECPROF_COMMAND = r"\S*python\S* (-\w+ )*(-m specprof|\S*/specprof)( |$|\.collectors)"
MPI_JOB = (
    "PMIX_NAMESPACE",
    "OMPI_MCA_ess_base_jobid",
    "PMI_JOBID",
    "SLURM_STEP_ID",
    "SLURM_JOB_ID",
)
# The variables that hold a process's rank, the number of ranks, and what tells jobs apart.
LAUNCHERS = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", MPI_JOB),
    ("PMI_RANK", "PMI_SIZE", MPI_JOB),
    ("PMIX_RANK", "SLURM_STEP_NUM_TASKS", MPI_JOB),
    ("RANK", "WORLD_SIZE", ()),  # a job's port can repeat in another container
)

Connection = tuple[str, str]  # the local end and the remote one: ADDRESS:PORT, in hexadecimal


class LaunchedRank(NamedTuple):
    number: int
    is_alone: bool
    job: tuple[str, ...]
    is_mpi: bool


def proc_file(process: psutil.Process, name: str) -> str:
    """A file of the process's in /proc. Empty if it has gone or is not ours to read."""
    try:
        # Not through pathlib, which takes longer than the reading.
        with open(f"/proc/{process.pid}/{name}", "rb", buffering=0) as file:
            return file.read().decode(errors="replace")
    except OSError:
        return ""


def command_line(process: psutil.Process) -> str:
    return proc_file(process, "cmdline").replace("\0", " ").strip()


def maps_all(process: psutil.Process, libraries: tuple[str, ...]) -> bool:
    maps = proc_file(process, "maps") if libraries else ""  # it is slow to read
    return all(re.search(library, maps) for library in libraries)


def is_in_process_group(process: psutil.Process) -> bool:
    with suppress(OSError):
        threads = os.listdir(f"/proc/{process.pid}/task")
        names = (proc_file(process, f"task/{thread}/comm") for thread in threads)
        return any(name.startswith(PROCESS_GROUP_THREADS) for name in names)
    return False


def rendezvous(process: psutil.Process) -> tuple[str, ...]:
    variables = proc_file(process, "environ").split("\0")
    return tuple(sorted(v for v in variables if v.startswith(("MASTER_ADDR=", "MASTER_PORT="))))


def parent_of(process: psutil.Process) -> psutil.Process | None:
    with suppress(psutil.Error):
        return process.parent()
    return None


def is_fork(process: psutil.Process) -> bool:
    parent = parent_of(process)
    return parent is not None and command_line(parent) == command_line(process)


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
    ends = {process: _ports(process) for process in processes}
    groups: list[set[psutil.Process]] = []
    for process in processes:
        far = far_ends(ends[process])
        linked = [group for group in groups if any(far & ends[peer] for peer in group)]
        groups = [group for group in groups if group not in linked] + [{process}.union(*linked)]
    return [[process for process in processes if process in group] for group in groups]


def leaving_port_pairs(processes: Iterable[psutil.Process]) -> list[int]:
    """A number for each connection to a process outside these. Both ends get the same one."""
    own = {ports for process in processes for ports in _ports(process)}
    return sorted({int(min(ports) + max(ports), 16) for ports in own - far_ends(own)})


def far_ends(connections: Iterable[Connection]) -> set[Connection]:
    """The same connections, as their other sides see them."""
    return {(remote, local) for local, remote in connections}


def _ports(process: psutil.Process) -> set[Connection]:
    return {(local[-4:], remote[-4:]) for local, remote in connections_of(process)}


def connections_of(process: psutil.Process) -> set[Connection]:
    """psutil would look in our network namespace, not the process's."""
    files = set(open_files(process.pid))
    lines = (proc_file(process, "net/tcp") + proc_file(process, "net/tcp6")).splitlines()
    return {
        (fields[1].removeprefix(MAPPED_IPV4), fields[2].removeprefix(MAPPED_IPV4))
        for fields in map(str.split, lines)
        if fields[3] == TCP_ESTABLISHED and f"socket:[{fields[9]}]" in files
    }


def is_python(process: psutil.Process) -> bool:
    try:
        program = os.readlink(f"/proc/{process.pid}/exe")
    except OSError:  # another user's shows only its command
        program = command_line(process).partition(" ")[0]
    return os.path.basename(program).startswith("python") or maps_all(process, ("/libpython3",))


def is_specprof(process: psutil.Process) -> bool:
    return process.pid == os.getpid() or bool(re.match(SPECPROF_COMMAND, command_line(process)))


def launched_rank(process: psutil.Process) -> LaunchedRank | None:
    """What torchrun, mpirun or srun told a process. Its children inherit that."""
    variables = dict(line.partition("=")[::2] for line in proc_file(process, "environ").split("\0"))
    for rank_name, size_name, job_names in LAUNCHERS:
        rank, size = variables.get(rank_name, ""), variables.get(size_name, "")
        if rank.isdecimal() and (size.isdecimal() or rank_name != "RANK"):
            job = tuple(f"{name}={variables[name]}" for name in job_names if name in variables)
            return LaunchedRank(int(rank), size == "1", job, is_mpi=rank_name != "RANK")
    return None


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def cpu_time_s(process: psutil.Process) -> float:
    """Used by a process and all below it, living or not."""
    total_s = 0.0
    for member in family_of(process):
        with suppress(psutil.Error):
            total_s += sum(member.cpu_times()[:4])
    return total_s
