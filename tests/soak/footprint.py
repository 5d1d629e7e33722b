"""What a process holds, read from outside, and whether attaching made that grow."""

import os
import time
from pathlib import Path
from typing import NamedTuple

from specprof.collectors.procfs import process_status
from tests.support.cli import wait_until

SAMPLES = 5
# Allocators take and return memory by themselves, in arenas of 1 MiB.
SLACK_KB, SLACK_MAPPINGS = 2048, 4


class Footprint(NamedTuple):
    memory_kb: int  # resident, and not backed by a file
    mappings: int
    threads: int
    descriptors: int

    def __sub__(self, other):
        return Footprint(*(ours - theirs for ours, theirs in zip(self, other, strict=True)))

    def __str__(self):
        return "{:+} KiB, {:+} mappings, {:+} threads, {:+} descriptors".format(*self)


def holds_probe(pid):
    """Its shared memory, that is. Its libraries stay, under names that begin with "lib"."""
    links = []
    for link in Path(f"/proc/{pid}/fd").iterdir():
        try:
            links.append(os.readlink(link))
        except FileNotFoundError:
            continue
    return "memfd:specprof" in "".join([*links, Path(f"/proc/{pid}/maps").read_text()])


def footprint(pid):
    """The least of a few readings once the probe has gone, since a server's own come and go."""
    wait_until(lambda: not holds_probe(pid))
    readings = []
    for _ in range(SAMPLES):
        time.sleep(0.05)
        status = process_status(pid)
        memory_kb = sum(int(status[name].split()[0]) for name in ("RssAnon", "RssShmem", "VmSwap"))
        mappings = Path(f"/proc/{pid}/maps").read_text().count("\n")
        descriptors = len(os.listdir(f"/proc/{pid}/fd"))
        readings.append((memory_kb, mappings, int(status["Threads"]), descriptors))
    return Footprint(*map(min, zip(*readings, strict=True)))


def assert_no_growth(growth, slack_kb=SLACK_KB):
    limits = Footprint(slack_kb, SLACK_MAPPINGS, threads=0, descriptors=0)
    assert max(growth - limits) <= 0, f"the server grew by {growth}"
