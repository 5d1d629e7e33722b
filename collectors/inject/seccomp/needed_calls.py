"""The system calls that a server makes for specprof, from the way in to the probe's end.

They are those of CPython 3.10 to 3.14 and of libc too. A test records servers whose filter
kills every other call.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from specprof.collectors import architectures
from specprof.collectors.inject.syscalls import NUMBERS
from specprof.collectors.probe.ring import MFD_CLOEXEC_AND_SEALING


class Way(str, Enum):
    PTRACE = "ptrace"
    DOOR = "door"


class Obstacle(NamedTuple):
    """The filter does `effect` to `call`."""

    effect: str
    call: str


class NeededCall(NamedTuple):
    name: str
    arguments: tuple[int | None, ...] = ()  # those left out, and None, could be anything
    may_fail: bool = False  # libc, CPython or the probe goes on after an error


ANY = None
NONE, READ, READ_WRITE, READ_EXECUTE, WITH_BTI = 0, 1, 3, 5, 0x15
SHARED, PRIVATE, FIXED, ANONYMOUS = 0x1, 0x2, 0x10, 0x20
DENY_WRITE, NO_RESERVE, STACK = 0x800, 0x4000, 0x20000
OPEN_FILE, OPEN_FOLDER = 0x80000, 0x84800 if architectures.is_aarch64() else 0x90800
FIONBIO, TCGETS, TCGETS2 = 0x5421, 0x5401, 0x802C542A
F_DUPFD_CLOEXEC, LOCK_SH_NB, LOCK_UN = 1030, 5, 8
ADVICE = (4, 14, 15, 18, 102)  # not needed, huge pages or none, wipe on fork, and guard pages
CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME = 1, 3
# Private: wait, wake, and wait until a time on either clock.
FUTEX_OPERATIONS = (128, 129, 137, 393)
THREAD_FLAGS = 0x3D0F00
FIRST_LIBC_SIGNAL = 33
AF_UNIX, SOCK_SEQPACKET_CLOEXEC, SOL_SOCKET, SO_PEERCRED = 1, 0x80005, 1, 17

RESTART = NeededCall("restart_syscall")  # how the kernel resumes a timed wait after any stop
CLONE3, RSEQ = NeededCall("clone3"), NeededCall("rseq")  # not every libc makes these
# Loading C code takes this too. Behind a door, the probe can do without: it then stays in Python.
MEMFD = NeededCall("memfd_create", (ANY, MFD_CLOEXEC_AND_SEALING))

MEMORY = (
    NeededCall("mmap", (0, ANY, READ_WRITE, PRIVATE | ANONYMOUS)),
    NeededCall("mmap", (ANY, ANY, NONE, PRIVATE | ANONYMOUS | NO_RESERVE), may_fail=True),
    NeededCall("mprotect", (ANY, ANY, READ_WRITE)),
    NeededCall("munmap"),
    NeededCall("brk", may_fail=True),
    NeededCall("mremap", may_fail=True),
    *(NeededCall("madvise", (ANY, ANY, advice), may_fail=True) for advice in ADVICE),
)
THREAD = (
    *(
        NeededCall("mmap", (0, ANY, access, PRIVATE | ANONYMOUS | STACK))
        for access in (NONE, READ_WRITE)
    ),
    NeededCall("rt_sigaction", (FIRST_LIBC_SIGNAL,), may_fail=True),
    *(NeededCall("rt_sigprocmask", (how,)) for how in range(3)),
    CLONE3,
    NeededCall("clone", (THREAD_FLAGS,)),
    RSEQ,
    NeededCall("set_robust_list", may_fail=True),
    NeededCall("gettid", may_fail=True),
    NeededCall("sched_getaffinity", may_fail=True),
    *(NeededCall("futex", (ANY, operation)) for operation in FUTEX_OPERATIONS),
    NeededCall("exit", (0,)),
)
# Of the standard library's modules. Whether a server has loaded them all cannot be seen.
IMPORTS = (
    *(
        NeededCall(name, may_fail=True)
        for name in ("getcwd", "stat", "fstat", "newfstatat", "lseek")
    ),
    *(NeededCall("openat", (ANY, ANY, flags)) for flags in (OPEN_FILE, OPEN_FOLDER)),
    *(NeededCall("ioctl", (ANY, request), may_fail=True) for request in (TCGETS, TCGETS2)),
    NeededCall("getdents64"),
    NeededCall("read"),
    NeededCall("mmap", (0, ANY, READ, PRIVATE)),
    *(NeededCall("mmap", (ANY, ANY, NONE, PRIVATE | ANONYMOUS | also)) for also in (0, DENY_WRITE)),
    NeededCall("mmap", (ANY, ANY, READ_WRITE, PRIVATE | FIXED | ANONYMOUS)),
    *(
        NeededCall("mmap", (ANY, ANY, access, PRIVATE | DENY_WRITE | place))
        for access in (READ, READ_WRITE, READ_EXECUTE)
        for place in (0, FIXED)
    ),
    *(NeededCall("mprotect", (ANY, ANY, access)) for access in (NONE, READ)),
    *(
        [NeededCall("mprotect", (ANY, ANY, WITH_BTI), may_fail=True)]
        if architectures.is_aarch64()
        else []
    ),
    NeededCall("close"),
)
PROBE = (
    NeededCall("getpid"),
    NeededCall("uname"),
    NeededCall("pread64"),
    NeededCall("pwrite64", may_fail=True),
    NeededCall("fcntl", (ANY, F_DUPFD_CLOEXEC)),
    NeededCall("mmap", (0, ANY, READ_WRITE, SHARED)),
    *(NeededCall("flock", (ANY, operation)) for operation in (LOCK_SH_NB, LOCK_UN)),
    *(NeededCall("clock_gettime", (clock,)) for clock in (CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME)),
)
ENTERING = {
    Way.PTRACE: (
        MEMFD,
        NeededCall("mmap", (0, ANY, READ_EXECUTE, PRIVATE)),
        NeededCall("rt_sigreturn"),
        RESTART,
    ),
    Way.DOOR: (
        NeededCall("rt_sigreturn"),
        NeededCall("socket", (AF_UNIX, SOCK_SEQPACKET_CLOEXEC, 0)),
        NeededCall("ioctl", (ANY, FIONBIO)),
        NeededCall("connect"),
        NeededCall("getsockopt", (ANY, SOL_SOCKET, SO_PEERCRED)),
        NeededCall("geteuid"),
        NeededCall("poll" if "poll" in NUMBERS else "ppoll"),
        NeededCall("recvmsg"),
    ),
}


def calls_of(way: Way) -> list[NeededCall]:
    calls = (*ENTERING[way], *MEMORY, *THREAD, *IMPORTS, *PROBE)
    return [call for call in calls if call.name in NUMBERS]
