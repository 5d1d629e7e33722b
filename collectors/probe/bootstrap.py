"""The first code that runs in the server. It loads the probe from the shared memory.

This file's text arrives by ptrace or through the door, followed by a call of `start`.
"""

from __future__ import annotations

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import ModuleType
    from typing import Any

LONGEST_PAUSE_S = 2.0
NEWEST_PYTHON = (3, 14)


def start(plan: dict[str, int]) -> None:
    """Hold the main thread until the hooks are in, so that its next step is not missed.

    The work happens on a new thread, where no tracer, profiler or compiler is active.
    """
    settled = _thread.allocate_lock()
    settled.acquire()
    actions: list[Callable[[], None]] = []
    if type(_thread.start_new_thread).__name__ != "builtin_function_or_method":
        # Under gevent or eventlet the probe's "thread" would be the server's own.
        _live(plan, settled, actions, _refuse_green_threads)
        return
    _thread.start_new_thread(_live, (plan, settled, actions, _run_probe))
    _hold_main_thread(settled)
    for action in actions:
        action()


def _hold_main_thread(settled: _thread.LockType) -> None:
    """Only a signal handler can raise here. hand_back.py knows this function by its name."""
    settled.acquire(timeout=LONGEST_PAUSE_S)


def _refuse_green_threads(*_: object) -> None:
    raise NotImplementedError("the server has replaced threads, as gevent does. Run it without")


def _live(
    plan: dict[str, int],
    settled: _thread.LockType,
    actions: list[Callable[[], None]],
    run: Callable[..., None],
) -> None:
    def settle(action: Callable[[], None] | None = None) -> None:
        actions[:] = [action] if action else []
        if settled.locked():
            settled.release()

    try:
        import os

        fd = plan["fd"]
        if "address" in plan:
            _unmap(plan["address"], plan["length"])
        # The server may have forked, or closed the descriptor, since the call was queued.
        if os.getpid() != plan["pid"] or os.fstat(fd).st_ino != plan["inode"]:
            return
        try:
            run(plan, settle)
        except BaseException as error:
            note = f"the probe could not start: {type(error).__name__}: {error}"
            os.pwrite(fd, note.encode(errors="replace")[:1000], plan["note_offset"])
        finally:
            os.close(fd)
    except BaseException:
        pass  # there is no way left to report it, and the server must not see it
    finally:
        settle()


def _unmap(address: int, length: int) -> None:
    """Free the memory that held this text, which the interpreter has finished reading."""
    try:
        import ctypes
    except ImportError:
        return
    ctypes.CDLL(None).munmap(ctypes.c_void_p(address), ctypes.c_size_t(length))


def _run_probe(plan: dict[str, int], settle: Callable[..., None]) -> None:
    import builtins
    import os

    if sys.version_info[:2] > NEWEST_PYTHON or "t" in sys.abiflags:
        raise NotImplementedError("run the server on Python 3.10 to 3.14, with the GIL")

    # Names and sources alternate. Python source cannot hold a NUL.
    parts = os.pread(plan["fd"], plan["source_bytes"], plan["source_offset"]).decode().split("\0")
    sources = dict(zip(parts[::2], parts[1::2], strict=True))
    adapter_source, adapter_file = sources.pop("<adapter>"), sources.pop("<adapter file>")
    is_launch = bool(sources.pop("<is launch>"))
    modules: dict[str, ModuleType] = {}

    def execute(module: ModuleType, source: str, file: str, importer: Callable[..., Any]) -> Any:
        vars(module)["__builtins__"] = {**vars(builtins), "__import__": importer}
        exec(compile(source, file, "exec", dont_inherit=True), vars(module))
        return module

    def load(name: str, *args: Any, **kwargs: Any) -> Any:
        if name not in sources:
            return builtins.__import__(name, *args, **kwargs)
        if name not in modules:
            modules[name] = type(sys)(name)
            execute(modules[name], sources[name], f"<{name}>", load)
        return modules[name]

    def load_for_user(
        name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0
    ) -> Any:
        if name in sources or name.partition(".")[0] in sys.stdlib_module_names:
            return load(name, scope, None, names, level)
        return load("specprof.collectors.probe.server_modules").already_imported(name, bool(names))

    def load_adapter() -> Any:
        importer = load_for_user if adapter_file else load
        return execute(type(sys)("adapter"), adapter_source, adapter_file or "<adapter>", importer)

    lifetime = load("specprof.collectors.probe.lifetime")
    lifetime.run(plan["fd"], load_adapter, settle, adapter_file, is_launch)
