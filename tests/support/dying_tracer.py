"""A tracer that gets SIGKILL at a chosen point of its work."""

import ctypes
import mmap
import os
import signal
import struct
import time
import traceback
import warnings
from typing import NamedTuple

from specprof.collectors.inject.borrowed_thread.borrowing import BLOCKED
from specprof.collectors.inject.borrowed_thread.tracee import Tracee

SIGEVENT, TIMER_TIMES = struct.Struct("8xi52x"), struct.Struct("16xqq")


class Outcome(NamedTuple):
    has_died: bool
    requests: int  # of ptrace, since the countdown started
    elapsed_ns: int  # likewise
    was_in_a_call: bool  # the thread's registers and signal mask were not its own


class Countdown:
    def __init__(self, requests, delay_ns, progress):
        self._last, self._delay_ns, self._progress = requests, delay_ns, progress
        self._started_ns = None
        self._libc, self._timer = ctypes.CDLL(None), ctypes.c_void_p()
        event = SIGEVENT.pack(signal.SIGKILL)
        assert not self._libc.timer_create(time.CLOCK_MONOTONIC, event, ctypes.byref(self._timer))

    def start(self):
        self._started_ns = self._started_ns or time.monotonic_ns()

    def count_request(self):
        if self._started_ns is None:
            return
        self._progress[0] += 1
        self._progress[1] = time.monotonic_ns() - self._started_ns
        if self._progress[0] == self._last:
            if not self._delay_ns:
                os.kill(os.getpid(), signal.SIGKILL)
            times = TIMER_TIMES.pack(*divmod(self._delay_ns, 10**9))
            assert not self._libc.timer_settime(self._timer, 0, times, None)


def trace_and_die(work, requests, delay_ns=0):
    """Runs `work(countdown)` in a child, which dies that long after that many ptrace requests.

    The kernel's timer kills it, so the moment is the same however many cores are free.
    """
    progress = memoryview(mmap.mmap(-1, 24)).cast("q")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*multi-threaded")
        child = os.fork()
    if not child:
        try:
            _work_watched(work, Countdown(requests, delay_ns, progress), progress)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, -signal.SIGKILL), "the tracer failed"
    return Outcome(bool(status), progress[0], progress[1], bool(status and progress[2]))


def _work_watched(work, countdown, progress):
    request, set_signal_mask = Tracee.request, Tracee.set_signal_mask

    def counted(*arguments):
        request(*arguments)
        countdown.count_request()

    def noted(thread, mask):
        set_signal_mask(thread, mask)
        progress[2] = mask == BLOCKED

    Tracee.request, Tracee.set_signal_mask = counted, noted
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    work(countdown)
