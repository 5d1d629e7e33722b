"""Queue the probe in a running process."""

from __future__ import annotations

import json
import os
import platform
import socket
import subprocess
import sys
from contextlib import suppress
from importlib.resources import files
from pathlib import Path

from specprof.collectors.inject.helper import MEMORY_NAME, start_ticks
from specprof.collectors.inject.permissions import denied, process_status
from specprof.collectors.inject.symbols import read_layout
from specprof.collectors.probe.ring import RING_BYTES, SOURCE_BYTES, is_owned
from specprof.errors import SpecprofError

PROBE_PACKAGE = "specprof.collectors.probe"


def adapter_source(engine: str) -> str:
    return _source(f"{PROBE_PACKAGE}.engines", engine)


def _source(package: str, module: str) -> str:
    return (files(package) / f"{module}.py").read_text("utf-8")


def inject(pid: int, adapter: str, wake: bool = False, ring_bytes: int = RING_BYTES) -> int:
    """Return the descriptor of the memory shared with the probe, which lives while that is open.

    The probe starts when the process's main thread next runs Python.
    """
    if platform.machine() != "x86_64":
        raise SpecprofError(
            f"specprof can attach only on x86-64, and this machine is {platform.machine()}. "
            "Recordings made elsewhere can still be read here."
        )
    try:
        request = {"pid": pid, "start_ticks": start_ticks(pid), "wake": wake}
        status = process_status(pid)
        layout = read_layout(pid)
        _refuse_if_attached(pid)
    except PermissionError:
        raise denied(pid) from None
    except (FileNotFoundError, ProcessLookupError):
        raise SpecprofError(f"process {pid} ended while specprof was attaching.") from None
    if "shstk" in status.get("x86_Thread_features", ""):
        raise SpecprofError(
            f"process {pid} has a shadow stack, which forbids the injector's calls. "
            "Start the server without glibc.cpu.hwcaps=SHSTK in GLIBC_TUNABLES."
        )
    return _ask_helper(
        pid,
        {
            **request,
            **layout._asdict(),
            "inner_pid": int(status.get("NSpid", str(pid)).split()[-1]),
            "ring_bytes": ring_bytes,
            "bootstrap": _source(PROBE_PACKAGE, "bootstrap"),
            "hand_back": _source(PROBE_PACKAGE, "hand_back"),
            "source": _probe_source(adapter),
        },
    )


def _probe_source(adapter: str) -> str:
    parts = ["adapter", adapter]
    parts += ["specprof.records", _source("specprof", "records")]
    for file in files(PROBE_PACKAGE).iterdir():
        if file.name.endswith(".py"):
            parts += [f"{PROBE_PACKAGE}.{file.name.removesuffix('.py')}", file.read_text("utf-8")]
    source = "\0".join(parts)
    if len(source.encode()) > SOURCE_BYTES:
        raise SpecprofError(f"the adapter and the probe exceed {SOURCE_BYTES // 1024} KiB.")
    return source


def _refuse_if_attached(pid: int) -> None:
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # descriptors come and go
            if os.readlink(link).startswith(f"/memfd:{MEMORY_NAME} "):
                with link.open("rb") as memory:
                    if is_owned(memory.fileno()):
                        raise SpecprofError(
                            f"another specprof is attached to process {pid}. Stop that one "
                            "first, or open its recording with `specprof view`."
                        )


def _ask_helper(pid: int, request: dict[str, object]) -> int:
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            # Not subprocess.run, which kills its child when it is interrupted.
            helper = subprocess.Popen(
                [sys.executable, "-m", "specprof.collectors.inject.helper", str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stderr=subprocess.PIPE,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
                cwd="/",  # -m imports from the working directory
            )
        _, complaints = helper.communicate(json.dumps(request).encode())
        message, fds, _, _ = socket.recv_fds(ours, 4096, 1)
    if fds:
        os.set_inheritable(fds[0], False)
        return fds[0]
    if not message:
        last_line = complaints.decode(errors="replace").strip().rpartition("\n")[2]
        raise SpecprofError(f"the injector for process {pid} ended unexpectedly. {last_line}")
    answer = json.loads(message)
    if answer.get("denied"):
        raise denied(pid)
    raise SpecprofError(f"process {pid} {answer['problem']}.")
