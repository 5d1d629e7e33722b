"""The short-lived process that makes the calls in the server.

A tracer that dies in the middle of a call crashes its target. So this work is done apart
from specprof, in a session of its own and with every signal blocked. It reads each request from
a line of standard input, and answers on a socket with the shared memory's descriptor.
"""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from typing import Any

from specprof.collectors import machines
from specprof.collectors.inject.memory import MEMORY_NAME, MFD_CLOEXEC_AND_SEALING, fill, plan_for
from specprof.collectors.inject.ptrace import InjectionError, Thread, seized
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


def start_ticks(pid: int) -> int:
    """When a process started, which tells it from a later one with the same pid."""
    return int(_stat(pid)[19])


def program_addresses(pid: int) -> list[int]:
    """Where a process's code and stack are, which changes when it runs another program."""
    return [int(field) for field in _stat(pid)[23:26]]


def _stat(pid: int) -> list[bytes]:
    with open(f"/proc/{pid}/stat", "rb") as stat:
        return stat.read().rpartition(b")")[2].split()


def _check_identity(request: dict[str, Any]) -> None:
    if start_ticks(request["pid"]) != request["start_ticks"]:
        raise ProcessLookupError
    if program_addresses(request["pid"]) != request["program_addresses"]:
        raise InjectionError("ended or started another program while specprof was attaching")


def inject(request: dict[str, Any]) -> int:
    _check_identity(request)  # before its memory is opened
    with seized(request["pid"], lambda: _check_identity(request)) as thread:
        thread.stop_at_safe_point(request["unsafe_ranges"])
        _check_identity(request)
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


def _serve(line: bytes, answers: socket.socket) -> bool:
    """Whether the probe is queued."""
    answer: dict[str, object] = {}
    fds = []
    try:
        fds.append(inject(json.loads(line)))
    except InjectionError as error:
        answer = {"problem": str(error)}
    except PermissionError:
        answer = {"denied": True}
    except (ProcessLookupError, FileNotFoundError):
        answer = {"problem": "ended while specprof was attaching"}
    except OSError as error:
        answer = {"problem": f"could not be entered: {error.strerror}"}
    with suppress(OSError):  # specprof has gone, so the probe will find no owner
        socket.send_fds(answers, [json.dumps(answer).encode()], fds)
    for fd in fds:
        os.close(fd)
    return bool(fds)


def main() -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    answers = socket.socket(fileno=int(sys.argv[1]))
    for line in sys.stdin.buffer:
        if not _serve(line, answers):
            return  # only our exit lets go of a thread that never stopped


if __name__ == "__main__":
    main()
