"""What this machine allows. Every check only reads."""

from __future__ import annotations

import os
import platform
import shutil
import sys
from contextlib import suppress
from importlib import metadata

from specprof.collectors import architectures
from specprof.collectors.discovery.containers import CLIENTS
from specprof.collectors.engines.registry import NATIVE_ENGINES, titles
from specprof.collectors.inject import permissions
from specprof.collectors.inject.payload import library_image
from specprof.collectors.inject.permissions import (
    CAP_SYS_PTRACE,
    RESTART_UNDER_RUN,
    SUDO,
    has_capability,
    is_host_admin,
)
from specprof.collectors.inject.seccomp.trial import try_tracing
from specprof.collectors.procfs import process_status
from specprof.collectors.uprobes import perf
from specprof.errors import SpecprofError
from specprof.model.doctor import Check, Status

BY_URL = "`specprof attach --url URL` measures less, and needs no privileges."
DEMO_PACKAGES = ("torch", "transformers", "accelerate")


def refused(error: SpecprofError, name: str = "attach") -> Check:
    cause, _, fix = str(error).partition("\n")
    return Check(name, Status.NO, cause, fix or None)


def check_architecture() -> Check:
    detail = f"{platform.system()} on {platform.machine()}, Python {platform.python_version()}"
    if sys.platform != "linux":
        fix = "Recordings open here, and `attach --url` works. For --pid, use the server's machine."
        return Check("architecture", Status.NO, detail, fix)
    if not architectures.is_supported():
        detail += f"; ptrace and uprobes work only on {architectures.SUPPORTED}"
        return Check("architecture", Status.LIMITED, detail, RESTART_UNDER_RUN)
    return Check("architecture", Status.OK, detail)


def check_ptrace() -> Check:
    if obstacle := ptrace_obstacle():
        return Check("ptrace", Status.NO, obstacle, RESTART_UNDER_RUN)
    if has_capability(CAP_SYS_PTRACE):
        return Check("ptrace", Status.OK, "allowed by CAP_SYS_PTRACE")
    fix = f"{SUDO} attach"
    if os.geteuid() == 0:
        fix = "Run specprof on the host, or in `docker exec --privileged`."
    fix += f"\nOr: {RESTART_UNDER_RUN}"
    if (scope := _yama_scope()) != "0":
        detail = f"kernel.yama.ptrace_scope is {scope}, and specprof lacks CAP_SYS_PTRACE"
        return Check("ptrace", Status.NO, detail, fix)
    return Check("ptrace", Status.LIMITED, "allowed for this user's own servers only", fix)


def ptrace_obstacle() -> str:
    """What forbids it for every process, even with sudo."""
    if not architectures.is_supported():
        return f"specprof can use it only on {architectures.SUPPORTED}"
    if _yama_scope() == "3":
        return "kernel.yama.ptrace_scope is 3, which forbids it even with sudo"
    if process_status(os.getpid()).get("Seccomp", "0") != "0" and try_tracing():
        return "a seccomp filter forbids the call"
    return ""


def check_uprobes() -> Check:
    needed = f"{titles(NATIVE_ENGINES.values())} needs them"
    if not architectures.is_supported():
        detail = f"{needed}, and they work only on {architectures.SUPPORTED}"
        return Check("uprobes", Status.NO, detail, BY_URL)
    if not perf.PMU_TYPE.exists():
        detail = f"{needed}, and this kernel shows none"
        return Check("uprobes", Status.NO, detail, "Run on a host with CONFIG_UPROBE_EVENTS.")
    if not is_host_admin():
        detail = f"{needed}, and they take CAP_SYS_ADMIN on the host"
        return Check("uprobes", Status.NO, detail, f"On the host: {SUDO} attach\nOr: {BY_URL}")
    return Check("uprobes", Status.OK, "the kernel has them, and specprof has CAP_SYS_ADMIN")


def check_core() -> list[Check]:
    if library_image("core"):
        return []
    detail = "this install has no C core, so the hooks run in Python and cost the server more"
    fix = "Install a C compiler and Python's headers, and then specprof again, with --no-cache-dir."
    return [Check("hooks", Status.LIMITED, detail, fix)]


def check_containers() -> Check:
    if found := [client for client in CLIENTS if shutil.which(client)]:
        detail = f"--container can use {' and '.join(found)}; no engine was contacted"
        return Check("containers", Status.OK, detail)
    detail = f"--container needs {' or '.join(CLIENTS)}, and neither is on PATH"
    return Check("containers", Status.INFO, detail, "Give --pid with the server's pid on the host.")


def check_packages() -> list[Check]:
    versions = {}
    for name in DEMO_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    linkbench = Check("linkbench", Status.NO, "it needs torch", "pip install torch")
    if "torch" in versions:
        linkbench = Check("linkbench", Status.OK, f"torch {versions['torch']}")
        if versions["torch"].endswith("+cpu"):
            detail = f"{linkbench.detail} can measure only the CPU"
            fix = "To measure GPUs, install a CUDA build of torch."
            linkbench = Check("linkbench", Status.LIMITED, detail, fix)
    if missing := [name for name in DEMO_PACKAGES if name not in versions]:
        fix = "In specprof's folder: pip install '.[demo]'"
        return [linkbench, Check("demo", Status.NO, f"it needs {' and '.join(missing)}", fix)]
    installed = ", ".join(f"{name} {version}" for name, version in versions.items())
    return [linkbench, Check("demo", Status.OK, installed)]


def _yama_scope() -> str:
    with suppress(OSError):
        return permissions.YAMA.read_text().strip()
    return "0"
