"""Trying calls under specprof's own seccomp filters, in a child that may die of them."""

from __future__ import annotations

import signal
import subprocess
import sys
from functools import cache
from importlib.resources import files

from specprof.collectors.inject.seccomp.needed_calls import Obstacle, Way
from specprof.collectors.inject.syscalls import NUMBERS

LONGEST_TRIAL_S = 20.0


def try_tracing() -> Obstacle | None:
    return _try("tracing")


def try_way(way: Way) -> Obstacle | None:
    return _try("door") if way is Way.DOOR else _try("ptrace", str(NUMBERS["restart_syscall"]))


@cache
def _try(*arguments: str) -> Obstacle | None:
    script = files(__package__) / "trial_child.py"
    try:
        child = subprocess.run(
            [sys.executable, "-I", "-S", "-B", str(script), *arguments],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=LONGEST_TRIAL_S,
            start_new_session=True,  # a Ctrl-C must not pass for the filter's doing
        )
        output = child.stdout
        effect = "kills it for" if child.returncode == -signal.SIGSYS else "denies"
    except subprocess.TimeoutExpired as error:
        output, effect = error.stdout or b"", "never answers"
    last_call = ["a new Python", *output.decode().splitlines()][-1]
    return Obstacle(effect, last_call) if last_call else None
