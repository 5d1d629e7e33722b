"""Reading the filters of a server's main thread, and judging specprof's calls by them.

The probe's thread inherits them, so those of other threads do not matter.
"""

from __future__ import annotations

import ctypes
import errno
import itertools
import struct
from pathlib import Path

from specprof.collectors import architectures
from specprof.collectors.inject.borrowed_thread.tracee import Tracee
from specprof.collectors.inject.seccomp import bpf
from specprof.collectors.inject.seccomp.needed_calls import (
    CLONE3,
    RSEQ,
    NeededCall,
    Obstacle,
    Way,
    calls_of,
)
from specprof.collectors.inject.syscalls import NUMBERS

GET_FILTER, GET_RSEQ_CONFIGURATION = 0x420C, 0x420F
LONGEST_PROGRAM = 4096
RSEQ_CONFIGURATION = struct.Struct("Q16x")  # it starts with the registered address
AUDIT_ARCH = 0xC00000B7 if architectures.is_aarch64() else 0xC000003E
EFFECTS = {
    bpf.KILL_THREAD: "kills a thread for",
    bpf.TRAP: "raises SIGSYS for",
    bpf.USER_NOTIF: "lets another process decide on",
}


class Filters:
    def __init__(self, thread: Tracee) -> None:
        """The thread is stopped. Only this needs it to be."""
        self._pid = thread.pid
        self._programs = _programs(thread)
        self._has_rseq = _has_rseq(thread)

    def first_obstacle(self, way: Way) -> Obstacle | None:
        # glibc took this file name, and clone3, in the same release.
        has_clone3 = b"/libc.so.6" in Path(f"/proc/{self._pid}/maps").read_bytes()
        calls = (call for call in calls_of(way) if has_clone3 or call != CLONE3)
        return next(filter(None, map(self.obstacle_to, calls)), None)

    def obstacle_to(self, call: NeededCall) -> Obstacle | None:
        data = bpf.call_data(AUDIT_ARCH, NUMBERS[call.name], call.arguments)
        verdict = bpf.worst_verdict(self._programs, data)
        action, code = verdict & bpf.ACTION_BITS, verdict & ~bpf.ACTION_BITS
        if action in (bpf.ALLOW, bpf.LOG) or (call == RSEQ and self._has_rseq is False):
            return None
        if action == bpf.TRACE:  # with no tracer to ask
            action, code = bpf.ERRNO, errno.ENOSYS
        if action != bpf.ERRNO:
            return Obstacle(EFFECTS.get(action, "kills it for"), call.name)
        # glibc aborts where a new thread fails at the rseq that its parent managed.
        may_fail = call.may_fail or (call == RSEQ and not self._has_rseq)
        if (may_fail and code) or (call == CLONE3 and code == errno.ENOSYS):
            return None
        return Obstacle("denies", call.name)


def _programs(thread: Tracee) -> list[bytes]:
    """The newest first."""
    programs: list[bytes] = []
    for index in itertools.count():
        program = ctypes.create_string_buffer(LONGEST_PROGRAM * bpf.INSTRUCTION.size)
        try:
            thread.request(GET_FILTER, index, program)
        except FileNotFoundError:
            break
        except OSError as error:
            if error.errno == errno.EINVAL:  # a kernel without CONFIG_CHECKPOINT_RESTORE
                raise PermissionError from None
            raise
        programs.insert(0, program.raw)
    return programs


def _has_rseq(thread: Tracee) -> bool | None:
    """None before Linux 5.13, which does not tell."""
    configuration = ctypes.create_string_buffer(RSEQ_CONFIGURATION.size)
    try:
        thread.request(GET_RSEQ_CONFIGURATION, RSEQ_CONFIGURATION.size, configuration)
    except OSError:
        return None
    return bool(RSEQ_CONFIGURATION.unpack(configuration)[0])
