"""`specprof run` tries the filters that its command inherits, and notes that for a later attach."""

from __future__ import annotations

import os
from contextlib import suppress

import psutil

from specprof.collectors.inject.seccomp.kinship import COUNT, FILTERED, line_with_same_filters
from specprof.collectors.inject.seccomp.needed_calls import Way
from specprof.collectors.inject.seccomp.trial import try_way
from specprof.collectors.procfs import filters_of, process_status

VARIABLE = "SPECPROF_RUN_FILTERS"


def add_voucher(environment: dict[str, str]) -> None:
    ours = process_status(os.getpid())
    environment.pop(VARIABLE, None)
    if ours.get("Seccomp") == FILTERED and COUNT in ours and not try_way(Way.DOOR):
        environment[VARIABLE] = filters_of(ours)


def has_voucher(pid: int) -> bool:
    """An engine that gives a process a title wipes its environment, so its ancestors count too."""
    with suppress(OSError, psutil.Error):
        return any(
            psutil.Process(int(status["Pid"])).environ().get(VARIABLE) == filters_of(status)
            for status in line_with_same_filters(pid)
        )
    return False
