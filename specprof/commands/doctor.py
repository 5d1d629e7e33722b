from __future__ import annotations

import json
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import click

from specprof.commands.options import FILE, POSITIVE, require_linux
from specprof.errors import SpecprofError

if TYPE_CHECKING:
    from specprof.model.doctor import Check

NVML_TIMEOUT_S = 20.0
SELF_TEST_TIMEOUT_S = 285.0


@click.command()
@click.option("--pid", type=int, help="Also look at this server: any process of it.")
@click.option("--json", "for_programs", is_flag=True, help="Print JSON.")
@click.option("--self-test", is_flag=True, help="Check specprof against known truth on the GPUs.")
@click.option(
    "--only", multiple=True, metavar="PART", help="Self-test: this part. May be repeated."
)
@click.option(
    "--keep", type=FILE, metavar="FOLDER", help="Self-test: save its recordings and logs."
)
@click.option(
    "--timeout",
    type=POSITIVE,
    metavar="SECONDS",
    help=f"Self-test: for all its parts. Default: {SELF_TEST_TIMEOUT_S:.0f}.",
)
@click.option("--even-if-busy", is_flag=True, help="Self-test: use a server's GPUs, and slow it.")
def doctor(
    pid: int | None,
    for_programs: bool,
    self_test: bool,
    only: tuple[str, ...],
    keep: Path | None,
    timeout: float | None,
    even_if_busy: bool,
) -> None:
    """Say what can be measured here, and how to get the rest.

    It only reads: no server is entered, stopped or signalled. --self-test instead starts a server
    of its own on the visible GPUs, attaches to it, and exits with 1 if a check fails.
    """
    if not self_test:
        if only or keep or timeout or even_if_busy:
            raise SpecprofError("--only, --keep, --timeout and --even-if-busy are for --self-test.")
        _examine(pid, for_programs)
        return
    if pid is not None:
        raise SpecprofError(
            "give --pid or --self-test, not both. The self-test has its own server."
        )

    require_linux()
    from specprof.commands.self_test import run_self_test

    if not run_self_test(only, keep, timeout or SELF_TEST_TIMEOUT_S, even_if_busy, for_programs):
        sys.exit(1)


def _examine(pid: int | None, for_programs: bool) -> None:
    from specprof.reports.doctor import as_json, as_text

    if pid is not None:
        require_linux()
    from specprof.collectors.doctor import machine as checks

    machine, server = [checks.check_architecture()], []
    if sys.platform == "linux":
        from specprof.collectors.doctor.server import check_server, list_servers

        server = list_servers() if pid is None else check_server(pid)
        machine += [checks.check_ptrace(), checks.check_uprobes(), checks.check_containers()]
    machine += [*checks.check_packages(), *_gpus_in_time()]
    sections = {"machine": machine, "server": server}
    click.echo(json.dumps(as_json(sections), indent=2) if for_programs else as_text(sections))


def _gpus_in_time() -> list[Check]:
    """A sick GPU can block NVML for good."""
    from specprof.model.doctor import Check, Status

    found: list[Check] = []
    thread = threading.Thread(target=lambda: found.extend(_gpus()), daemon=True)
    thread.start()
    thread.join(NVML_TIMEOUT_S)
    silent = Check("nvml", Status.NO, "the driver gave no answer", "Look for Xid in `dmesg`.")
    return found or [silent]


def _gpus() -> list[Check]:
    from specprof.collectors.hardware.nvml import NoDriver, describe, open_driver
    from specprof.model.doctor import Check, Status

    try:
        with open_driver() as driver:
            described = describe(driver, driver.gpus)
            readings = [gpu.read() for gpu in driver.gpus]
    except NoDriver as reason:
        fix = "On a machine with NVIDIA GPUs, run specprof where `nvidia-smi` works."
        return [Check("nvml", Status.INFO, f"{reason}, so links are not sampled", fix)]
    from specprof.reports.doctor_gpus import gpu_checks

    lost = [f"GPU {gpu.index} has fallen off the bus" for gpu in driver.gpus if gpu.is_lost]
    return gpu_checks(described, readings, [*driver.unreachable, *lost])
