"""Getting the probe into a process, by whichever way is open."""

from __future__ import annotations

import platform
from collections.abc import Callable

import psutil

from specprof.collectors import architectures
from specprof.collectors.inject.clearance import Forbidden, clear
from specprof.collectors.inject.door.entering import DoorClosed, Visit
from specprof.collectors.inject.helper.client import Helpers, ask_helper
from specprof.collectors.inject.helper.delivery import calls_that_clear_leftovers
from specprof.collectors.inject.helper.symbols import read_layout
from specprof.collectors.inject.memory import refuse_if_attached
from specprof.collectors.inject.payload import Adapter, module_source, probe_source
from specprof.collectors.inject.permissions import RESTART_UNDER_RUN, denied
from specprof.collectors.inject.seccomp.needed_calls import Way
from specprof.collectors.probe.ring import RING_BYTES
from specprof.collectors.procfs import identity_of, inner_pid, process_status
from specprof.errors import SpecprofError


def enter(
    process: psutil.Process,
    adapter: Adapter,
    wake: bool,
    ring_bytes: int,
    helpers: Helpers | None = None,
) -> tuple[int, Callable[[], object]]:
    """Through the door if `specprof run` left one, or else by ptrace, which `run` never uses.

    Gives the descriptor of the shared memory, and what to call before closing it.
    """
    try:
        visit = Visit(process, adapter, wake, ring_bytes)
    except (DoorClosed, Forbidden) as error:
        if adapter.is_launch or (isinstance(error, Forbidden) and not error.is_other_way_open):
            raise
        return inject(process.pid, adapter, wake, ring_bytes, process.is_running, helpers), bool
    return visit.fd, visit.close


def inject(
    pid: int,
    adapter: Adapter,
    wake: bool = False,
    ring_bytes: int = RING_BYTES,
    is_meant: Callable[[], bool] = lambda: True,
    helpers: Helpers | None = None,
) -> int:
    """Return the descriptor of the memory shared with the probe, which lives while that is open.

    The probe starts when the process's main thread next runs Python. `is_meant` says whether the
    pid still belongs to the process that the caller found.
    """
    if not architectures.is_supported():
        raise SpecprofError(
            f"specprof can enter a running server only on {architectures.SUPPORTED}, and this "
            f"machine is {platform.machine()}. {RESTART_UNDER_RUN}"
        )
    try:
        identity = identity_of(pid)
        if not is_meant():
            raise ProcessLookupError
        request = {"task": "inject", "wake": wake, **identity}
        status = process_status(pid)
        layout = read_layout(pid)
        refuse_if_attached(pid)
        request["has_leftovers"] = bool(calls_that_clear_leftovers(pid))
        request["filters"] = clear(identity, Way.PTRACE, helpers).filters
    except PermissionError:
        raise denied(pid) from None
    except (FileNotFoundError, ProcessLookupError):
        raise SpecprofError(f"process {pid} ended while specprof was attaching.") from None
    if "shstk" in status.get("x86_Thread_features", ""):
        raise SpecprofError(
            f"process {pid} has a shadow stack, which forbids the injector's calls. "
            f"{RESTART_UNDER_RUN} Or drop glibc.cpu.hwcaps=SHSTK from its GLIBC_TUNABLES."
        )
    request |= layout._asdict() | {
        "inner_pid": inner_pid(status),
        "ring_bytes": ring_bytes,
        "bootstrap": module_source("bootstrap"),
        "source": probe_source(adapter),
    }
    fd = ask_helper(pid, request, helpers).fd
    if fd is None:
        raise denied(pid)
    return fd
