"""What one server allows. It is read through /proc, and never entered, stopped or signalled."""

from __future__ import annotations

import os
import re
from contextlib import suppress

import psutil

from specprof.collectors.discovery.grouping import matches, replica_of
from specprof.collectors.discovery.servers import Server, find_server, process_with, servers_among
from specprof.collectors.discovery.shown_command import shown_command
from specprof.collectors.doctor.machine import check_uprobes, ptrace_obstacle, refused
from specprof.collectors.engines.engine import NativeEngine
from specprof.collectors.engines.registry import NATIVE_ENGINES, title_of
from specprof.collectors.inject.clearance import Forbidden, check_from_outside
from specprof.collectors.inject.door.entering import has_door
from specprof.collectors.inject.helper.symbols import read_layout
from specprof.collectors.inject.memory import refuse_if_attached
from specprof.collectors.inject.permissions import RESTART_UNDER_RUN, SUDO, denied
from specprof.collectors.inject.seccomp.needed_calls import Way
from specprof.collectors.processes import family_of, is_python, proc_file
from specprof.collectors.procfs import open_device, process_status
from specprof.errors import SpecprofError
from specprof.model.doctor import Check, Status

NSIGHT = re.compile(r"/libToolsInjection|/libcuda-injection|CUDA_INJECTION64_PATH=[^\0]")
PYTHON_VERSION = re.compile(r"/(?:lib)?python(3\.\d+t?)")
COUNTS = Check("counts", Status.OK, "acceptance, step time and tok/s")
SHOWN_AS = {"collectives": "all-reduce"}


def list_servers() -> list[Check]:
    checks = list(map(_listed, servers_among(psutil.process_iter())))
    fix = None if os.geteuid() == 0 else f"To see other users' servers: {SUDO} doctor"
    return checks or [Check("server", Status.INFO, "none that specprof knows is running", fix)]


def check_server(pid: int) -> list[Check]:
    process = process_with(pid)
    try:
        return _check(process)
    except (FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
        raise SpecprofError(f"the server of process {pid} ended while doctor looked.") from None


def _check(process: psutil.Process) -> list[Check]:
    try:
        server = find_server(process.pid)
    except SpecprofError as error:
        family = family_of(process)
        pythons = [member for member in family if is_python(member)]
        if not pythons or servers_among(family):  # no server at all, or several to choose from
            raise
        if not proc_file(pythons[0], "maps"):
            return [Check("server", Status.NO, "its files in /proc cannot be read", str(error))]
        unknown = Check("server", Status.LIMITED, "no engine was recognised", str(error))
        return [unknown, _python(pythons[0]), _way_in(pythons[:1]), _profilers(pythons[:1])]
    named = Check("server", Status.OK, _named(server))
    if native := NATIVE_ENGINES.get(server.engine):
        return [named, *_check_native(native, server.processes[0])]
    processes, device = server.processes, _device_of(server.processes)
    signature = server.signature
    workers = [member for member in processes if matches(signature.rank_title, member)] or processes
    replicas = len({replica_of(signature, worker) for worker in workers})
    ranks = len(workers) // replicas
    spread = f", in {replicas} data-parallel replicas" if replicas > 1 else ""
    return [
        named,
        Check("ranks", Status.INFO, f"{len(workers)} on this machine{spread}"),
        _python(processes[0]),
        _device_check(device),
        _way_in(processes),
        _profilers(processes),
        *python_figures(device, ranks, processes[0].pid),
    ]


def _listed(server: Server) -> Check:
    detail = _named(server)
    if server.is_known_only_by_libraries:
        detail += " (only its libraries say so, so attaching needs --pid)"
    return Check("server", Status.INFO, detail, f"specprof doctor --pid {server.processes[0].pid}")


def _named(server: Server) -> str:
    pids = ", ".join(str(process.pid) for process in server.processes)
    return f"{title_of(server.engine)}, in process {pids}: {shown_command(server.processes[0])}"


def _python(process: psutil.Process) -> Check:
    version = PYTHON_VERSION.search(proc_file(process, "maps"))
    return Check("python", Status.INFO, version[1] if version else "its version cannot be read")


def _way_in(processes: list[psutil.Process]) -> Check:
    pids = [process.pid for process in processes if not has_door(process.pid)]
    if not pids:
        if all(os.geteuid() in (0, process.uids().effective) for process in processes):
            detail = "through the door of `specprof run`, without ptrace"
            return _seccomp(processes) or Check("attach", Status.OK, detail)
        detail = "the door of `specprof run` lets in only the server's user and root"
        return Check("attach", Status.NO, detail, f"{SUDO} attach --pid {processes[0].pid}")
    if obstacle := ptrace_obstacle():
        return Check("attach", Status.NO, f"it takes ptrace, and {obstacle}", RESTART_UNDER_RUN)
    for pid in pids:
        status = process_status(pid)
        if "shstk" in status.get("x86_Thread_features", ""):
            detail = f"process {pid} has a shadow stack"
            return Check("attach", Status.NO, detail, RESTART_UNDER_RUN)
        if status.get("TracerPid", "0") != "0":
            return refused(denied(pid))
        try:
            read_layout(pid)  # reading its memory takes the same right as ptrace, Yama included
        except PermissionError:
            return refused(denied(pid))
        except SpecprofError as error:
            return refused(error)
    fix = f"specprof attach --pid {processes[0].pid}"
    return _seccomp(processes) or Check("attach", Status.OK, "by ptrace", fix)


def _seccomp(processes: list[psutil.Process]) -> Check | None:
    unread = None
    for pid in (process.pid for process in processes):
        way = Way.DOOR if has_door(pid) else Way.PTRACE
        try:
            if check_from_outside(pid, process_status(pid), way):
                detail = f"process {pid} has a seccomp filter; attach reads it, and may refuse"
                unread = Check("attach", Status.LIMITED, detail, f"specprof attach --pid {pid}")
        except Forbidden as error:
            return refused(error)
    return unread


def _profilers(processes: list[psutil.Process]) -> Check:
    for process in processes:
        try:
            refuse_if_attached(process.pid)
        except SpecprofError as error:
            return refused(error, "profilers")
        except PermissionError:
            return Check("profilers", Status.INFO, "its open files cannot be read")
        if (tracer := process_status(process.pid).get("TracerPid", "0")) != "0":
            detail = f"process {tracer} is tracing process {process.pid}"
            return Check("profilers", Status.LIMITED, detail, "Detach that debugger or profiler.")
        if NSIGHT.search(proc_file(process, "maps") + proc_file(process, "environ")):
            detail = f"a CUDA profiler such as Nsight is in process {process.pid}"
            return Check("profilers", Status.LIMITED, detail, "For --kernels, restart without it.")
    detail = "no specprof, debugger or Nsight is in it; torch's own cannot be seen from outside"
    return Check("profilers", Status.OK, detail)


def python_figures(device: str | None, ranks: int, pid: int) -> list[Check]:
    if device is None:
        return [COUNTS]
    clocks = {"cpu": "the host's clock", "cuda": "CUDA events", "rocm": "torch's device events"}
    phases = Check("phases", Status.NO, "this kind of device has no events that specprof knows")
    if device in clocks:
        phases = Check("phases", Status.OK, f"draft, verify, sample and host, by {clocks[device]}")
    if ranks == 1:
        all_reduce = Check("all-reduce", Status.INFO, "one rank on this machine makes none here")
    elif device == "cpu":
        all_reduce = Check("all-reduce", Status.OK, "every call, unless the model is compiled")
    else:
        detail = "only during a kernel burst, which stalls the server; --link estimates it without"
        fix = f"specprof attach --pid {pid} --kernels 20"
        all_reduce = Check("all-reduce", Status.LIMITED, detail, fix)
    return [COUNTS, phases, all_reduce]


def _check_native(engine: NativeEngine, process: psutil.Process) -> list[Check]:
    uprobes = check_uprobes()
    if uprobes.status is not Status.OK:
        return [Check("attach", Status.NO, "it takes uprobes", uprobes.fix)]
    try:
        device, absent = engine.examine(process)
    except SpecprofError as error:
        return [refused(error)]
    timed = ", ".join(part for part in ("draft", "verify", "sample") if part not in absent)
    return [
        _device_check(device),
        Check("attach", Status.OK, "by uprobes", f"specprof attach --pid {process.pid}"),
        COUNTS,
        *([Check("phases", Status.OK, f"{timed}, by the host's clock")] if timed else []),
        *(Check(SHOWN_AS.get(part, part), Status.NO, reason) for part, reason in absent.items()),
    ]


def _device_of(processes: list[psutil.Process]) -> str | None:
    """None where the open files of a process are hidden, and so it would pass for a CPU's."""
    try:
        for process in processes:
            with suppress(FileNotFoundError):
                os.readlink(f"/proc/{process.pid}/fd/0")
    except PermissionError:
        return None
    devices = (open_device(process.pid) for process in processes)
    return next((device for device in devices if device != "cpu"), "cpu")


def _device_check(device: str | None) -> Check:
    if device is None:
        return Check("device", Status.INFO, "its open files cannot be read", f"{SUDO} doctor")
    detail = "cpu: it has no GPU open" if device == "cpu" else f"{device}: it has a GPU open"
    return Check("device", Status.INFO, detail)
