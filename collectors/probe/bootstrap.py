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
CHUNK_BYTES = 16 * 1024


def start(plan: dict[str, int]) -> None:
    """Wait until the hooks are in. The main thread waits too, so its next step is not missed.

    The work happens on a new thread, where no tracer, profiler or compiler is active.
    """
    settled = _thread.allocate_lock()
    settled.acquire()
    actions: list[Callable[[], None]] = []
    if type(_thread.start_new_thread).__name__ != "builtin_function_or_method":
        # Under gevent or eventlet the probe's "thread" would be the server's own.
        _live(plan, settled, actions, _refuse_green_threads)
        return
    begun: list[int] = []
    starting = map(_thread.start_new_thread, [_live], [(plan, settled, actions, _run_probe)])
    try:
        begun.extend(starting)  # in one call, so that no signal handler runs in between
    except Exception:
        if begun:  # then a signal handler of the server's raised it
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
        import os

        fd = plan["fd"]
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


def _run_probe(plan: dict[str, int], settle: Callable[..., None]) -> None:
    if sys.version_info[:2] > NEWEST_PYTHON or "t" in sys.abiflags:
        raise NotImplementedError("run the server on Python 3.10 to 3.14, with the GIL")

    sources = _read_parts(plan)
    adapter_source, adapter_file, is_launch, packed_core, packed_tap = (
        str(sources.pop(name), "utf-8")
        for name in ("<adapter>", "<adapter file>", "<is launch>", "<core>", "<tap>")
    )
    loader = _loader_left_behind(sources) or _kept(_new_loader(sources))
    del sources
    lifetime = loader.load("specprof.collectors.probe.lifetime")
    lifetime.run(
        plan["fd"],
        lambda: loader.load_adapter(adapter_source, adapter_file),
        settle,
        adapter_file,
        bool(is_launch),
        packed_core if plan["may_load"] else None,
        packed_tap if plan["may_load"] else None,
    )


def _read_parts(plan: dict[str, int]) -> dict[str, memoryview]:
    """Into a mapping of their own, which goes back to the system.

    What a thread takes from malloc stays in its arena. In a server with more threads than arenas,
    each new thread gets the next one, so every attach would make the server larger.
    """
    import mmap
    import os

    size = plan["source_bytes"]
    memory = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    for at in range(0, size, CHUNK_BYTES):
        memory.write(os.pread(plan["fd"], min(CHUNK_BYTES, size - at), plan["source_offset"] + at))
    # Names and texts alternate. Python source cannot hold a NUL.
    whole, parts, start = memoryview(memory), [], 0
    while (end := memory.find(b"\0", start)) >= 0:
        parts.append(whole[start:end])
        start = end + 1
    parts.append(whole[start:])
    return {str(name, "utf-8"): text for name, text in zip(parts[::2], parts[1::2], strict=True)}


def _loader_left_behind(sources: dict[str, memoryview]) -> Any:
    """An earlier attach's, with its modules. It has no name in the server."""
    for each in object.__subclasses__():
        is_loader = type(each) is type and each.__name__ == "SpecprofLoader"
        if is_loader and vars(each).get("sources") == sources:
            return each
    return None


def _kept(loader: Any) -> Any:
    """For good. Loading the modules anew for each attach would fill one arena after another."""
    try:
        ctypes = loader.load("ctypes")
        ctypes.pythonapi["Py_IncRef"](ctypes.py_object(loader))
    except BaseException:  # there is no ctypes, or an audit hook refuses it
        return loader
    return loader


def _bytecode(texts: dict[str, memoryview], file: str) -> CodeType | None:
    """A file's code, where specprof has compiled it with this version of Python."""
    try:
        import binascii
        import marshal
        import zlib

        packed = texts[f"{sys.modules['_frozen_importlib_external'].MAGIC_NUMBER.hex()} {file}"]
    except Exception:
        return None
    code: CodeType = marshal.loads(zlib.decompress(binascii.a2b_base64(packed)))
    return code


def _new_loader(texts: dict[str, memoryview]) -> Any:
    import builtins

    bytecode = _bytecode  # its name goes when the thread ends
    modules: dict[str, ModuleType] = {}  # by name; a built-in adapter, by its source
    users_code: dict[tuple[str, str], CodeType] = {}

    def execute(name: str, source: str, file: str, known: dict[str, Any]) -> ModuleType:
        code = users_code.get((source, file)) if known is for_user else bytecode(texts, file)
        code = code or compile(source, file, "exec", dont_inherit=True)
        if known is for_user:
            users_code.clear()
            users_code[source, file] = code
        module = type(sys)(name)
        vars(module)["__builtins__"] = known
        exec(code, vars(module))
        return module

    def import_without_writing(name: str, *args: Any, **kwargs: Any) -> Any:
        """The probe leaves no file, and a seccomp filter could kill for writing bytecode."""
        if name in sys.modules or sys.dont_write_bytecode:
            return builtins.__import__(name, *args, **kwargs)
        try:
            sys.dont_write_bytecode = True
            return builtins.__import__(name, *args, **kwargs)
        finally:
            sys.dont_write_bytecode = False

    class SpecprofLoader:
        sources = texts

        @classmethod
        def load(cls, name: str, *args: Any, **kwargs: Any) -> Any:
            if name not in texts:
                return import_without_writing(name, *args, **kwargs)
            if name not in modules:
                source = str(texts[name], "utf-8")
                modules.setdefault(name, execute(name, source, f"<{name}>", for_probe))
            return modules[name]

        @classmethod
        def load_for_user(
            cls, name: str, scope: Any = None, _: Any = None, names: Any = (), level: int = 0
        ) -> Any:
            if name in texts or name.partition(".")[0] in sys.stdlib_module_names:
                return cls.load(name, scope, None, names, level)
            server_modules = cls.load("specprof.collectors.probe.user_adapter.server_modules")
            return server_modules.already_imported(name, bool(names))

        @staticmethod
        def load_adapter(source: str, file: str) -> ModuleType:
            if file:  # a user's may keep state in its module, so that is new each time
                return execute("adapter", source, file, for_user)
            if source not in modules:
                encoded = source.encode()
                built_in = (f"<{name}>" for name, text in texts.items() if text == encoded)
                modules[source] = execute("adapter", source, next(built_in, "<adapter>"), for_probe)
            return modules[source]

    for_probe = {**vars(builtins), "__import__": SpecprofLoader.load}
    for_user = {**vars(builtins), "__import__": SpecprofLoader.load_for_user}
    return SpecprofLoader
