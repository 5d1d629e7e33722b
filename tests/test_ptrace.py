"""A borrowed thread goes on as if nothing had happened, on either architecture."""

import os
import platform
import shutil
import signal
from pathlib import Path

import pytest

from specprof.collectors.inject.injector import inject
from specprof.collectors.inject.ptrace import InjectionError
from specprof.errors import SpecprofError
from tests.support.borrowed import build, lender
from tests.support.machine import needs_injector

pytestmark = [needs_injector, pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")]

RESTART_SYSCALL = {"x86_64": "219", "aarch64": "128"}


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("native"))


@pytest.fixture
def reader(program):
    with lender(program, "read") as reader:
        reader.wait_until_asleep()
        yield reader


def test_a_wait_goes_on(reader):
    with reader.borrowed():
        pass
    reader.wait_until_asleep()
    assert reader.next_line() == "done"


def test_a_timeout_does_not_start_over(program):
    with lender(program, "sleep") as sleeper:
        sleeper.wait_until_asleep()
        with sleeper.borrowed():
            pass
        sleeper.wait_until_asleep()
        number = Path(f"/proc/{sleeper.pid}/syscall").read_text().split()[0]
        assert number == RESTART_SYSCALL[platform.machine()]


def test_a_signal_that_comes_meanwhile_interrupts_the_wait(reader):
    with reader.borrowed():
        os.kill(reader.pid, signal.SIGUSR1)
    reader.wait_until_asleep()
    assert reader.next_line() == "interrupted"


def test_wake_interrupts_the_wait(reader):
    with reader.borrowed(wake=True):
        pass
    reader.wait_until_asleep()
    assert reader.next_line() == "interrupted"


def test_a_fault_in_a_call_is_undone(reader):
    for function in (reader.trap, 8):
        with pytest.raises(InjectionError, match="undone"), reader.borrowed() as thread:
            thread.call(function)
        reader.wait_until_asleep()
        assert reader.next_line() == "done"


def test_an_architecture_where_it_never_ran_is_refused(reader, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(SpecprofError, match=r"riscv64.*`specprof run"):
        inject(reader.pid, "")
