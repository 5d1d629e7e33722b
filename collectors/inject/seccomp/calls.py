"""The system calls that a server makes for specprof, from the way in to the probe's end.

They are those of CPython 3.10 to 3.14 and of libc too. A test records servers whose filter
kills every other call.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from specprof.collectors import machines


class Way(str, Enum):
    PTRACE = "ptrace"
    DOOR = "door"


class Obstacle(NamedTuple):
    """The filter does `effect` to `call`."""

    effect: str
    call: str


class Call(NamedTuple):
    name: str
    arguments: tuple[int | None, ...] = ()  # those left out, and None, could be anything
    may_fail: bool = False  # libc, CPython or the probe goes on after an error

    @property
    def number(self) -> int | None:
        return NUMBERS[self.name][machines.is_aarch64()]


# On x86-64 and on aarch64.
NUMBERS = {
    "brk": (12, 214),
    "clock_gettime": (228, 113),
    "clone": (56, 220),
    "clone3": (435, 435),
    "close": (3, 57),
    "connect": (42, 203),
    "exit": (60, 93),
    "fcntl": (72, 25),
    "flock": (73, 32),
    "fstat": (5, 80),
    "futex": (202, 98),
    "getcwd": (79, 17),
    "getdents64": (217, 61),
    "geteuid": (107, 175),
    "getpid": (39, 172),
    "getsockopt": (55, 209),
    "gettid": (186, 178),
    "ioctl": (16, 29),
    "lseek": (8, 62),
    "madvise": (28, 233),
    "memfd_create": (319, 279),
    "mmap": (9, 222),
    "mprotect": (10, 226),
    "mremap": (25, 216),
    "munmap": (11, 215),
    "newfstatat": (262, 79),
    "openat": (257, 56),
    "poll": (7, None),
    "ppoll": (None, 73),
    "pread64": (17, 67),
    "pwrite64": (18, 68),
    "read": (0, 63),
    "recvmsg": (47, 212),
    "restart_syscall": (219, 128),
    "rseq": (334, 293),
    "rt_sigaction": (13, 134),
    "rt_sigprocmask": (14, 135),
    "rt_sigreturn": (15, 139),
    "sched_getaffinity": (204, 123),
    "set_robust_list": (273, 99),
    "socket": (41, 198),
    "stat": (4, None),
    "uname": (63, 160),
}

ANY = None
NONE, READ, READ_WRITE, READ_EXECUTE = 0, 1, 3, 5
SHARED, PRIVATE, FIXED, ANONYMOUS = 0x1, 0x2, 0x10, 0x20
DENY_WRITE, NO_RESERVE, STACK = 0x800, 0x4000, 0x20000
OPEN_FILE, OPEN_FOLDER = 0x80000, 0x84800 if machines.is_aarch64() else 0x90800
FIONBIO, TCGETS, TCGETS2 = 0x5421, 0x5401, 0x802C542A
F_DUPFD_CLOEXEC, LOCK_SH_NB, LOCK_UN = 1030, 5, 8
MADV_DONTNEED, MADV_GUARD_INSTALL = 4, 102
CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME = 1, 3
# Private: wait, wake, and wait until a time on either clock.
FUTEX_OPERATIONS = (128, 129, 137, 393)
THREAD_FLAGS = 0x3D0F00
FIRST_LIBC_SIGNAL = 33
AF_UNIX, SOCK_SEQPACKET_CLOEXEC, SOL_SOCKET, SO_PEERCRED = 1, 0x80005, 1, 17

RESTART = Call("restart_syscall")  # how the kernel resumes a timed wait after any stop
CLONE3, RSEQ = Call("clone3"), Call("rseq")  # not every libc makes these

MEMORY = (
    Call("mmap", (0, ANY, READ_WRITE, PRIVATE | ANONYMOUS)),
    Call("mmap", (ANY, ANY, NONE, PRIVATE | ANONYMOUS | NO_RESERVE), may_fail=True),
    Call("mprotect", (ANY, ANY, READ_WRITE)),
    Call("munmap"),
    Call("brk", may_fail=True),
    Call("mremap", may_fail=True),
    Call("madvise", (ANY, ANY, MADV_DONTNEED), may_fail=True),
)
THREAD = (
    Call("mmap", (0, ANY, NONE, PRIVATE | ANONYMOUS | STACK)),
    Call("madvise", (ANY, ANY, MADV_GUARD_INSTALL), may_fail=True),
    Call("rt_sigaction", (FIRST_LIBC_SIGNAL,), may_fail=True),
    *(Call("rt_sigprocmask", (how,)) for how in range(3)),
    CLONE3,
    Call("clone", (THREAD_FLAGS,)),
    RSEQ,
    Call("set_robust_list", may_fail=True),
    Call("gettid", may_fail=True),
    Call("sched_getaffinity", may_fail=True),
    *(Call("futex", (ANY, operation)) for operation in FUTEX_OPERATIONS),
    Call("exit", (0,)),
)
# Of the standard library's modules. Whether a server has loaded them all cannot be seen.
IMPORTS = (
    *(Call(name, may_fail=True) for name in ("getcwd", "stat", "fstat", "newfstatat", "lseek")),
    *(Call("openat", (ANY, ANY, flags)) for flags in (OPEN_FILE, OPEN_FOLDER)),
    *(Call("ioctl", (ANY, request), may_fail=True) for request in (TCGETS, TCGETS2)),
    Call("getdents64"),
    Call("read"),
    Call("mmap", (0, ANY, READ, PRIVATE)),
    Call("mmap", (0, ANY, NONE, PRIVATE | ANONYMOUS)),
    Call("mmap", (ANY, ANY, READ_WRITE, PRIVATE | FIXED | ANONYMOUS)),
    *(
        Call("mmap", (ANY, ANY, access, PRIVATE | DENY_WRITE | place))
        for access in (READ, READ_WRITE, READ_EXECUTE)
        for place in (0, FIXED)
    ),
    *(Call("mprotect", (ANY, ANY, access)) for access in (NONE, READ)),
    Call("close"),
)
PROBE = (
    Call("getpid"),
    Call("uname"),
    Call("pread64"),
    Call("pwrite64", may_fail=True),
    Call("fcntl", (ANY, F_DUPFD_CLOEXEC)),
    Call("mmap", (0, ANY, READ_WRITE, SHARED)),
    *(Call("flock", (ANY, operation)) for operation in (LOCK_SH_NB, LOCK_UN)),
    *(Call("clock_gettime", (clock,)) for clock in (CLOCK_MONOTONIC, CLOCK_THREAD_CPUTIME)),
)
ENTERING = {
    Way.PTRACE: (Call("memfd_create", (ANY, 3)), Call("rt_sigreturn"), RESTART),
    Way.DOOR: (
        Call("rt_sigreturn"),
        Call("socket", (AF_UNIX, SOCK_SEQPACKET_CLOEXEC, 0)),
        Call("ioctl", (ANY, FIONBIO)),
        Call("connect"),
        Call("getsockopt", (ANY, SOL_SOCKET, SO_PEERCRED)),
        *(Call(name) for name in ("geteuid", "poll", "ppoll", "recvmsg")),
    ),
}


def calls_of(way: Way) -> list[Call]:
    calls = (*ENTERING[way], *MEMORY, *THREAD, *IMPORTS, *PROBE)
    return [call for call in calls if call.number is not None]
