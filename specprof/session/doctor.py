"""`specprof doctor`: every check of this machine and of its servers."""

from __future__ import annotations

import sys
import threading

from specprof.collectors.doctor import machine as checks
from specprof.collectors.hardware.nvml import NoDriver, describe, open_driver
from specprof.explain.gpu_checks import gpu_checks
from specprof.model.doctor import Check, Status

NVML_TIMEOUT_S = 20.0


def examine(pid: int | None) -> dict[str, list[Check]]:
    """By the section of the output. Without a pid, the servers are only listed."""
    machine, server = [checks.check_architecture()], []
    if sys.platform == "linux":
        from specprof.collectors.doctor.server import check_server, list_servers

        server = list_servers() if pid is None else check_server(pid)
        machine += [checks.check_ptrace(), checks.check_uprobes(), checks.check_containers()]
        machine += checks.check_core()
    machine += [*checks.check_packages(), *_gpus_in_time()]
    return {"machine": machine, "server": server}


def _gpus_in_time() -> list[Check]:
    """A sick GPU can block NVML for good."""
    found: list[Check] = []
    thread = threading.Thread(target=lambda: found.extend(_gpus()), daemon=True)
    thread.start()
    thread.join(NVML_TIMEOUT_S)
    silent = Check("nvml", Status.NO, "the driver gave no answer", "Look for Xid in `dmesg`.")
    return found or [silent]


def _gpus() -> list[Check]:
    try:
        with open_driver() as driver:
            described = describe(driver, driver.gpus)
            readings = [gpu.read() for gpu in driver.gpus]
    except NoDriver as reason:
        fix = "On a machine with NVIDIA GPUs, run specprof where `nvidia-smi` works."
        return [Check("nvml", Status.INFO, f"{reason}, so links are not sampled", fix)]
    lost = [f"GPU {gpu.index} has fallen off the bus" for gpu in driver.gpus if gpu.is_lost]
    return gpu_checks(described, readings, [*driver.unreachable, *lost])
