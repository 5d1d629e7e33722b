"""Trying calls under specprof's own seccomp filters, in a child that may die of them."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache
from importlib.resources import files

import psutil

from specprof.collectors.inject.seccomp.kinship import COUNT, FILTERED, line_with_same_filters
from specprof.collectors.inject.seccomp.needed_calls import Obstacle, Way
from specprof.collectors.inject.syscalls import NUMBERS
from specprof.collectors.procfs import filters_of, process_status

LONGEST_TRIAL_S = 20.0
VOUCHER_VARIABLE = "SPECPROF_RUN_FILTERS"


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


def add_voucher(environment: dict[str, str]) -> None:
    """`specprof run` tries the filters that its command inherits, and tells a later attach."""
    ours = process_status(os.getpid())
    environment.pop(VOUCHER_VARIABLE, None)
    if ours.get("Seccomp") == FILTERED and COUNT in ours and not try_way(Way.DOOR):
        environment[VOUCHER_VARIABLE] = filters_of(ours)


def has_voucher(pid: int) -> bool:
    """An engine that gives a process a title wipes its environment, so its ancestors count too."""
    with suppress(OSError, psutil.Error):
        return any(
            psutil.Process(int(status["Pid"])).environ().get(VOUCHER_VARIABLE) == filters_of(status)
            for status in line_with_same_filters(pid)
        )
    return False
