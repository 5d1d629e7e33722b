"""Queue the probe in a running process, through ptrace."""

from __future__ import annotations

import platform
from collections.abc import Callable
from contextlib import nullcontext

from specprof.collectors import architectures
from specprof.collectors.inject.helper import identity_of
from specprof.collectors.inject.helpers import Helpers
from specprof.collectors.inject.leftovers import calls_that_clear_leftovers
from specprof.collectors.inject.memory import refuse_if_attached
from specprof.collectors.inject.payload import Adapter, module_source, probe_source
from specprof.collectors.inject.permissions import (
    RESTART_UNDER_RUN,
    denied,
    inner_pid,
    process_status,
)
from specprof.collectors.inject.seccomp.calls import Way
from specprof.collectors.inject.seccomp.clearance import clear
from specprof.collectors.inject.symbols import read_layout
from specprof.collectors.probe.ring import RING_BYTES
from specprof.errors import SpecprofError


def inject(
    pid: int,
    adapter: Adapter | str,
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
        request["filters"] = clear(identity, Way.PTRACE, helpers)
    except PermissionError:
        raise denied(pid) from None
    except (FileNotFoundError, ProcessLookupError):
        raise SpecprofError(f"process {pid} ended while specprof was attaching.") from None
    if "shstk" in status.get("x86_Thread_features", ""):
        raise SpecprofError(
            f"process {pid} has a shadow stack, which forbids the injector's calls. "
            f"{RESTART_UNDER_RUN} Or drop glibc.cpu.hwcaps=SHSTK from its GLIBC_TUNABLES."
        )
    return _ask_helper(
        helpers,
        pid,
        {
            **request,
            **layout._asdict(),
            "inner_pid": inner_pid(status),
            "ring_bytes": ring_bytes,
            "bootstrap": module_source("bootstrap"),
            "source": probe_source(adapter),
        },
    )


def _ask_helper(shared: Helpers | None, pid: int, request: dict[str, object]) -> int:
    with Helpers() if shared is None else nullcontext(shared) as helpers:
        fd, answer, last_line = helpers.ask(request)
    if fd is not None:
        return fd
    if not answer:
        raise SpecprofError(
            f"specprof's helper ended while it was entering process {pid}, which goes on "
            f"by itself. Try again. {last_line}".strip()
        )
    if answer.get("denied"):
        raise denied(pid)
    raise SpecprofError(f"process {pid} {answer['problem']}.")
