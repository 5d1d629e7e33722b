"""Why a process may not be traced, and what to do about it."""

from __future__ import annotations

import os
import shlex
import sys
from contextlib import suppress
from pathlib import Path

from specprof.collectors.procfs import process_status
from specprof.errors import SpecprofError

CAP_SYS_PTRACE, CAP_SYS_ADMIN = 19, 21
SUDO = shlex.join(["sudo", sys.executable, "-m", "specprof"])  # sudo resets PATH
YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
RESTART_UNDER_RUN = "Start the server with `specprof run -- COMMAND`, which needs no ptrace."
FIXES = """\
Without restarting the server:
  On the host:  {sudo} attach --pid {pid}
  Docker:       run that on the host, with --container CONTAINER in place of --pid; or
                docker exec -it --privileged -u root CONTAINER specprof attach
  Kubernetes:   kubectl debug -it POD --target=CONTAINER --profile=sysadmin --image=python:3.12
                then install specprof in it and run `specprof attach`
With a restart:
  Anywhere:     specprof run -- COMMAND, which needs no ptrace
  Docker:       docker run --cap-add SYS_PTRACE ...
  Kubernetes:   add SYS_PTRACE to the container's securityContext.capabilities.add"""


def has_capability(number: int) -> bool:
    return bool(int(process_status(os.getpid()).get("CapEff", "0"), 16) >> number & 1)


def is_host_admin() -> bool:
    """CAP_SYS_ADMIN counts for less in a user namespace."""
    with suppress(OSError):
        if Path("/proc/self/uid_map").read_text().split() != ["0", "0", str(2**32 - 1)]:
            return False
    return has_capability(CAP_SYS_ADMIN)


def denied(pid: int) -> SpecprofError:
    status, scope = {}, "0"
    with suppress(OSError):
        status = process_status(pid)
    with suppress(OSError):
        scope = YAMA.read_text().strip()
    opening = f"permission to ptrace process {pid} was denied"
    if status.get("TracerPid", "0") != "0":
        return SpecprofError(
            f"{opening}: process {status['TracerPid']} is tracing it already. "
            "Detach that debugger or profiler, then try again."
        )
    if scope == "3":
        return SpecprofError(
            f"{opening}: kernel.yama.ptrace_scope is 3, which forbids it even with sudo, in "
            f"Docker or in Kubernetes. {RESTART_UNDER_RUN}"
        )
    owner = status.get("Uid", "").split()[:1]
    if os.geteuid() != 0 and owner != [str(os.geteuid())]:
        cause = "it belongs to another user"
    elif os.geteuid() != 0 and scope != "0":
        cause = f"kernel.yama.ptrace_scope is {scope}"
    else:
        cause = "specprof lacks CAP_SYS_PTRACE, or a security profile forbids it"
    return SpecprofError(f"{opening}: {cause}.", FIXES.format(sudo=SUDO, pid=pid))
