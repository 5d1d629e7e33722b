"""Uprobes on one thread, as perf events that share a ring.

They live only as long as their descriptors, so the kernel removes them however specprof ends.
A full ring drops hits, and never holds up the thread.
"""

from __future__ import annotations

import ctypes
import fcntl
import mmap
import os
import struct
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from specprof.collectors.probe.ring import fence
from specprof.collectors.uprobes.binary import Binary
from specprof.collectors.uprobes.cpus import NATIVE as CPU
from specprof.records import ABSENT

PMU_TYPE = Path("/sys/bus/event_source/devices/uprobe/type")
RING_BYTES = 4 * 2**20
UNPRIVILEGED_RING_BYTES = 512 * 2**10  # what may be locked in memory without CAP_IPC_LOCK

# From linux/perf_event.h.
SAMPLE_TYPE = 1 << 2 | 1 << 4 | 1 << 12 | 1 << 13 | 1 << 16  # time, count, registers, stack, id
DISABLED, USE_CLOCKID, FD_CLOEXEC = 1 << 0, 1 << 25, 8
IOC_ENABLE, IOC_SET_OUTPUT, IOC_ID = 0x2400, 0x2405, 0x80082407
RECORD_SAMPLE = 9
HEAD_AT, TAIL_AT = 1024, 1032
ATTRIBUTES = struct.Struct("<IIQQQQQIIQQQQIi")
HEADER, WORD = struct.Struct("<IHH"), struct.Struct("<Q")

WANTED_REGISTERS = (CPU.RESULT_REGISTER, CPU.STACK_POINTER, *CPU.ARGUMENT_REGISTERS)
REGISTERS = sorted(set(WANTED_REGISTERS))
RESULT_AT, STACK_POINTER_AT, *ARGUMENTS_AT = map(REGISTERS.index, WANTED_REGISTERS)
# The piece of the stack follows it, and then how many of those bytes could be read.
SAMPLE = struct.Struct(f"<8xQQQ8x{len(REGISTERS)}Q8x")


class Site(NamedTuple):
    binary: Binary
    address: int
    reads_stack_argument: bool = True  # on aarch64, that makes each hit's record large

    @property
    def stack_bytes(self) -> int:
        return int(CPU.STACK_ARGUMENT_WINDOW_BYTES) if self.reads_stack_argument else WORD.size


class Hit(NamedTuple):
    """The arguments mean something at a function's entry, and the result at its return."""

    site: int  # its position among the sites
    at_ns: int
    ordinal: int  # among this site's hits, also those that were dropped
    arguments: tuple[int, ...]
    stack_argument: int  # the first word of a large second argument, or ABSENT
    result: int


class Uprobes:
    def __init__(self, thread_id: int, sites: Sequence[Site], ring_bytes: int = RING_BYTES) -> None:
        """Raises OSError. Hits from before it returns are not given."""
        self._descriptors: list[int] = []
        self._site_by_id: dict[int, int] = {}
        self._ring: mmap.mmap | None = None
        most_stack_bytes = max((site.stack_bytes for site in sites), default=0)
        self._record_bytes = SAMPLE.size + most_stack_bytes + WORD.size
        try:
            for position, site in enumerate(sites):
                descriptor = _open_uprobe(thread_id, site)
                self._descriptors.append(descriptor)
                (event_id,) = WORD.unpack(fcntl.ioctl(descriptor, IOC_ID, bytes(WORD.size)))
                self._site_by_id[event_id] = position
                if self._ring is None:
                    self._ring = _map_ring(descriptor, ring_bytes)
                else:
                    fcntl.ioctl(descriptor, IOC_SET_OUTPUT, self._descriptors[0])
            for descriptor in self._descriptors:
                fcntl.ioctl(descriptor, IOC_ENABLE, 0)
            self.read()  # they were enabled one by one, so these have gaps
        except BaseException:
            self.close()
            raise

    def read(self) -> tuple[list[Hit], bool]:
        """The new hits, and whether later ones may have been dropped."""
        ring = self._ring
        assert ring is not None
        size = len(ring) - mmap.PAGESIZE
        with memoryview(ring) as view, view.cast("Q") as words:  # whole words, never torn
            head, tail = words[HEAD_AT // 8], words[TAIL_AT // 8]
            fence()
            start = mmap.PAGESIZE + tail % size
            data = ring[start : start + head - tail]
            data += ring[mmap.PAGESIZE : mmap.PAGESIZE + head - tail - len(data)]
            fence()
            words[TAIL_AT // 8] = head
            # The kernel tells of a loss only with its next record, which may never come.
            was_full = words[HEAD_AT // 8] - tail > size - 2 * self._record_bytes
            if was_full:
                words[TAIL_AT // 8] = words[HEAD_AT // 8]  # the gap is somewhere among these
        return self._decode(data), was_full

    def count(self, site: int) -> int:
        """All hits of a site so far, dropped or not."""
        return int(WORD.unpack(os.read(self._descriptors[site], WORD.size))[0])

    def close(self) -> None:
        descriptors, self._descriptors = self._descriptors, []
        if self._ring is not None:
            self._ring.close()
            self._ring = None
        # Each close waits out a grace period of the kernel, and part of those can overlap.
        with ThreadPoolExecutor(max(len(descriptors), 1)) as pool:
            list(pool.map(os.close, descriptors))

    def _decode(self, data: bytes) -> list[Hit]:
        hits, at = [], 0
        while at < len(data):
            kind, _, size = HEADER.unpack_from(data, at)
            if kind == RECORD_SAMPLE and size > SAMPLE.size:
                event_id, at_ns, ordinal, *registers = SAMPLE.unpack_from(data, at)
                arguments = tuple([registers[position] for position in ARGUMENTS_AT])
                offset = CPU.stack_argument_offset(arguments, registers[STACK_POINTER_AT])
                (stack_bytes,) = WORD.unpack_from(data, at + size - WORD.size)
                stack = ABSENT
                if 0 <= offset <= stack_bytes - WORD.size:
                    (stack,) = WORD.unpack_from(data, at + SAMPLE.size + offset)
                site = self._site_by_id[event_id]
                hits.append(Hit(site, at_ns, ordinal, arguments, stack, registers[RESULT_AT]))
            at += size
        return hits


def _open_uprobe(thread_id: int, site: Site) -> int:
    # Through our own descriptor, the probe lands in the very file that was decoded.
    path = ctypes.create_string_buffer(f"/proc/self/fd/{site.binary.file.fileno()}".encode())
    fields = {
        "type": int(PMU_TYPE.read_text()),
        "size": ATTRIBUTES.size,
        "config": 0,  # 1 would ask for a uretprobe
        "sample_period": 1,
        "sample_type": SAMPLE_TYPE,
        "read_format": 0,
        "flags": DISABLED | USE_CLOCKID,
        "wakeup_events": 0,
        "bp_type": 0,
        "uprobe_path": ctypes.addressof(path),
        "probe_offset": site.binary.code_offset(site.address),
        "branch_sample_type": 0,
        "sample_regs_user": sum(1 << register for register in REGISTERS),
        "sample_stack_user": site.stack_bytes,
        "clockid": time.CLOCK_MONOTONIC,
    }
    attributes = ctypes.create_string_buffer(ATTRIBUTES.pack(*fields.values()))
    any_cpu = no_group = -1
    numbers = (ctypes.addressof(attributes), thread_id, any_cpu, no_group, FD_CLOEXEC)
    syscall = ctypes.CDLL(None, use_errno=True).syscall
    descriptor: int = syscall(*map(ctypes.c_long, (CPU.PERF_EVENT_OPEN, *numbers)))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def _map_ring(descriptor: int, ring_bytes: int) -> mmap.mmap:
    ring_bytes = max(ring_bytes, mmap.PAGESIZE)
    try:
        return mmap.mmap(descriptor, mmap.PAGESIZE + ring_bytes)
    except PermissionError:
        return mmap.mmap(descriptor, mmap.PAGESIZE + min(ring_bytes, UNPRIVILEGED_RING_BYTES))
