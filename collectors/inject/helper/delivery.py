"""The calls that give a paused thread the shared memory and the text that starts the probe."""

from __future__ import annotations

import errno
import mmap
import os
from contextlib import suppress
from typing import Any

from specprof.collectors.inject.borrowed_thread.borrowing import Borrowed, borrowed
from specprof.collectors.inject.borrowed_thread.calls import Call, function, syscall
from specprof.collectors.inject.borrowed_thread.pausing import Thread
from specprof.collectors.inject.borrowed_thread.tracee import InjectionError
from specprof.collectors.inject.helper.starter import offset_of, starter_for
from specprof.collectors.inject.memory import (
    MEMORY_LINK,
    MEMORY_NAME,
    fill,
    links_to_memory,
    plan_for,
)
from specprof.collectors.inject.permissions import RESTART_UNDER_RUN
from specprof.collectors.inject.syscalls import NUMBERS
from specprof.collectors.probe.ring import (
    MFD_CLOEXEC_AND_SEALING,
    RING_OFFSET,
    STARTER_BYTES,
    STARTER_OFFSET,
)
from specprof.collectors.procfs import read_mappings

# `__main__` is left untouched, and nothing is printed on the server's standard error.
TEXT = """\
try:
    exec({bootstrap!a}, {{}})
except BaseException:
    pass
"""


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
    if request["has_leftovers"] and not loan.was_on_a_course:  # which may clear them itself
        for call in calls_that_clear_leftovers(thread.pid):
            loan.call(call)
    fd, starter_at = _create_memory(loan, undoing)

    own_fd = _prepare_memory(f"/proc/{thread.pid}/fd/{fd}", source, request["ring_bytes"])
    plan = plan_for(own_fd, request["inner_pid"], source) | {"fd": fd}
    text = TEXT.format(bootstrap=f"{request['bootstrap']}\nstart({plan!r})\n")
    os.pwrite(own_fd, starter_for(text, addresses), STARTER_OFFSET)

    # If this call does not return in time, the starter may yet run, so nothing is undone.
    undoing_after_refusal = undoing.copy()
    undoing.clear()
    if refusal := _start(thread, loan, request, starter_at):
        undoing += undoing_after_refusal
        raise InjectionError(refusal)
    return own_fd


def _start(thread: Thread, loan: Borrowed, request: dict[str, Any], starter_at: int) -> str:
    """Gives the reason if the server declines."""
    addresses = request["addresses"]
    # Event loops and sleeps go back into an interrupted wait without running any Python, so
    # there the probe gets a thread at once. A thread that waits for a lock may be in malloc.
    if request["wake"] and thread.paused.waits_in not in (None, NUMBERS["futex"]):
        starting = function(
            addresses["PyThread_start_new_thread"], starter_at + offset_of("run"), 0
        )
        if loan.call(starting, may_be_cut_short=False) == -1:
            return "cannot start a thread. Check its limits on processes and memory"
        return ""
    if loan.call(function(addresses["Py_AddPendingCall"], starter_at + offset_of("start"), 0)):
        return "has a full queue of pending calls. Send the server a request, then try again"
    if request["wake"]:
        thread.paused.end_wait()  # Python's own locks then make the pending call
    return ""


def _create_memory(loan: Borrowed, undoing: list[Call]) -> tuple[int, int]:
    """The server's descriptor of it, and where its starter is mapped."""
    name = loan.push(MEMORY_NAME.encode() + b"\0")
    fd = loan.call(syscall("memfd_create", name, MFD_CLOEXEC_AND_SEALING))
    if fd < 0:
        advice = ". Check its limit on open files" if fd == -errno.EMFILE else ""
        raise InjectionError(f"could not create shared memory: {os.strerror(-fd)}{advice}")
    undoing.insert(0, syscall("close", fd))
    access = mmap.PROT_READ | mmap.PROT_EXEC
    mapping = syscall("mmap", 0, STARTER_BYTES, access, mmap.MAP_PRIVATE, fd, STARTER_OFFSET)
    address = loan.call(mapping, then=undoing)
    if address == -errno.ENOMEM:
        raise InjectionError("has no memory left for the probe")
    if address < 0:
        raise InjectionError(
            f"may not map the probe's first instructions: {os.strerror(-address)}. "
            + RESTART_UNDER_RUN.removesuffix(".")
        )
    undoing.insert(0, syscall("munmap", address, STARTER_BYTES))
    loan.set_course(undoing)
    return fd, address


def _prepare_memory(path: str, source: bytes, ring_bytes: int) -> int:
    # The server could swap the descriptor for one of any file, and we may be root.
    handle = os.open(path, os.O_PATH)
    own_path = f"/proc/self/fd/{handle}"
    if os.readlink(own_path) != MEMORY_LINK:
        raise InjectionError("replaced the shared memory")
    fd = os.open(own_path, os.O_RDWR)
    os.close(handle)
    fill(fd, source, ring_bytes)
    if os.fstat(fd).st_size != RING_OFFSET + ring_bytes:
        raise InjectionError("resized the shared memory")
    return fd


def calls_that_clear_leftovers(pid: int) -> list[Call]:
    """Of a helper that died just as the server created or mapped the shared memory.

    The memory is then still empty, which tells it from any that a probe will use.
    """
    calls = []
    for link in links_to_memory(pid):
        with suppress(FileNotFoundError):
            if link.stat().st_size == 0:
                calls.append(syscall("close", int(link.name)))
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for mapping in read_mappings(pid):
            if mapping.is_code and mapping.path == MEMORY_LINK:
                try:
                    os.pread(memory.fileno(), 1, mapping.start)
                except OSError:
                    calls.append(syscall("munmap", mapping.start, mapping.end - mapping.start))
    return calls
