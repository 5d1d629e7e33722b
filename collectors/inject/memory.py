"""Preparing the memory that specprof shares with a probe, however that gets in."""

from __future__ import annotations

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from specprof.collectors.probe.ring import (
    NOTE_OFFSET,
    PID,
    RING_OFFSET,
    SOURCE_OFFSET,
    WORD_BYTES,
    is_owned,
)
from specprof.collectors.procfs import inner_pid, process_status
from specprof.errors import SpecprofError

MEMORY_NAME = "specprof"
MEMORY_LINK = f"/memfd:{MEMORY_NAME} (deleted)"  # as /proc shows it
F_ADD_SEALS, SEAL_SIZE_FOR_GOOD = 1033, 7  # the server must not shrink what specprof maps


def fill(fd: int, source: bytes, ring_bytes: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)  # held for as long as specprof lives
    os.ftruncate(fd, RING_OFFSET + ring_bytes)
    fcntl.fcntl(fd, F_ADD_SEALS, SEAL_SIZE_FOR_GOOD)
    os.pwrite(fd, source, SOURCE_OFFSET)


def plan_for(fd: int, pid_inside: int, source: bytes) -> dict[str, int]:
    """What the bootstrap needs to know, but for its own descriptor of the memory."""
    return {
        "pid": pid_inside,
        "inode": os.fstat(fd).st_ino,
        "source_offset": SOURCE_OFFSET,
        "source_bytes": len(source),
        "note_offset": NOTE_OFFSET,
        "may_load": True,  # C code. Whoever enters by ptrace has made the same calls
    }


def refuse_if_attached(pid: int) -> None:
    for link in links_to_memory(pid):
        with suppress(FileNotFoundError), link.open("rb") as memory:
            word = os.pread(memory.fileno(), WORD_BYTES, PID * WORD_BYTES)
            probed = int.from_bytes(word, sys.byteorder)  # a fork also holds its parent's memory
            if is_owned(memory.fileno()) and probed in (0, inner_pid(process_status(pid))):
                raise already_attached(pid)


def links_to_memory(pid: int) -> Iterator[Path]:
    for link in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):  # descriptors come and go
            if os.readlink(link) == MEMORY_LINK:
                yield link


def already_attached(pid: int) -> SpecprofError:
    return SpecprofError(
        f"another specprof is attached to process {pid}. Stop that one "
        "first, or open its recording with `specprof view`."
    )
