"""Which figures of a server can be measured, given its engine and its device."""

from __future__ import annotations

import os
from contextlib import suppress

import psutil

from specprof.collectors.doctor.machine import check_uprobes, refused
from specprof.collectors.engines.engine import NativeEngine
from specprof.collectors.inject.permissions import SUDO
from specprof.collectors.procfs import open_device
from specprof.errors import SpecprofError
from specprof.model.doctor import Check, Status

COUNTS = Check("counts", Status.OK, "acceptance, step time and tok/s")
SHOWN_AS = {"collectives": "all-reduce"}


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


def check_native(engine: NativeEngine, process: psutil.Process) -> list[Check]:
    uprobes = check_uprobes()
    if uprobes.status is not Status.OK:
        return [Check("attach", Status.NO, "it takes uprobes", uprobes.fix)]
    try:
        device, absent = engine.examine(process)
    except SpecprofError as error:
        return [refused(error)]
    timed = ", ".join(part for part in ("draft", "verify", "sample") if part not in absent)
    return [
        device_check(device),
        Check("attach", Status.OK, "by uprobes", f"specprof attach --pid {process.pid}"),
        COUNTS,
        *([Check("phases", Status.OK, f"{timed}, by the host's clock")] if timed else []),
        *(Check(SHOWN_AS.get(part, part), Status.NO, reason) for part, reason in absent.items()),
    ]


def device_of(processes: list[psutil.Process]) -> str | None:
    """None where the open files of a process are hidden, and so it would pass for a CPU's."""
    try:
        for process in processes:
            with suppress(FileNotFoundError):
                os.readlink(f"/proc/{process.pid}/fd/0")
    except PermissionError:
        return None
    devices = (open_device(process.pid) for process in processes)
    return next((device for device in devices if device != "cpu"), "cpu")


def device_check(device: str | None) -> Check:
    if device is None:
        return Check("device", Status.INFO, "its open files cannot be read", f"{SUDO} doctor")
    detail = "cpu: it has no GPU open" if device == "cpu" else f"{device}: it has a GPU open"
    return Check("device", Status.INFO, detail)
