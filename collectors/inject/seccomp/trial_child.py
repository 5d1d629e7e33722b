"""Does what a server would do for specprof, and so dies in its place.

It prints the name of each call before making it, and an empty line at the end. It leaves out what
every Python calls as it starts, which the server has survived under the same filters.
"""

import _thread
import ctypes
import errno
import fcntl
import mmap
import os
import resource
import select
import signal
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import suppress

PAGE = mmap.PAGESIZE
MADV_WIPEONFORK, MADV_GUARD_INSTALL = 18, 102
libc = ctypes.CDLL(None, use_errno=True)

Calls = Iterator[str]


def tracing() -> Calls:
    yield "ptrace"
    libc.ptrace(2, 0, None, None)  # it reads from pid 0, which does not exist
    _expect(errno.ESRCH)


def ptrace(restart_syscall: str) -> Calls:
    yield "restart_syscall"
    libc.syscall(int(restart_syscall))  # there is nothing to restart
    _expect(errno.EINTR)
    yield from _probe()


def door() -> Calls:
    yield "socket"
    listener, caller = (socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(2))
    yield "bind"
    listener.bind("")
    yield "listen"
    listener.listen()
    yield "ioctl"
    caller.setblocking(False)
    yield "connect"
    caller.connect(listener.getsockname())
    yield "accept4"
    answerer, _ = listener.accept()
    yield "getsockopt"
    caller.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    yield "geteuid"
    os.geteuid()
    yield "sendmsg"
    answerer.sendmsg([b"code"])
    yield "poll"
    select.poll().poll(0)
    yield "recvmsg"
    caller.recvmsg(1)
    yield from _probe()


def _probe() -> Calls:
    yield "memfd_create"  # behind a door too, since specprof makes this call itself
    fd = libc.memfd_create(b"trial", 3)
    if fd <= 0:  # a filter can feign success with 0
        raise PermissionError
    yield "pwrite64"
    os.pwrite(fd, bytes(PAGE), 0)
    yield "pread64"
    os.pread(fd, PAGE, 0)
    yield "flock"
    fcntl.flock(fd, fcntl.LOCK_SH | fcntl.LOCK_NB)
    fcntl.flock(fd, fcntl.LOCK_UN)
    yield "fcntl"
    os.dup(fd)
    yield "mmap"
    mmap.mmap(fd, 0).close()
    memory = mmap.mmap(-1, PAGE, mmap.MAP_PRIVATE)
    yield "mremap"
    with suppress(OSError):
        memory.resize(2 * PAGE)
    yield "madvise"
    for advice in (mmap.MADV_DONTNEED, MADV_WIPEONFORK, MADV_GUARD_INSTALL):
        with suppress(OSError):
            memory.madvise(advice)
    yield "getpid"
    pid = os.getpid()
    yield "gettid"
    _thread.get_native_id()
    yield "uname"
    os.uname()
    yield "getcwd"
    with suppress(OSError):
        os.getcwd()
    yield "sched_getaffinity"
    with suppress(OSError):
        os.sched_getaffinity(0)
    yield "clock_gettime"
    time.thread_time()
    yield "rt_sigprocmask"
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    yield "kill"
    signal.signal(signal.SIGURG, lambda *_: None)
    os.kill(pid, 0)
    yield "rt_sigreturn"
    os.kill(pid, signal.SIGURG)
    yield "a new thread"
    has_run = _thread.allocate_lock()
    has_run.acquire()
    _thread.start_new_thread(has_run.release, ())
    while len(os.listdir("/proc/self/task")) > 1:
        time.sleep(0.001)
    if has_run.locked():
        raise RuntimeError("the thread was killed")


def _expect(code: int) -> None:
    if ctypes.get_errno() != code:
        raise PermissionError


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    name, *arguments = sys.argv[1:]
    for call in globals()[name](*arguments):
        print(call, flush=True)
    print(flush=True)


if __name__ == "__main__":
    main()
