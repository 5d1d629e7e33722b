"""Whether specprof is under every seccomp filter that a server is under.

/proc only counts filters, and equal counts prove nothing. But a process never loses a filter, so
a server with no more of them than an ancestor has that ancestor's.
"""

from __future__ import annotations

import os
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from specprof.collectors.inject.permissions import CAP_SYS_ADMIN
from specprof.collectors.procfs import Status, process_status

FILTERED, COUNT = "2", "Seccomp_filters"  # Linux has counted them since 5.9


def shares_filters(pid: int) -> bool:
    with suppress(OSError):  # a relative has ended
        theirs, ours = _ancestry(pid), _ancestry(os.getpid())
        alike = _under_same_filters(theirs)
        # An ancestor may have added a filter since it started our branch.
        as_filtered = takewhile(lambda status: _count(status) >= _count(theirs[0]), ours)
        if {status["Pid"] for status in alike} & {status["Pid"] for status in as_filtered}:
            return True
        # A runtime gives each process that it starts in a container a copy of the same profile.
        their_first, our_first = _first_in_container(theirs), _first_in_container(ours)
        if their_first in alike and theirs[-1]["PPid"] == ours[-1]["PPid"] == "0":
            is_as_filtered = all(their_first.get(k) == our_first.get(k) for k in ("Seccomp", COUNT))
            return is_as_filtered and _container(their_first) == _container(our_first)
    return False


def line_with_same_filters(pid: int) -> list[Status]:
    """The process, and those of its ancestors that have all its filters."""
    return _under_same_filters(_ancestry(pid))


def _count(status: Status) -> int:
    return int(status.get(COUNT, status["Seccomp"] == FILTERED))


def _ancestry(pid: int) -> list[Status]:
    """From the process itself up to one that is hidden, or whose parent is outside: PPid 0."""
    statuses = [process_status(pid)]
    with suppress(OSError):
        while parent := int(statuses[-1]["PPid"]):
            statuses.append(process_status(parent))
    return statuses


def _under_same_filters(ancestry: list[Status]) -> list[Status]:
    alike: list[Status] = []
    for status in ancestry:
        has_same_count = status.get(COUNT) == ancestry[0].get(COUNT)
        if status["Seccomp"] != FILTERED or not has_same_count or _may_hide_a_filter(status):
            break
        alike.append(status)
    return alike


def _may_hide_a_filter(status: Status) -> bool:
    """Where none are counted. To install one takes either of these, which Docker withholds."""
    is_able = status.get("NoNewPrivs") != "0" or int(status["CapBnd"], 16) >> CAP_SYS_ADMIN & 1
    return COUNT not in status and bool(is_able)


def _first_in_container(ancestry: list[Status]) -> Status:
    """The oldest ancestor in the same mount namespace. Outside a container, that is init."""
    mounts = _mounts(ancestry[0])
    return [status for status in ancestry if _mounts(status) == mounts][-1]


def _container(status: Status) -> tuple[bytes, bytes]:
    """The containers of a pod may share their pids, but neither of these."""
    return _mounts(status), Path(f"/proc/{status['Pid']}/cgroup").read_bytes()


def _mounts(status: Status) -> bytes:
    """A mount's number, which is unique to its namespace. Unlike ns/mnt, anyone may read it."""
    with open(f"/proc/{status['Pid']}/mountinfo", "rb") as mounts:
        return mounts.readline().partition(b" ")[0] or status["Pid"].encode()  # none in a chroot
