"""The system calls that a server makes for specprof, or is found waiting in."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

from specprof.collectors import architectures

# What a wait returns inside the kernel when it is to go on, unless a signal handler runs first.
RESTART_UNLESS_HANDLED = -514
RESTART_WITH_TIME_LEFT = -516  # through restart_syscall
RESTART_CODES = (-512, -513, RESTART_UNLESS_HANDLED, RESTART_WITH_TIME_LEFT)

# Numbers on x86-64 and on aarch64. These waits fail with EINTR when a thread is merely paused
# (signal(7)); those on a socket only if it has a time-out. They have then done nothing.
_FAIL_WHEN_PAUSED = {
    "accept": (43, 202),
    "accept4": (288, 242),
    "connect": (42, 203),
    "epoll_pwait": (281, 22),
    "epoll_pwait2": (441, 441),
    "epoll_wait": (232, None),
    "io_getevents": (208, 4),
    "io_uring_enter": (426, 426),
    "preadv2": (327, 286),
    "pwritev2": (328, 287),
    "read": (0, 63),
    "readv": (19, 65),
    "recvfrom": (45, 207),
    "recvmmsg": (299, 243),
    "recvmsg": (47, 212),
    "rt_sigtimedwait": (128, 137),
    "semop": (65, 193),
    "semtimedop": (220, 192),
    "sendfile": (40, 71),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "splice": (275, 76),
    "write": (1, 64),
    "writev": (20, 66),
}
_OTHERS = {
    "brk": (12, 214),
    "clock_gettime": (228, 113),
    "clock_nanosleep": (230, 115),
    "clone": (56, 220),
    "clone3": (435, 435),
    "close": (3, 57),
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
    "nanosleep": (35, 101),
    "newfstatat": (262, 79),
    "openat": (257, 56),
    "poll": (7, None),
    "ppoll": (271, 73),
    "pread64": (17, 67),
    "pwrite64": (18, 68),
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
ON_BOTH_MACHINES = _FAIL_WHEN_PAUSED | _OTHERS
NUMBERS = {
    name: number
    for name, numbers in ON_BOTH_MACHINES.items()
    if (number := numbers[architectures.is_aarch64()]) is not None
}
FAIL_WHEN_PAUSED = {NUMBERS[name] for name in _FAIL_WHEN_PAUSED if name in NUMBERS}

FLAGS_OF_RECEIVING, MSG_WAITALL = {"recvfrom": 3, "recvmsg": 2, "recvmmsg": 3}, 0x100
LOWEST_ADDRESS, CLOCK_COUNT = 1 << 20, 16
FUTEX_WAITS, FUTEX_FLAGS, FUTEX_ANY_BIT = (0, 9), 128 | 256, -1


def may_be_half_done(number: int, arguments: Sequence[int]) -> bool:
    """Whether a call that waits may have moved some data already, and wait to move the rest."""
    name = next((name for name in NUMBERS if NUMBERS[name] == number), "")
    if name in FLAGS_OF_RECEIVING:
        return bool(arguments[FLAGS_OF_RECEIVING[name]] & MSG_WAITALL)
    return name.startswith(("write", "pwritev", "send"))


def original_call(number: int, arguments: Sequence[int]) -> int:
    """The call that a thread made, where the kernel has since put restart_syscall in its place.

    It does that to a timed wait that was once paused, and keeps the original number to itself.
    Only a few calls are treated so, and their arguments tell them apart. Where they do not, this
    gives restart_syscall.
    """
    if number != NUMBERS["restart_syscall"]:
        return number
    first, second, third, fourth, _, sixth = arguments
    if 0 <= first < CLOCK_COUNT and second == 0 and third >= LOWEST_ADDRESS:
        name = "clock_nanosleep"
    elif second >= LOWEST_ADDRESS and ctypes.c_int32(third).value != FUTEX_ANY_BIT:
        name = "nanosleep"
    elif second & ~FUTEX_FLAGS in FUTEX_WAITS:
        is_sure = second & ~FUTEX_FLAGS != 0 and ctypes.c_int32(sixth).value == FUTEX_ANY_BIT
        name = "futex" if is_sure else ""
    else:
        is_futex2 = ctypes.c_int32(third).value == FUTEX_ANY_BIT and fourth & ~FUTEX_FLAGS == 2
        name = "" if is_futex2 else "poll"
    return NUMBERS.get(name, number)
