"""Seccomp filters as servers meet them, and a server to put under them."""

import json
import subprocess
import sys
from contextlib import contextmanager

from specprof.collectors.inject.door.environment import environment_with_door
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.probe.core.loading import SLOWER
from tests.support.cli import wait_until
from tests.support.toy import SERVERS, Probed, Toy

SERVER_FILE = SERVERS / "sandboxed.py"
ADAPTER = Adapter(SERVER_FILE.read_text(), SERVER_FILE.name)
NAMESPACE_FLAGS, PROT_EXEC, PROT_WRITE_EXEC, LOW_HALF = 0x7E020000, 4, 6, 0xFFFFFFFF


def allowing(calls):
    return [["allow", call] for call in calls.split()]


def one_rule(action, call, *comparisons):
    return {"rules": [[action, call, *comparisons]]}


# What Docker's default profile and systemd's @system-service both allow, less calls that neither
# Python nor specprof makes.
EVERYDAY_CALLS = """
accept accept4 access alarm arch_prctl bind brk capget capset chdir chmod chown clock_getres
clock_gettime clock_nanosleep close close_range connect copy_file_range dup dup2 dup3 epoll_create1
epoll_ctl epoll_pwait epoll_wait eventfd2 execve exit exit_group faccessat faccessat2 fadvise64
fallocate fchdir fchmod fchmodat fchown fchownat fcntl fdatasync flock fork fstat fstatfs fsync
ftruncate futex getcpu getcwd getdents64 getegid geteuid getgid getgroups getpeername getpgid
getpgrp getpid getppid getpriority getrandom getresgid getresuid getrlimit getrusage getsid
getsockname getsockopt gettid gettimeofday getuid ioctl kill link linkat listen lseek lstat madvise
membarrier memfd_create mkdir mkdirat mlock mmap mprotect mremap msync munmap nanosleep newfstatat
open openat pause pidfd_open pidfd_send_signal pipe pipe2 poll ppoll prctl pread64 preadv prlimit64
process_vm_readv pselect6 pwrite64 pwritev read readlink readlinkat readv recvfrom recvmsg rename
renameat renameat2 restart_syscall rmdir rseq rt_sigaction rt_sigpending rt_sigprocmask rt_sigreturn
rt_sigsuspend rt_sigtimedwait sched_getaffinity sched_setaffinity sched_yield select sendfile
sendmsg sendto set_robust_list set_tid_address setgid setgroups setitimer setpgid setresgid
setresuid setsid setsockopt setuid shutdown sigaltstack socketpair stat statfs statx sysinfo tgkill
umask uname unlink unlinkat utimensat vfork wait4 waitid write writev
"""
DOCKER = {
    "default": "EPERM",
    "is_by_root": True,
    "rules": [
        *allowing(EVERYDAY_CALLS + "ptrace process_vm_writev seccomp"),
        *(["allow", "socket", [0, LOW_HALF, family]] for family in (1, 2, 10, 16)),
        ["allow", "clone", [0, NAMESPACE_FLAGS, 0]],
        ["ENOSYS", "clone3"],
    ],
}
PODMAN = {
    "default": "ENOSYS",
    "is_by_root": True,
    "rules": allowing(EVERYDAY_CALLS + "ptrace seccomp socket clone clone3"),
}
# RestrictNamespaces=, RestrictAddressFamilies=, MemoryDenyWriteExecute= and SystemCallFilter=
SYSTEMD = [
    {"rules": [["ENOSYS", "clone3"], ["EPERM", "clone", [0, 0x20000, 0x20000]]]},
    one_rule("EPERM", "socket", [0, LOW_HALF, 17]),
    {
        "rules": [
            ["EPERM", "mmap", [2, PROT_WRITE_EXEC, PROT_WRITE_EXEC]],
            ["EPERM", "mprotect", [2, PROT_EXEC, PROT_EXEC]],
        ]
    },
    {"default": "kill", "rules": allowing(EVERYDAY_CALLS + "socket clone clone3")},
]
KILLS_MEMFD = one_rule("kill", "memfd_create")


def under(*filters):
    """The start of a command."""
    return [sys.executable, "-I", "-S", str(SERVERS / "filtered.py"), json.dumps(filters)]


def server_command(python=sys.executable):
    return [python, "-s", str(SERVER_FILE)]


@contextmanager
def sandboxed(*late_filters, prefix=(), python=sys.executable, has_door=False):
    """A server that must still be taking steps when the block ends."""
    environment = environment_with_door(None) if has_door else None
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [*prefix, *server_command(python)]
    with subprocess.Popen(command, text=True, env=environment, **pipes) as process:
        try:
            server = Toy(process)
            for wanted in ({}, *late_filters):
                server.ask(**wanted)
            yield server
            assert server.ask() < server.ask()
        finally:
            process.kill()


def record(pid):
    """Gives the notice that the hooks ran in Python, if they did."""
    with Probed(pid, ADAPTER) as probed:
        wait_until(lambda: probed.poll() and (probed.attachment.has_ended or has_steps(probed)))
        assert has_steps(probed), probed.attachment.cause
    return "".join(notice for notice in probed.attachment.facts.notices if SLOWER in notice)


def has_steps(probed):
    return len(probed.table("steps")) >= 3
