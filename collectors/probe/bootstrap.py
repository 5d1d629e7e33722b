"""The first code that runs in the server. It loads the probe from the shared memory.

This file's text arrives by ptrace or through the door, followed by a call of `start`.
"""

from __future__ import annotations

import _thread
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType, ModuleType
    from typing import Any

LONGEST_PAUSE_S = 2.0
NEWEST_PYTHON = (3, 14)

begun: list[int] = []  # while this is empty, hand_back.py may start afresh after an interruption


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
    try:
        # In one call, so that no signal handler runs between starting and noting it.
        begun.extend(map(_thread.start_new_thread, [_live], [(plan, settled, actions, _run_probe)]))
    except RuntimeError as error:
        if begun or "thread" not in str(error):  # then a signal handler of the server's raised it
            raise
        _live(plan, settled, actions, _refuse_without_thread)
        return
    settled.acquire(timeout=LONGEST_PAUSE_S)
    for action in actions:
        action()


def _refuse_green_threads(*_: object) -> None:
    raise NotImplementedError("the server has replaced threads, as gevent does. Run it without")


def _refuse_without_thread(*_: object) -> None:
    raise RuntimeError("the server cannot start a thread. Check its limits on processes and memory")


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
        begun.append(_thread.get_ident())
        import os

        fd = plan["fd"]
        if "address" in plan:
            _unmap(plan["address"], plan["length"])
        # The server may have forked, or closed the descriptor, since the call was queued.
        if os.fstat(fd).st_ino != plan["inode"]:
            return
        try:
            if os.getpid() == plan["pid"]:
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
        # These functions and their globals are a cycle, which would wait for a full collection.
        for name in [name for name, value in globals().items() if callable(value)]:
            del globals()[name]


def _unmap(address: int, length: int) -> None:
    """Free the memory that held this text, which the interpreter has finished reading."""
    try:
        import ctypes
    except ImportError:
        return
    # Any function of the process is found there. A new CDLL would leave a class behind.
    ctypes.pythonapi["munmap"](ctypes.c_void_p(address), ctypes.c_size_t(length))


def _run_probe(plan: dict[str, int], settle: Callable[..., None]) -> None:
    import os

    if sys.version_info[:2] > NEWEST_PYTHON or "t" in sys.abiflags:
        raise NotImplementedError("run the server on Python 3.10 to 3.14, with the GIL")

    # Names and sources alternate. Python source cannot hold a NUL.
    parts = os.pread(plan["fd"], plan["source_bytes"], plan["source_offset"]).decode().split("\0")
    sources = dict(zip(parts[::2], parts[1::2], strict=True))
    adapter_source, adapter_file = sources.pop("<adapter>"), sources.pop("<adapter file>")
    is_launch, packed_tap = bool(sources.pop("<is launch>")), sources.pop("<tap>")
    bytecode = _bytecode(sources.pop("<bytecode>", ""))
    loader = _loader_left_behind(sources) or _new_loader(sources, bytecode)
    del parts, sources, bytecode
    lifetime = loader.load("specprof.collectors.probe.lifetime")
    lifetime.run(
        plan["fd"],
        lambda: loader.load_adapter(adapter_source, adapter_file),
        settle,
        adapter_file,
        is_launch,
        packed_tap,
    )


def _loader_left_behind(sources: dict[str, str]) -> Any:
    """An earlier probe's modules are garbage, which only a full collection frees.

    A server may never make one. So that attaching again does not add more, the same code is used
    again while it is there. `__subclasses__` finds it without keeping it alive.
    """
    for each in object.__subclasses__():
        is_loader = type(each) is type and each.__name__ == "SpecprofLoader"
        if is_loader and vars(each).get("sources") == sources:
            return each
    return None


def _bytecode(packed: str) -> Callable[[str], CodeType | None]:
    """Gives a file's code, where specprof has compiled it with this version of Python."""
    magic, _, text = packed.partition(" ")
    try:
        import binascii
        import marshal
        import zlib

        is_ours = magic == sys.modules["_frozen_importlib_external"].MAGIC_NUMBER.hex()
    except Exception:
        is_ours = False
    by_file = marshal.loads(binascii.a2b_base64(text)) if is_ours else {}
    return lambda file: marshal.loads(zlib.decompress(by_file[file])) if file in by_file else None


def _new_loader(texts: dict[str, str], bytecode: Callable[[str], CodeType | None]) -> Any:
    import builtins

    modules: dict[str, ModuleType] = {}  # by name; a built-in adapter, by its source
    compiled: dict[tuple[str, str], CodeType] = {}

    def execute(name: str, source: str, file: str, known: dict[str, Any]) -> ModuleType:
        if (source, file) not in compiled:
            ready = None if known is for_user else bytecode(file)
            compiled[source, file] = ready or compile(source, file, "exec", dont_inherit=True)
        module = type(sys)(name)
        vars(module)["__builtins__"] = known
        exec(compiled[source, file], vars(module))
        return module

    class SpecprofLoader:
        sources = texts

        @classmethod
        def load(cls, name: str, *args: Any, **kwargs: Any) -> Any:
            if name not in texts:
                return builtins.__import__(name, *args, **kwargs)
            if name not in modules:
                modules.setdefault(name, execute(name, texts[name], f"<{name}>", for_probe))
            return modules[name]

        @classmethod
        def load_for_user(
            cls, name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0
        ) -> Any:
            if name in texts or name.partition(".")[0] in sys.stdlib_module_names:
                return cls.load(name, scope, None, names, level)
            server_modules = cls.load("specprof.collectors.probe.server_modules")
            return server_modules.already_imported(name, bool(names))

        @staticmethod
        def load_adapter(source: str, file: str) -> ModuleType:
            if file:  # a user's may keep state in its module, so that is new each time
                return execute("adapter", source, file, for_user)
            if source not in modules:
                built_in = (f"<{name}>" for name, text in texts.items() if text == source)
                modules[source] = execute("adapter", source, next(built_in, "<adapter>"), for_probe)
            return modules[source]

    for_probe = {**vars(builtins), "__import__": SpecprofLoader.load}
    for_user = {**vars(builtins), "__import__": SpecprofLoader.load_for_user}
    return SpecprofLoader
