"""How long the threads that carry a process's steps ran, and how long they waited for a core."""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from specprof.collectors.procfs import small_file, stat_fields

# A thread that runs for this share of the busiest one's time works on the steps.
BUSY_SHARE = 0.1
LARGEST_ROUNDING_NS = 50_000_000  # of a process's total, which is counted in ticks
NO_SCHEDSTAT = (
    "this kernel does not count the time that a thread waits for a core "
    "(/proc/PID/schedstat is missing or zero, as under gVisor)"
)
SHORT_LIVED = "the server works in threads that end before their waits for a core can be read"


class Unmeasured(Exception):
    """The text says why."""


class ThreadTimes(NamedTuple):
    ran_ns: int
    waited_ns: int  # ready to run, which includes the time for which its cgroup was throttled


class ProcessTimes(NamedTuple):
    """Each since its start."""

    threads: dict[int, ThreadTimes]  # by id
    ran_ns: int  # with the threads that have ended


def read_times(folder: Path) -> ProcessTimes:
    """From the process's folder in /proc. It raises OSError if the process has gone."""
    threads, tasks = {}, f"{folder}/task"
    for thread in os.listdir(tasks):
        if fields := small_file(f"{tasks}/{thread}/schedstat").split():
            threads[int(thread)] = ThreadTimes(int(fields[0]), int(fields[1]))
    ticks = sum(map(int, stat_fields(folder)[11:13]))
    if not any(times.ran_ns for times in threads.values()):
        raise Unmeasured(NO_SCHEDSTAT)
    return ProcessTimes(threads, ticks * 10**9 // os.sysconf("SC_CLK_TCK"))


def working_threads(pid: int, before: ProcessTimes, now: ProcessTimes) -> dict[int, ThreadTimes]:
    """The times of the main thread and of the busy ones, between two readings.

    Most engines step on the main thread, which counts however little it was allowed to run.
    """
    spent = {}
    for thread, times in now.threads.items():
        earlier = before.threads.get(thread)
        if earlier is None or earlier.ran_ns > times.ran_ns or earlier.waited_ns > times.waited_ns:
            spent[thread] = times  # it is new, perhaps with the id of one that has ended
        else:
            spent[thread] = ThreadTimes(
                times.ran_ns - earlier.ran_ns, times.waited_ns - earlier.waited_ns
            )
    ran_ns = [times.ran_ns for times in spent.values()]
    if now.ran_ns - before.ran_ns > 2 * sum(ran_ns) + LARGEST_ROUNDING_NS:
        raise Unmeasured(SHORT_LIVED)
    least_ns = max(BUSY_SHARE * max(ran_ns), 1)
    return {t: times for t, times in spent.items() if times.ran_ns >= least_ns or t == pid}


def allowed_cores(threads: list[int]) -> int | None:
    """For all of them together, since an engine may bind each to a core of its own."""
    cores: set[int] = set()
    for thread in threads:
        with suppress(OSError):
            cores |= os.sched_getaffinity(thread)
    return len(cores) or None
