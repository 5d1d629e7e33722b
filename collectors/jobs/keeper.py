"""The process above a user's command, which ends all that the command started.

A server's processes may leave its group, its session and their parents, so no signal to a group
finds them all. The kernel hands each such orphan to the keeper. When the keeper's input closes,
as it does however specprof ends, it ends everything below it.

It reads one line of JSON with the command and its environment. It prints the error number of the
start, or 0, and later the command's return code. The command's output goes to standard error.
"""

from __future__ import annotations

import ctypes
import json
import os
import select
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil

PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER = 1, 36
TICK_S = 0.05
GRACE_S = 20.0  # in which a server frees its shared memory, and `docker run` stops its container
LONGEST_DEATH_S = 60.0  # a sick GPU can hold a killed process for good
HURRY = signal.SIGUSR1  # no more grace


def main() -> None:
    prctl = ctypes.CDLL(None).prctl
    prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signals: set[int] = set()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, HURRY):
        signal.signal(number, lambda number, _frame: signals.add(number))
    command, environment = json.loads(sys.stdin.readline())
    try:
        child = subprocess.Popen(
            command,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=sys.stderr,
            start_new_session=True,  # so that its `kill 0` spares the keeper
            preexec_fn=lambda: prctl(PR_SET_PDEATHSIG, int(signal.SIGTERM), 0, 0, 0),
        )
    except OSError as error:
        _tell(error.errno or -1)
        return
    _tell(0)
    while not signals and not select.select([sys.stdin], [], [], TICK_S)[0]:
        _reap(child)

    _signal_all(signal.SIGTERM)
    _signal_all(signal.SIGCONT)
    deadline = time.monotonic() + GRACE_S
    while _reap(child) and time.monotonic() < deadline and HURRY not in signals:
        time.sleep(TICK_S)
    deadline = time.monotonic() + LONGEST_DEATH_S
    while _reap(child) and time.monotonic() < deadline:
        _signal_all(signal.SIGKILL)
        time.sleep(TICK_S)


def _reap(child: subprocess.Popen[bytes]) -> bool:
    """Returns whether any process is left."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == child.pid and child.returncode is None:
                child.returncode = os.waitstatus_to_exitcode(ended[1])
                _tell(child.returncode)
    except ChildProcessError:
        return False
    return True


def _signal_all(number: int) -> None:
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            process.send_signal(number)


def _tell(number: int) -> None:
    with suppress(BrokenPipeError):  # specprof was killed
        os.write(sys.stdout.fileno(), b"%d\n" % number)
