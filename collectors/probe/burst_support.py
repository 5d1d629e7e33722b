"""What a burst needs from the process around it."""

from __future__ import annotations

import _thread
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# Nsight Systems and Nsight Compute load these, and CUPTI serves one tool at a time.
OTHER_TOOLS = ("libToolsInjection", "libcuda-injection")
LEAST_FREE_BYTES = 256 * 2**20


def refusal(on_gpu: bool) -> str:
    """Why no burst can start now. Empty if one can."""
    torch, profilers = sys.modules.get("torch"), sys.modules.get("torch.autograd.profiler")
    if torch is None or profilers is None:
        return "the server does not use torch"
    # A second profiler would start without complaint, and empty the first one's trace.
    if torch.autograd._profiler_enabled() or getattr(profilers, "_is_profiler_enabled", False):
        return "another profiler is running in the server; stop that one first"
    with open("/proc/self/maps", errors="replace") as maps:
        if any(tool in line for line in maps for tool in OTHER_TOOLS):
            return "another profiler, Nsight, is loaded in the server"
    if on_gpu and torch.cuda.is_current_stream_capturing():
        return "the server was capturing a CUDA graph; try again"
    if (
        on_gpu
        and torch.autograd.ProfilerActivity.CUDA not in torch.autograd._supported_activities()
    ):
        return "this build of torch cannot trace kernels"
    if _roomy_folder() is None:
        return f"the server has no temporary folder with {LEAST_FREE_BYTES >> 20} MiB free"
    return ""


@contextmanager
def trace_folder() -> Iterator[str]:
    """torch can write a trace only to a named file. It is unlinked as soon as it is open."""
    import tempfile

    with tempfile.TemporaryDirectory(prefix="specprof-", dir=_roomy_folder()) as folder:
        yield folder


def _roomy_folder() -> str | None:
    for folder in (os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp", "/dev/shm"):
        if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK):
            space = os.statvfs(folder)
            if space.f_bavail * space.f_frsize >= LEAST_FREE_BYTES:
                return folder
    return None


def is_main_thread() -> bool:
    return _thread.get_native_id() == os.getpid()


class _Call:
    def __init__(self, action: Callable[[], object]) -> None:
        self._actions = [action]

    def __bool__(self) -> bool:
        try:
            self._actions.pop()()
        except Exception:
            return False  # it would be raised in the server's code
        return False


def call_on_main_thread(action: Callable[[], object]) -> bool:
    """Run `action` when the main thread next runs Python. False if the queue is full."""
    import ctypes

    call = ctypes.py_object(_Call(action))
    ctypes.pythonapi.Py_IncRef(call)
    # PyObject_IsTrue has a pending call's signature, and runs __bool__.
    return not ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, call)
