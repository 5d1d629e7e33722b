"""The shared memory between one probe and specprof: a header, the probe's source, and a ring.

The probe writes records and never waits. A record that does not fit is dropped and counted.
"""

import fcntl
import mmap
import os
import struct
from _thread import allocate_lock

# x86-64 keeps stores in order, and loads. aarch64 does neither, so a reader could see the ring's
# new position before the record that it announces.
REORDERS = os.uname().machine != "x86_64"

MFD_CLOEXEC_AND_SEALING = 3  # for every memfd_create, since seccomp filters are judged for these
WORD_BYTES = 8
NOTE_OFFSET = 256  # why the probe left, as text
NOTE_BYTES = 2048
STARTER_OFFSET = STARTER_BYTES = 64 * 1024  # the injector maps this part, on pages of any size
SOURCE_OFFSET = STARTER_OFFSET + STARTER_BYTES
SOURCE_BYTES = 1024 * 1024
RING_OFFSET = SOURCE_OFFSET + SOURCE_BYTES
RING_BYTES = 8 * 1024 * 1024
FAULT_AROUND_BYTES = 64 * 1024
RESERVED_BYTES = 32 * 1024  # kept free of step records, so that a failure can always be reported

# The header's 64-bit words. Each has one writer.
WRITTEN, STATE, DROPPED_COUNTS, DROPPED_TIMINGS, PID = 0, 1, 2, 3, 4  # the probe's
READ, HEARTBEAT, STOP, ALLOCATED = 8, 9, 10, 13  # specprof's
BURST_ORDERS, BURST_STEPS = 11, 12  # specprof's too: how many it gave, and the last one's length
WINDOW_ORDER = 14  # specprof's: 1 + a step's chance to open a traced window, or 0 for none
NEW_FILTER = 15  # specprof's: the server has taken on a seccomp filter since the probe came
TRIAL_ROUNDS = 16  # specprof's: the length of the trial that it wants, or 0 for none

ARMED, LOADING, HOOKED, DETACHED = range(4)  # values of STATE
# The kinds of record. `step_records` describes those of a step.
FACTS, COUNTS, TIMING, TRACE, KERNEL_NAME, KERNEL_SUMS, TRIAL_LABEL, COPIES = range(8)
FRAME = struct.Struct("<II")  # a record's length and kind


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


class Ring:
    def __init__(self, fd: int) -> None:
        self._memory = mmap.mmap(fd, 0)
        self._capacity = len(self._memory) - RING_OFFSET
        self._for_steps = self._capacity - RESERVED_BYTES
        self._records = memoryview(self._memory)[RING_OFFSET:]
        # A memoryview stores a word in one go; struct.pack_into zeroes it first.
        self.words = memoryview(self._memory)[:NOTE_OFFSET].cast("Q")

    def write(self, kind: int, body: bytes) -> None:
        record = FRAME.pack(len(body), kind) + body
        words, size, capacity = self.words, len(record), self._capacity
        written = words[WRITTEN]
        room = (capacity if kind == FACTS else self._for_steps) - size
        if not 0 <= written - words[READ] <= room:
            if kind in (COUNTS, COPIES, TIMING):
                words[DROPPED_TIMINGS if kind == TIMING else DROPPED_COUNTS] += 1
            return
        start = written % capacity
        if start + size <= capacity:
            self._records[start : start + size] = record
        else:
            room = capacity - start
            self._records[start:], self._records[: size - room] = record[:room], record[room:]
        if REORDERS:
            fence()
        words[WRITTEN] = written + size

    def pinned(self) -> tuple[object, int, int]:
        """For the C core: an object that keeps the memory mapped, its address and its size."""
        import ctypes

        pin = ctypes.c_char.from_buffer(self._memory)
        return pin, ctypes.addressof(pin), len(self._memory)

    def allocate_pages(self) -> None:
        """By specprof. The first write to a page would cost a step several microseconds."""
        if self.words[STATE] == HOOKED and not self.words[ALLOCATED]:
            self._memory[RING_OFFSET :: mmap.PAGESIZE]
            self.words[ALLOCATED] = 1

    def map_pages(self) -> None:
        """By the probe's thread, once they are allocated. Each read maps its neighbours too."""
        self._memory[RING_OFFSET::FAULT_AROUND_BYTES]

    def is_half_full(self) -> bool:
        return self.words[WRITTEN] - self.words[READ] > self._capacity // 2

    def read(self, into: list[tuple[int, bytes]] | None = None) -> list[tuple[int, bytes]]:
        """Take every record.

        The server could have written anything. That is a ValueError, after which `into` has the
        records that came before it.
        """
        fence()
        read, written = self.words[READ], self.words[WRITTEN]
        fence()
        size = written - read
        if not 0 <= size <= self._capacity:
            raise ValueError("the ring's position is impossible")
        start = RING_OFFSET + read % self._capacity
        data = self._memory[start : start + size]
        data += self._memory[RING_OFFSET : RING_OFFSET + size - len(data)]
        fence()
        self.words[READ] = written
        records, at = [] if into is None else into, 0
        while at < size:
            if at + FRAME.size > size:
                raise ValueError("a record is cut short")
            length, kind = FRAME.unpack_from(data, at)
            at += FRAME.size + length
            if at > size:
                raise ValueError("a record is cut short")
            records.append((kind, data[at - length : at]))
        return records

    @property
    def note(self) -> str:
        fence()
        text = self._memory[NOTE_OFFSET : NOTE_OFFSET + NOTE_BYTES]
        return text.partition(b"\0")[0].decode(errors="replace")

    def leave(self, note: str) -> None:
        text = note.encode(errors="replace")[:NOTE_BYTES]
        self._memory[NOTE_OFFSET : NOTE_OFFSET + len(text)] = text
        fence()
        self.words[STATE] = DETACHED

    def close(self) -> None:
        self.words.release()
        self._records.release()
        self._memory.close()


def is_owned(fd: int) -> bool:
    """Whether a living specprof holds this memory. The kernel drops its lock when it dies."""
    try:
        fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    fcntl.flock(fd, fcntl.LOCK_UN)
    return False
