"""The socket that a server's door calls, in the server's network namespace and as its user.

A process cannot come back from another user namespace, so this also runs as a helper.
"""

from __future__ import annotations

import ctypes
import errno
import os
import socket
import subprocess
import sys
from contextlib import suppress

from specprof.collectors.inject.door.doorbell import DOOR_ADDRESS

CLONE_NEWUSER, CLONE_NEWNET = 0x10000000, 0x40000000


def listen_for(pid: int, pid_inside: int, uid: int) -> socket.socket:
    if not (_is_apart(pid, "net") or _is_apart(pid, "user")):
        return _listen(pid_inside)
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours:
        with theirs:
            numbers = map(str, (theirs.fileno(), pid, pid_inside, uid))
            command = [sys.executable, "-m", __name__, *numbers]
            subprocess.run(
                command, pass_fds=[theirs.fileno()], cwd="/", start_new_session=True, check=False
            )
        message, fds, _, _ = socket.recv_fds(ours, 16, 1)
    if not fds:
        code = int(message or errno.EIO)
        raise OSError(code, os.strerror(code))
    os.set_inheritable(fds[0], False)
    return socket.socket(fileno=fds[0])


def _is_apart(pid: int, kind: str) -> bool:
    try:
        return os.readlink(f"/proc/{pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    except PermissionError:
        # Anyone may read this file, and each network namespace has its own.
        return kind == "net" and not os.path.samestat(*map(_network_file, (str(pid), "self")))
    except FileNotFoundError:  # a kernel without such namespaces
        return False


def _network_file(process: str) -> os.stat_result:
    return os.stat(f"/proc/{process}/net/unix")


def _listen(pid_inside: int) -> socket.socket:
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    try:
        listener.bind(DOOR_ADDRESS.format(pid=pid_inside))
        listener.listen()
    except OSError:
        listener.close()
        raise
    return listener


def _join(namespace_fd: int, kind: int) -> None:
    if ctypes.CDLL(None, use_errno=True).setns(namespace_fd, kind):
        raise OSError(ctypes.get_errno(), "setns")


def main() -> None:
    answers_fd, pid, pid_inside, uid = map(int, sys.argv[1:])
    answers = socket.socket(fileno=answers_fd)
    with suppress(BrokenPipeError):
        try:
            is_root = os.geteuid() == 0
            if _is_apart(pid, "net"):
                network_fd = os.open(f"/proc/{pid}/ns/net", os.O_RDONLY)
                if not is_root and _is_apart(pid, "user"):  # its owner is root inside it
                    _join(os.open(f"/proc/{pid}/ns/user", os.O_RDONLY), CLONE_NEWUSER)
                _join(network_fd, CLONE_NEWNET)
            if is_root:  # the host's root is a stranger in a user namespace
                os.seteuid(uid)
            listener = _listen(pid_inside)
        except OSError as error:
            answers.send(str(error.errno).encode())
        else:
            socket.send_fds(answers, [b"0"], [listener.fileno()])


if __name__ == "__main__":
    main()
