from __future__ import annotations

import json
import sys
import threading
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from specprof.collectors.doctor import Check

NVML_TIMEOUT_S = 20.0


@click.command()
@click.option("--pid", type=int, help="Also look at this server: any process of it.")
@click.option("--json", "for_programs", is_flag=True, help="Print JSON.")
def doctor(pid: int | None, for_programs: bool) -> None:
    """Say what can be measured here, and how to get the rest.

    It only reads: no server is entered, stopped or signalled.
    """
    from specprof.commands.live import require_linux
    from specprof.reports.doctor import as_json, as_text

    if pid is not None:
        require_linux()
    from specprof.collectors import doctor as checks

    machine, server = [checks.check_architecture()], []
    if sys.platform == "linux":
        from specprof.collectors.doctor_server import check_server, list_servers

        server = list_servers() if pid is None else check_server(pid)
        machine += [checks.check_ptrace(), checks.check_uprobes(), checks.check_containers()]
    machine += [*checks.check_packages(), *_gpus_in_time()]
    sections = {"machine": machine, "server": server}
    click.echo(json.dumps(as_json(sections), indent=2) if for_programs else as_text(sections))


def _gpus_in_time() -> list[Check]:
    """A sick GPU can block NVML for good."""
    from specprof.collectors.doctor import Check, Status

    found: list[Check] = []
    thread = threading.Thread(target=lambda: found.extend(_gpus()), daemon=True)
    thread.start()
    thread.join(NVML_TIMEOUT_S)
    silent = Check("nvml", Status.NO, "the driver gave no answer", "Look for Xid in `dmesg`.")
    return found or [silent]


def _gpus() -> list[Check]:
    from specprof.collectors.doctor import Check, Status
    from specprof.collectors.nvml import NoDriver, describe, open_driver

    try:
        with open_driver() as driver:
            described = describe(driver, driver.gpus)
            readings = [gpu.read() for gpu in driver.gpus]
    except NoDriver as reason:
        fix = "On a machine with NVIDIA GPUs, run specprof where `nvidia-smi` works."
        return [Check("nvml", Status.INFO, f"{reason}, so links are not sampled", fix)]
    from specprof.reports.doctor_gpus import gpu_checks

    return gpu_checks(driver, described, readings)
