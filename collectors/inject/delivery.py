"""The calls that give a stopped thread the shared memory and the text that starts the probe."""

from __future__ import annotations

import ctypes
import mmap
import os
from contextlib import ExitStack
from typing import Any

from specprof.collectors import machines
from specprof.collectors.inject.memory import MEMORY_NAME, MFD_CLOEXEC_AND_SEALING, fill, plan_for
from specprof.collectors.inject.ptrace import InjectionError, Thread
from specprof.collectors.probe.ring import RING_OFFSET

SYS_CLOSE, SYS_MEMFD_CREATE = (57, 279) if machines.is_aarch64() else (3, 319)
PLAN_BYTES = 4096
GUARD = """\
try:
    {}
except BaseException:
    try:
        {}
    except BaseException:
        pass
\0"""


def deliver_probe(thread: Thread, request: dict[str, Any]) -> int:
    with thread.state_kept(request["wake"]):
        errno_address = thread.call(request["addresses"]["__errno_location"])
        errno_value = thread.read(errno_address, 4)
        try:
            return _queue_probe(thread, request)
        finally:
            thread.write(errno_address, errno_value)


def _queue_probe(thread: Thread, request: dict[str, Any]) -> int:
    functions = request["addresses"]
    with ExitStack() as undo:
        name = thread.push(MEMORY_NAME.encode() + b"\0")
        fd = thread.call(functions["syscall"], SYS_MEMFD_CREATE, name, MFD_CLOEXEC_AND_SEALING)
        if fd < 0:
            raise InjectionError("could not create shared memory. Check its limit on open files")
        undo.callback(thread.call, functions["syscall"], SYS_CLOSE, fd)
        source = request["source"].encode()
        own_fd = _prepare_memory(f"/proc/{thread.pid}/fd/{fd}", source, request["ring_bytes"])

        length = len(ascii(request["bootstrap"] + request["hand_back"])) + PLAN_BYTES
        access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
        address = thread.call(functions["mmap"], 0, length, access, flags, -1, 0)
        if address == -1:
            raise InjectionError("has no memory left for the probe")
        undo.callback(thread.call, functions["munmap"], address, length)
        plan = {
            **plan_for(own_fd, request["inner_pid"], source),
            "fd": fd,
            "address": address,
            "length": length,
        }
        bootstrap = f"{request['bootstrap']}\nstart({plan!r})\n"
        thread.write(address, _guarded(bootstrap, f"{request['hand_back']}\nstart()\n"))
        queued = thread.call(
            functions["Py_AddPendingCall"], functions["PyRun_SimpleString"], address
        )
        if ctypes.c_int32(queued).value != 0:
            raise InjectionError(
                "has a full queue of pending calls. Send the server a request, then try again"
            )
        undo.pop_all()
    return own_fd


def _prepare_memory(path: str, source: bytes, ring_bytes: int) -> int:
    # The server could swap the descriptor for one of any file, and we may be root.
    handle = os.open(path, os.O_PATH)
    own_path = f"/proc/self/fd/{handle}"
    if os.readlink(own_path) != f"/memfd:{MEMORY_NAME} (deleted)":
        raise InjectionError("replaced the shared memory")
    fd = os.open(own_path, os.O_RDWR)
    os.close(handle)
    fill(fd, source, ring_bytes)
    if os.fstat(fd).st_size != RING_OFFSET + ring_bytes:
        raise InjectionError("resized the shared memory")
    return fd


def _guarded(bootstrap: str, hand_back: str) -> bytes:
    """An error that escapes a pending call kills the server. `__main__` is left untouched."""
    first, second = (
        f"exec(compile({source!a}, '<specprof>', 'exec'), {{}})"
        for source in (bootstrap, hand_back)
    )
    return GUARD.format(first, second).encode()
