"""The server's side of the door that `specprof run` leaves in each Python process.

It is two signal handlers: no thread, no descriptor and nothing that listens. When specprof
rings, the main thread calls a local socket of specprof's and runs the code that it is handed.
Later versions of specprof ring this door too, so its signals and its message never change.
"""

import os
import sys

# These built-in halves are loaded already, or cost little; and gevent does not patch them.
_signal = __import__("_signal")

RING = _signal.SIGURG  # ignored by default, so ringing a process without a door is harmless
WAKE = 61  # a real-time signal that also ends a wait. Its handler marks a process with a door
DOOR_ADDRESS = "\0specprof-door-{pid}"
GATE_VARIABLE = "SPECPROF_RUN_GATE"
LONGEST_WAIT_S = 2.0
LONGEST_CODE_BYTES = 64 * 1024
MOST_HELD = 8  # exceptions; a handler that raises without pause must not keep the door open
MSG_CMSG_CLOEXEC = 0x40000000
UNMAPPED_UID = 65534

has_fork_handler = False


def install() -> None:
    if {_signal.getsignal(RING), _signal.getsignal(WAKE)} == {_signal.SIG_DFL}:
        _signal.signal(RING, answer)
        _signal.siginterrupt(RING, False)
        _signal.signal(WAKE, answer)
        gate, _, filters = os.environ.get(GATE_VARIABLE, "").partition(" ")
        if gate and filters == seccomp_filters():  # one more could kill for the call
            wait_at_gate(f"\0{gate}")


def seccomp_filters() -> str:
    with open("/proc/self/status", "rb") as status:
        return " ".join(line.split()[1].decode() for line in status if line.startswith(b"Seccomp"))


def wait_at_gate(address: str) -> None:
    """Let `specprof run` see this process before its script starts."""
    connection = call(address)
    if connection is not None:
        try:
            connection.recv(1)
        except OSError:
            pass
        finally:
            connection.close()


def answer(*_: object) -> None:
    """An exception that leaves here is one that a signal handler of the server's raised.

    specprof hands the probe over only once, so such an exception waits until that has started.
    """
    held: list[BaseException] = []
    try:
        admit(held)
    finally:
        if held:
            raise held.pop()


def admit(held: list[BaseException]) -> None:
    connection = finish(held, call, DOOR_ADDRESS.format(pid=os.getpid()))
    if connection is None:
        return
    try:
        message = finish(held, connection.recvmsg, LONGEST_CODE_BYTES, 64, MSG_CMSG_CLOEXEC)
        text, extras, _flags, _address = message
    except OSError as error:
        if not is_own(error):
            raise
        return
    finally:
        connection.close()
    if extras and extras[0][2]:
        global has_fork_handler
        if not has_fork_handler:
            has_fork_handler = True
            os.register_at_fork(after_in_child=leave_fork)
        fd = int.from_bytes(extras[0][2][:4], sys.byteorder)
        flags, dont_inherit = 0, True
        code = finish(held, compile, text, "<specprof>", "exec", flags, dont_inherit)
        exec(code, {"memory_fd": fd})


def finish(held: list[BaseException], function: "Callable[..., Any]", *arguments: object) -> "Any":
    """Call it until no signal handler interrupts it. What they raise goes into `held`."""
    results: list[Any] = []
    while not results:
        try:
            # Through `map`, the result is stored before Python looks for signals.
            results.extend(map(function, *zip(arguments)))
        except BaseException as error:
            if is_own(error) or len(held) == MOST_HELD:
                raise
            held.append(error)
    return results[0]


def is_own(error: BaseException) -> bool:
    """The door runs no Python but this file and the import system, so any other is a handler."""
    entry = error.__traceback__
    while entry is not None:
        frame, entry = entry.tb_frame, entry.tb_next
        is_importing = frame.f_code.co_filename.startswith("<frozen importlib")
        if frame.f_globals is not globals() and not is_importing:
            return False
    return isinstance(error, Exception)


def call(address: str) -> "socket | None":
    """A connection to a listener of this user's or of root's, if there is one."""
    try:
        import _socket

        connection = _socket.socket(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
    except (OSError, ImportError) as error:
        if not is_own(error):
            raise
        return None
    try:
        connection.setblocking(False)  # a stranger's listener could keep us waiting
        connection.connect(address)
        peer = connection.getsockopt(_socket.SOL_SOCKET, _socket.SO_PEERCRED, 12)
        if is_trusted(int.from_bytes(peer[4:8], sys.byteorder)):
            connection.settimeout(LONGEST_WAIT_S)
            return connection
    except OSError as error:
        if not is_own(error):
            connection.close()
            raise
    connection.close()
    return None


def is_trusted(uid: int) -> bool:
    if uid == UNMAPPED_UID:  # in a user namespace, every outsider has this number
        with open("/proc/self/uid_map", "rb") as ranges:
            if ranges.read().split() != [b"0", b"0", b"4294967295"]:
                return False
    return uid in (0, os.geteuid())


def leave_fork() -> None:
    try:  # noqa: SIM105 - importing contextlib would slow down the start of every process
        vars(sys)["_specprof_probe"].leave_fork()
    except Exception:
        pass


TYPE_CHECKING = False
if TYPE_CHECKING:
    from _socket import socket
    from collections.abc import Callable
    from typing import Any
