"""Keeping accesses to shared memory in order, on processors that would reorder them.

x86-64 shows one core's stores to another in order, and keeps loads in order. aarch64 does neither,
so a reader could see a ring's new position before the record that it announces.
"""

import os
from _thread import allocate_lock

REORDERS = os.uname().machine != "x86_64"


def fence() -> None:
    """Every load and store before this takes effect before any that follows.

    Python has no barrier. But on aarch64 nothing passes a release that is followed by an acquire,
    and a lock is made of those. This one is new, so it never waits and makes no system call.
    """
    if REORDERS:
        lock = allocate_lock()
        lock.acquire(False)
        lock.release()
        lock.acquire(False)
