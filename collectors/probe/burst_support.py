"""What a burst needs from the process around it."""

from __future__ import annotations

import _thread
import gc
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import Enum, auto
from typing import Any

# Nsight Systems and Nsight Compute load these, and CUPTI serves one tool at a time.
OTHER_TOOLS = ("libToolsInjection", "libcuda-injection")
LEAST_FREE_BYTES = 256 * 2**20
RETRY_S = 0.05


class Idling(Enum):
    """What an adapter knows of the model's thread while the server has no work."""

    UNSEEN = auto()
    MAY_BLOCK = auto()
    WAKEFUL = auto()  # it runs Python every few seconds


def refusal(on_gpu: bool, idling: Idling) -> str:
    """Why no burst can start now. Empty if one can."""
    torch, profilers = sys.modules.get("torch"), sys.modules.get("torch.autograd.profiler")
    if torch is None or profilers is None:
        return "the server does not use torch"
    if idling is Idling.UNSEEN and not is_main_thread():
        return "nothing could stop the profiler on this thread; give the adapter an Idle hook"
    if torch.autograd._profiler_enabled() or _has_open_session(profilers):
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


def _has_open_session(profilers: Any) -> bool:
    """Two sessions crash the process. One that is warming up sets no flag, so look for it."""
    return getattr(profilers, "_is_profiler_enabled", False) or any(
        type(found) is profilers.profile
        and getattr(found, "entered", False)
        and getattr(found, "kineto_results", None) is None
        for found in gc.get_referrers(profilers.profile)
    )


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
            action = self._actions.pop()
            if not action():
                _thread.start_new_thread(_call_again, (action,))
        except Exception:
            return False  # it would be raised in the server's code
        return False


def _call_again(action: Callable[[], object]) -> None:
    time.sleep(RETRY_S)
    while not call_on_main_thread(action):
        time.sleep(RETRY_S)


def call_on_main_thread(action: Callable[[], object]) -> bool:
    """Run `action` when the main thread next runs Python, and again until it gives True.

    False if the interpreter's queue is full.
    """
    import ctypes

    call = ctypes.py_object(_Call(action))
    ctypes.pythonapi.Py_IncRef(call)
    # PyObject_IsTrue has a pending call's signature, and runs __bool__.
    return not ctypes.pythonapi.Py_AddPendingCall(ctypes.pythonapi.PyObject_IsTrue, call)
