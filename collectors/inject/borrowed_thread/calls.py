"""A call for a borrowed thread to make, and what both architectures need to set one up."""

from __future__ import annotations

import struct
from typing import NamedTuple

from specprof.collectors.inject.borrowed_thread.tracee import Tracee
from specprof.collectors.inject.syscalls import NUMBERS

RED_ZONE_BYTES = 128  # x86-64 code may keep data this far below its stack pointer
# In a signal frame. The kernel ignores a signal stack with these flags, and keeps the thread's.
SAME_SIGNAL_STACK = struct.pack("<QQQ", 0, 3, 0)


class Call(NamedTuple):
    target: int  # a function's address, or a system call's number
    arguments: tuple[int, ...]
    is_syscall: bool


def function(address: int, *arguments: int) -> Call:
    return Call(address, arguments, is_syscall=False)


def syscall(name: str, *arguments: int) -> Call:
    """Made directly, so that it leaves the thread's errno alone."""
    return Call(NUMBERS[name], arguments, is_syscall=True)


class Stack:
    """The free part of a thread's stack."""

    def __init__(self, thread: Tracee, sp: int) -> None:
        self._thread, self._top = thread, sp - RED_ZONE_BYTES

    def push(self, data: bytes, alignment: int = 16) -> int:
        self._top = (self._top - len(data)) // alignment * alignment
        self._thread.write(self._top, data)
        return self._top
