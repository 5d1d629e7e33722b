"""What a burst needs from the process around it."""

from __future__ import annotations

import _thread
import gc
import os
import sys
import time
from collections.abc import Callable, Mapping
from enum import Enum, auto
from typing import Any

from specprof.collectors.probe.declare import look_up
from specprof.collectors.probe.hazards import (
    are_graphs_off,
    graph_hazard,
    other_tool_hazard,
    stall_hazard,
)
from specprof.collectors.probe.interruptions import is_interruption

STEP_BYTES = 2**20  # of one rank's trace
SPARE_BYTES = 256 * 2**20  # the folder may be /dev/shm, which NCCL and the engines need too
REPLICA_SETTINGS = ("dp_size", "attn_dp_size", "data_parallel_size")
MOST_RANKS_A_MACHINE = 8
FROZEN_BY_PYTHON = 10_000  # objects at most: some versions freeze a few of their own
RETRY_S = 0.05


class Idling(Enum):
    """What an adapter knows of the model's thread while the server has no work."""

    UNSEEN = auto()
    MAY_BLOCK = auto()
    WAKEFUL = auto()  # it runs Python every few seconds


def refusal(on_gpu: bool, idling: Idling, settings: Mapping[str, Any]) -> str:
    """Why no burst can start now. Empty if one can."""
    if hazard := stall_hazard(settings):
        return hazard
    torch, profilers = sys.modules.get("torch"), sys.modules.get("torch.autograd.profiler")
    if torch is None or profilers is None:
        return "the server does not use torch"
    if idling is Idling.UNSEEN and not is_main_thread():
        return "nothing could stop the profiler on this thread; give the adapter an Idle hook"
    if torch.autograd._profiler_enabled() or _has_open_session(profilers):
        return "another profiler is running in the server; stop that one first"
    if hazard := other_tool_hazard():
        return hazard
    return _refusal_on_gpu(torch, settings) if on_gpu else ""


def _refusal_on_gpu(torch: Any, settings: Mapping[str, Any]) -> str:
    hazard = graph_hazard(bool(look_up(torch, "version.hip")), look_up(torch, "version.cuda"))
    if hazard and _may_have_graphs(torch.cuda.CUDAGraph, settings):
        return hazard
    if torch.cuda.is_current_stream_capturing():
        return "the server was capturing a CUDA graph; try again"
    if torch.autograd.ProfilerActivity.CUDA not in torch.autograd._supported_activities():
        return "this build of torch cannot trace kernels"
    return ""


def _may_have_graphs(graph: type, settings: Mapping[str, Any]) -> bool:
    if gc.get_freeze_count() > FROZEN_BY_PYTHON and not are_graphs_off(settings):
        return True  # the engines freeze their heap, which hides it from `gc`
    holders = gc.get_referrers(graph, *graph.__subclasses__())
    return any(issubclass(type(holder), graph) for holder in holders)


def _has_open_session(profilers: Any) -> bool:
    """Two sessions crash the process. One that is warming up sets no flag, so look for it."""
    return getattr(profilers, "_is_profiler_enabled", False) or any(
        type(found) is profilers.profile
        and getattr(found, "entered", False)
        and getattr(found, "kineto_results", None) is None
        for found in gc.get_referrers(profilers.profile)
    )


def needed_bytes(steps: int, facts: Mapping[str, Any]) -> int:
    """The ranks of a machine all write their traces at once."""
    replicas = [facts.get("settings", {}).get(name) for name in REPLICA_SETTINGS]
    ranks = (facts.get("ranks") or 1) * max([1, *(n for n in replicas if type(n) is int)])
    return SPARE_BYTES + steps * STEP_BYTES * min(ranks, MOST_RANKS_A_MACHINE)


def roomy_folder(size_bytes: int) -> str | None:
    for folder in (os.environ.get("TMPDIR", ""), "/tmp", "/var/tmp", "/dev/shm"):
        if os.path.isdir(folder) and os.access(folder, os.W_OK | os.X_OK):
            space = os.statvfs(folder)
            if space.f_bavail * space.f_frsize >= size_bytes:
                return folder
    return None


def is_main_thread() -> bool:
    return _thread.get_native_id() == os.getpid()


class _Call:
    def __init__(self, action: Callable[[], object]) -> None:
        self._actions = [action]

    def __bool__(self) -> bool:
        try:
            action, is_done = self._actions.pop(), False
            try:
                is_done = bool(action())
            finally:
                if not is_done:
                    _thread.start_new_thread(_call_again, (action,))
        except Exception as error:
            if is_interruption(error):  # what leaves here is raised in the server's code
                raise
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
