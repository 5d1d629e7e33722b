"""Getting the probe into a process that `specprof run` started. Nothing here uses ptrace."""

from __future__ import annotations

import ctypes
import errno
import os
import select
import socket
import struct
import threading
from contextlib import ExitStack, suppress

import psutil

from specprof.collectors.inject.clearance import clear
from specprof.collectors.inject.door.doorbell import RING, WAKE
from specprof.collectors.inject.door.listener import listen_for
from specprof.collectors.inject.memory import (
    MEMORY_NAME,
    already_attached,
    fill,
    plan_for,
    refuse_if_attached,
)
from specprof.collectors.inject.payload import Adapter, module_source, probe_source
from specprof.collectors.inject.seccomp.needed_calls import Way
from specprof.collectors.probe.ring import (
    MFD_CLOEXEC_AND_SEALING,
    NOTE_BYTES,
    NOTE_OFFSET,
    RING_BYTES,
)
from specprof.collectors.procfs import (
    filters_of,
    has_handler,
    identity_of,
    inner_pid,
    process_status,
)
from specprof.errors import SpecprofError

CREDENTIALS = struct.Struct("iII")  # pid, uid, gid
ENTRY = """\
{bootstrap}
start({{**{plan!r}, "fd": memory_fd}})
"""


class DoorClosed(SpecprofError):
    """The process has no door that specprof can use. ptrace may still get in."""


def has_door(pid: int) -> bool:
    try:
        status = process_status(pid)
    except OSError:
        return False
    ring, wake, neighbour = (has_handler(status, number) for number in (RING, WAKE, WAKE + 1))
    return ring and wake and not neighbour  # some programs catch every signal


def peer_pid(connection: socket.socket) -> int:
    """As the kernel vouches for it, and as numbered in our own pid namespace."""
    peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, CREDENTIALS.size)
    return int(CREDENTIALS.unpack(peer)[0])


class Visit:
    """Rings, and hands the probe over when the process's main thread next runs Python."""

    def __init__(
        self,
        process: psutil.Process,
        adapter: Adapter,
        wake: bool = False,
        ring_bytes: int = RING_BYTES,
    ) -> None:
        self._process, self._signal = process, RING
        source = probe_source(adapter).encode()
        with ExitStack() as undo:
            try:
                pid_inside = self._listen(wake)
                undo.enter_context(self._listener)
                self.fd = _create_memory()  # the caller's to close
                undo.callback(os.close, self.fd)
                fill(self.fd, source, ring_bytes)
                self._clear_new_filters()
                process.send_signal(self._signal)
            except (FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
                ended = f"process {process.pid} ended while specprof was attaching."
                raise SpecprofError(ended) from None
            except (PermissionError, psutil.AccessDenied):
                raise DoorClosed(
                    f"process {process.pid} lets in only its own user and root, and only from "
                    "its own network namespace or the host. Run specprof as that user or with sudo."
                ) from None
            undo.pop_all()
        self._plan = plan_for(self.fd, pid_inside, source)
        self._wanted, self._given_up = socket.socketpair()
        self._thread = threading.Thread(target=self._serve, name="door", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._wanted.close()
        self._thread.join()

    def _listen(self, wake: bool) -> int:
        pid = self._process.pid
        if not has_door(pid):
            raise DoorClosed(
                f"process {pid} did not load specprof's start-up hook. Python skips it under -I, "
                "-E or -S, before 3.10, and where the command replaces PYTHONPATH. Start the "
                "server without that, or use `specprof attach`."
            )
        status = process_status(pid)
        is_waiting = status["State"].startswith("S")
        if wake and is_waiting:  # one that runs could be about to exec, and WAKE would then kill it
            self._signal = WAKE
        if is_waiting and int(status["SigBlk"], 16) >> (self._signal - 1) & 1:
            raise DoorClosed(f"process {pid} blocks the signal that specprof rings with, SIGURG.")
        with suppress(PermissionError):  # then the probe itself refuses
            refuse_if_attached(pid)
        self._identity = identity_of(pid)
        self._clearance = clear(self._identity, Way.DOOR)
        try:
            self._listener = listen_for(pid, inner_pid(status), int(status["Uid"].split()[1]))
        except OSError as error:
            if error.errno == errno.EADDRINUSE:
                raise DoorClosed(str(already_attached(pid))) from None
            raise
        return inner_pid(status)

    def _clear_new_filters(self) -> None:
        """A server that is starting may install one at any moment."""
        if filters_of(process_status(self._process.pid)) != self._clearance.filters:
            self._clearance = clear(self._identity, Way.DOOR)

    def _serve(self) -> None:
        with self._listener, self._given_up:
            sockets = [self._listener, self._given_up]
            while self._given_up not in select.select(sockets, [], [])[0]:
                with suppress(OSError, psutil.Error), self._listener.accept()[0] as connection:
                    is_meant = peer_pid(connection) == self._process.pid
                    if is_meant and self._process.is_running() and self._hand_over(connection):
                        return

    def _hand_over(self, connection: socket.socket) -> bool:
        try:
            self._clear_new_filters()
        except SpecprofError as error:
            os.pwrite(self.fd, error.summary.encode()[:NOTE_BYTES], NOTE_OFFSET)
            return True
        plan = self._plan | {"may_load": self._clearance.may_load}
        code = ENTRY.format(bootstrap=module_source("bootstrap"), plan=plan).encode()
        # Opened anew, because a copy of our descriptor would keep our lock alive after us.
        with open(f"/proc/self/fd/{self.fd}", "r+b", buffering=0) as memory:
            try:
                socket.send_fds(connection, [code], [memory.fileno()])
            except ConnectionError:  # it stopped waiting for us
                self._process.send_signal(RING)
                return False
        return True


def _create_memory() -> int:
    """Through libc, since conda's Python lacks os.memfd_create."""
    libc = ctypes.CDLL(None, use_errno=True)
    fd = int(libc.memfd_create(MEMORY_NAME.encode(), MFD_CLOEXEC_AND_SEALING))
    if fd < 0:
        raise SpecprofError(f"cannot create shared memory: {os.strerror(ctypes.get_errno())}.")
    return fd
