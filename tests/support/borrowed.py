"""Driving tests/servers/borrowed.cpp, whose thread the tests borrow as the injector does."""

import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import psutil

from specprof.collectors import machines
from specprof.collectors.inject.ptrace import seized
from tests.support.cli import wait_until

SOURCE = Path(__file__).parents[1] / "servers/borrowed.cpp"


def build(folder):
    protection = ["-mbranch-protection=standard"] if machines.is_aarch64() else []
    subprocess.run(["g++", "-O1", *protection, SOURCE, "-o", folder / "borrowed"], check=True)
    return folder / "borrowed"


class Lender:
    def __init__(self, process):
        self.process, self.pid = process, process.pid
        self.subtract, self.trap = (int(word, 16) for word in process.stdout.readline().split())

    def wait_until_asleep(self):
        wait_until(lambda: psutil.Process(self.pid).status() == psutil.STATUS_SLEEPING)

    def let_spin(self):
        def ticks():
            return psutil.Process(self.pid).cpu_times().user

        before = ticks()
        wait_until(lambda: self.process.poll() is not None or ticks() > before + 0.015)
        assert self.process.poll() is None

    def next_line(self):
        """What its wait ended with. If that is still going on, a byte ends it."""
        self.process.stdin.write(b".")
        return self.process.stdout.readline().decode().strip()

    @contextmanager
    def borrowed(self, wake=False):
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGCHLD})
        try:
            with seized(self.pid) as thread:
                thread.stop_at_safe_point([])
                with thread.state_kept(wake):
                    assert thread.call(self.subtract, 1, 2, 4, 8, 16, -64) == 35
                    yield thread
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)


@contextmanager
def lender(program, mode):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([program, mode], **pipes) as process:
        try:
            yield Lender(process)
            assert process.poll() is None
        finally:
            process.kill()
