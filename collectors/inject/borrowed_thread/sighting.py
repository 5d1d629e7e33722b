"""What /proc shows of a sleeping thread's system call.

The injector looks before it pauses a thread. Some calls must not be interrupted, and on aarch64 the
result of one that the pause makes fail overwrites its first argument.
"""

from __future__ import annotations

import time
from pathlib import Path
from typing import NamedTuple

from specprof.collectors.procfs import process_status

PATIENCE_S, BETWEEN_LOOKS_S = 0.002, 0.0002


class Sighting(NamedTuple):
    words: list[int]  # the call's number, its six arguments, sp and pc
    sleeps: int  # how often the thread had gone to sleep


def wait_for_sleep(pid: int) -> None:
    """Briefly. A thread that runs could enter a wait unseen, between the look and the pause."""
    deadline = time.monotonic() + PATIENCE_S
    while sight(pid) is None and time.monotonic() < deadline:
        time.sleep(BETWEEN_LOOKS_S)


def sight(pid: int) -> Sighting | None:
    sleeps = count_sleeps(pid)
    words = Path(f"/proc/{pid}/syscall").read_text().split()
    return Sighting([int(word, 0) for word in words], sleeps) if len(words) == 9 else None


def count_sleeps(pid: int) -> int:
    return int(process_status(pid)["voluntary_ctxt_switches"])
