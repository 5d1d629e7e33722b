"""Driving tests/servers/borrowed.cpp, whose thread the tests borrow as the injector does."""

import select
import signal
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

from specprof.collectors import architectures
from specprof.collectors.inject.borrowed_thread.borrowing import borrowed
from specprof.collectors.inject.borrowed_thread.calls import function
from specprof.collectors.inject.borrowed_thread.pausing import seized
from specprof.collectors.inject.borrowed_thread.snippets import find_snippets
from specprof.collectors.procfs import process_status, read_mappings
from tests.support.cli import wait_until
from tests.support.dying_tracer import trace_and_die

SOURCE = Path(__file__).parents[1] / "servers/borrowed.cpp"


def build(folder):
    protection = ["-mbranch-protection=standard"] if architectures.is_aarch64() else []
    command = ["g++", "-O1", "-std=c++17", "-pthread", *protection, SOURCE]
    subprocess.run([*command, "-o", folder / "borrowed"], check=True)
    return folder / "borrowed"


class Lender:
    def __init__(self, process, bytes_to_it):
        self.process, self.pid, self._bytes_to_it = process, process.pid, bytes_to_it
        self.subtract, self.trap = (int(word, 16) for word in process.stdout.readline().split())
        code = [(each.start, each.end) for each in read_mappings(self.pid) if each.is_code]
        with open(f"/proc/{self.pid}/mem", "rb") as memory:
            self._snippets = find_snippets(self.pid, memory.fileno(), code)

    def wait_until_asleep(self):
        wait_until(lambda: psutil.Process(self.pid).status() == psutil.STATUS_SLEEPING)

    def let_spin(self):
        def ticks():
            return psutil.Process(self.pid).cpu_times().user

        before = ticks()
        wait_until(lambda: self.process.poll() is not None or ticks() > before + 0.015)
        assert self.process.poll() is None

    def blocked_signals(self):
        return process_status(self.pid)["SigBlk"]

    def is_still_waiting(self):
        self.wait_until_asleep()
        return not select.select([self.process.stdout], [], [], 0)[0]

    def send_byte(self):
        self._bytes_to_it.send(b".")

    def next_line(self):
        """What its wait ended with. If that is still going on, a byte ends it."""
        if self.is_still_waiting():
            self.send_byte()
        return self.process.stdout.readline().decode().strip()

    @contextmanager
    def paused(self, meanwhile=None):
        """`meanwhile` sends a signal, which stops the thread before the tracer does."""
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
        try:
            with seized(self.pid) as thread:
                if meanwhile is not None:
                    meanwhile()
                    thread.wait(None)
                thread.stop_at_safe_point([])
                yield thread
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    @contextmanager
    def borrowed(self, wake=False):
        with self.paused() as thread, self.borrowed_from(thread) as loan:
            yield loan
            if wake:
                thread.paused.end_wait()

    @contextmanager
    def borrowed_from(self, thread):
        with borrowed(thread, self._snippets) as loan:
            subtracting = function(self.subtract, 1, 2, 4, 8, 16, -64)
            assert loan.call(subtracting, then=[subtracting]) == 35
            yield loan

    def outlive_tracer_at_each_request(self, check, while_pausing=True):
        """Calls `check` after each death. Some come while it pauses the thread, if asked."""

        def borrow(countdown):
            if while_pausing:
                countdown.start()
            with self.paused() as thread:
                countdown.start()
                with self.borrowed_from(thread):
                    pass

        requests = 1
        while trace_and_die(borrow, requests).has_died:
            check()
            requests += 1
        assert requests > 15


@contextmanager
def lender(program, mode):
    ours, theirs = socket.socketpair()
    with (
        ours,
        theirs,
        subprocess.Popen(
            [program, mode], stdin=theirs, stdout=subprocess.PIPE, bufsize=0
        ) as process,
    ):
        try:
            yield Lender(process, ours)
            assert process.poll() is None
        finally:
            process.kill()
