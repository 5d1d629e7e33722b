"""The calls that give a paused thread the shared memory and the text that starts the probe."""

from __future__ import annotations

import errno
import mmap
import os
from typing import Any

from specprof.collectors.inject.borrowing import Borrowed, borrowed
from specprof.collectors.inject.calls import Call, function, syscall
from specprof.collectors.inject.memory import (
    MEMORY_NAME,
    MFD_CLOEXEC_AND_SEALING,
    fill,
    plan_for,
    unfilled_descriptors,
)
from specprof.collectors.inject.ptrace import InjectionError, Thread
from specprof.collectors.inject.syscalls import NUMBERS
from specprof.collectors.probe.ring import RING_OFFSET

PLAN_BYTES = 4096
GIL_WAS_FREE = 1  # PyGILState_UNLOCKED
# An error that escapes a pending call kills the server. `__main__` is left untouched.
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
    """Gives our own descriptor of the shared memory."""
    with borrowed(thread, request["snippets"]) as loan:
        undoing: list[Call] = []
        try:
            return _deliver(thread, loan, request, undoing)
        finally:
            while undoing:
                loan.call(undoing.pop(0), then=undoing)


def _deliver(thread: Thread, loan: Borrowed, request: dict[str, Any], undoing: list[Call]) -> int:
    addresses, source = request["addresses"], request["source"].encode()
    # A wait for a lock is left to end by itself, since the lock may be the GIL.
    is_in_long_wait = thread.paused.waits_in not in (None, NUMBERS["futex"])
    starts_now = (
        request["wake"]
        and is_in_long_wait
        and not loan.call(function(addresses["PyGILState_Check"]))
    )

    if not loan.was_on_a_course:  # which may be about to close them
        for fd in unfilled_descriptors(thread.pid, among=request["unfilled"]):
            loan.call(syscall("close", fd))
    name = loan.push(MEMORY_NAME.encode() + b"\0")
    fd = loan.call(syscall("memfd_create", name, MFD_CLOEXEC_AND_SEALING))
    if fd < 0:
        advice = ". Check its limit on open files" if fd == -errno.EMFILE else ""
        raise InjectionError(f"could not create shared memory: {os.strerror(-fd)}{advice}")
    undoing.insert(0, syscall("close", fd))
    length = len(ascii(request["bootstrap"] + request["hand_back"])) + PLAN_BYTES
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    address = loan.call(syscall("mmap", 0, length, access, flags, -1, 0), then=undoing)
    if address < 0:
        raise InjectionError("has no memory left for the probe")
    undoing.insert(0, syscall("munmap", address, length))
    loan.set_course(undoing)

    own_fd = _prepare_memory(f"/proc/{thread.pid}/fd/{fd}", source, request["ring_bytes"])
    plan = plan_for(own_fd, request["inner_pid"], source)
    plan |= {"fd": fd, "address": address, "length": length}
    bootstrap = f"{request['bootstrap']}\nstart({plan!r})\n"
    if starts_now:
        _start_from_the_wait(thread, loan, addresses, address, bootstrap)
    else:
        hand_back = f"{request['hand_back']}\nstart()\n"
        _queue(thread, loan, addresses, address, bootstrap, hand_back)
        if request["wake"]:
            thread.paused.end_wait()
    undoing.clear()
    return own_fd


def _queue(
    thread: Thread,
    loan: Borrowed,
    addresses: dict[str, int],
    text_at: int,
    bootstrap: str,
    hand_back: str,
) -> None:
    """The interpreter runs the text at its own next safe point."""
    text = GUARD.format(f"exec({bootstrap!a}, {{}})", f"exec({hand_back!a}, {{}})")
    thread.write(text_at, text.encode())
    if loan.call(
        function(addresses["Py_AddPendingCall"], addresses["PyRun_SimpleString"], text_at)
    ):
        raise InjectionError(
            "has a full queue of pending calls. Send the server a request, then try again"
        )


def _start_from_the_wait(
    thread: Thread, loan: Borrowed, addresses: dict[str, int], text_at: int, bootstrap: str
) -> None:
    """Event loops and sleeps go back into an interrupted wait without running any Python.

    So the thread takes the GIL, as C code does for a callback, and starts another thread.
    """
    text = GUARD.format(
        f"__import__('_thread').start_new_thread(exec, ({bootstrap!a}, {{}}))", "pass"
    )
    thread.write(text_at, text.encode())
    loan.let_go(
        [
            function(addresses["PyGILState_Ensure"]),
            function(addresses["PyRun_SimpleString"], text_at),
            function(addresses["PyGILState_Release"], GIL_WAS_FREE),
        ]
    )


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
