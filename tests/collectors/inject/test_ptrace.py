"""A borrowed thread goes on as if nothing had happened, on either architecture."""

import os
import platform
import shutil
import signal
from pathlib import Path

import psutil
import pytest

from specprof.collectors.inject.borrowed_thread import pausing
from specprof.collectors.inject.borrowed_thread.calls import function, syscall
from specprof.collectors.inject.borrowed_thread.tracee import InjectionError
from specprof.collectors.inject.injector import inject
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.inject.syscalls import NUMBERS, original_call
from specprof.errors import SpecprofError
from tests.support.borrowed import build, lender
from tests.support.dying_tracer import trace_and_die
from tests.support.machine import needs_injector

pytestmark = [
    needs_injector,
    pytest.mark.skipif(not shutil.which("g++"), reason="needs g++"),
    pytest.mark.process,
]

RESTARTED_BY_THE_KERNEL = ["read", "poll", "semaphore"]
FAILING_WHEN_PAUSED = ["epoll", "sigtimedwait", "timed recv", "timed read"]
WAITS = RESTARTED_BY_THE_KERNEL + FAILING_WHEN_PAUSED
ADDRESS = 0x7FFF_0000_1000


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return build(tmp_path_factory.mktemp("native"))


@pytest.fixture
def waiter(program, request):
    with lender(program, getattr(request, "param", "read")) as waiter:
        waiter.wait_until_asleep()
        yield waiter


def in_each(waits):
    return pytest.mark.parametrize("waiter", waits, indirect=True)


@in_each(WAITS)
def test_a_wait_goes_on(waiter):
    for _ in range(2):
        with waiter.borrowed():
            pass
        assert waiter.is_still_waiting()
    assert waiter.next_line() == "done"


@in_each(FAILING_WHEN_PAUSED)
def test_a_wait_goes_on_where_the_thread_is_only_paused(waiter):
    with waiter.paused():
        pass
    assert waiter.next_line() == "done"


@in_each(["epoll"])
def test_a_signal_that_the_server_ignores_ends_no_wait(waiter):
    with waiter.paused(meanwhile=lambda: os.kill(waiter.pid, signal.SIGWINCH)):
        pass
    assert waiter.next_line() == "done"
    with waiter.borrowed():
        os.kill(waiter.pid, signal.SIGWINCH)
    assert waiter.next_line() == "done"


@in_each(["whole recv", "whole write"])
def test_a_transfer_is_not_cut_short(waiter, monkeypatch):
    monkeypatch.setattr(pausing, "SAFE_POINT_TIMEOUT_S", 0.1)
    waiter.send_byte()
    waiter.wait_until_asleep()
    with pytest.raises(InjectionError, match="could cut short"), waiter.paused():
        pass
    assert waiter.is_still_waiting()


@in_each(["sleep"])
def test_a_sleep_does_not_start_over(waiter):
    with waiter.borrowed():
        pass
    waiter.wait_until_asleep()
    number = Path(f"/proc/{waiter.pid}/syscall").read_text().split()[0]
    assert int(number) == NUMBERS["restart_syscall"]


@in_each(WAITS)
def test_a_signal_that_comes_meanwhile_interrupts_the_wait(waiter):
    with waiter.borrowed():
        os.kill(waiter.pid, signal.SIGUSR1)
    assert waiter.next_line() == "interrupted"
    waiter.wait_until_asleep()
    with waiter.paused(meanwhile=lambda: os.kill(waiter.pid, signal.SIGUSR1)):
        pass
    assert waiter.next_line() == "interrupted"


@in_each(["read", "semaphore"])
def test_wake_interrupts_the_wait(waiter):
    with waiter.borrowed(wake=True):
        pass
    assert waiter.next_line() == "interrupted"


def test_a_fault_in_a_call_is_undone(waiter):
    for address in (waiter.trap, 8):
        with pytest.raises(InjectionError, match="undone"), waiter.borrowed() as loan:
            loan.call(function(address))
        assert waiter.next_line() == "done"


def test_a_spinning_thread_keeps_its_registers_whenever_the_tracer_dies(program):
    with lender(program, "simd") as spinner:
        spinner.let_spin()
        mask = spinner.blocked_signals()

        def check():
            spinner.let_spin()
            assert spinner.blocked_signals() == mask

        spinner.outlive_tracer_at_each_request(check)
        check()


@in_each([*WAITS, "sleep"])
def test_a_wait_goes_on_whenever_the_tracer_dies(waiter, request):
    mode, mask = request.node.callspec.params["waiter"], waiter.blocked_signals()

    def check():
        assert waiter.is_still_waiting()
        assert waiter.blocked_signals() == mask

    waiter.outlive_tracer_at_each_request(check, while_pausing=mode not in FAILING_WHEN_PAUSED)
    check()
    assert mode == "sleep" or waiter.next_line() == "done"


def test_a_thread_that_is_left_alone_cleans_up(waiter):
    def open_a_descriptor(countdown):
        with waiter.borrowed() as loan:
            fd = loan.call(syscall("memfd_create", loan.push(b"left\0"), 0))
            assert psutil.Process(waiter.pid).num_fds() == before + 1
            countdown.start()
            loan.set_course([syscall("getpid"), syscall("close", fd)])

    before = psutil.Process(waiter.pid).num_fds()
    assert trace_and_die(open_a_descriptor, requests=1).was_in_a_call
    assert waiter.next_line() == "done"
    assert psutil.Process(waiter.pid).num_fds() == before


def test_a_signal_outlives_the_tracer_that_has_seen_it(waiter):
    def see_a_signal(countdown):
        def send():
            os.kill(waiter.pid, signal.SIGUSR1)
            countdown.start()

        with waiter.paused(meanwhile=send):
            pass

    for requests in (1, 2, 3):
        waiter.wait_until_asleep()
        assert trace_and_die(see_a_signal, requests).has_died
        assert waiter.next_line() == "interrupted"


@pytest.mark.parametrize(
    ("arguments", "name"),
    [
        ((1, 0, ADDRESS, 0, 0, 0), "clock_nanosleep"),
        ((ADDRESS, ADDRESS, 0, 0, 0, 0), "nanosleep"),
        ((ADDRESS, 2, -1, ADDRESS, 0, 0), "poll"),
        ((ADDRESS, 393, 0, ADDRESS, 0, 0xFFFFFFFF), "futex"),
        # A poll writes to its first argument, so nothing that could be a futex is taken for one.
        ((ADDRESS, 128, 5, ADDRESS, 0, 0), "restart_syscall"),
        ((ADDRESS, 9, 5, ADDRESS, 0, 1), "restart_syscall"),
        ((ADDRESS, 1, 0xFFFFFFFF, 130, ADDRESS, 1), "restart_syscall"),
    ],
)
def test_a_restarted_wait_is_told_by_its_arguments(arguments, name):
    restart = NUMBERS["restart_syscall"]
    assert original_call(restart, arguments) == NUMBERS.get(name, restart)


def test_an_architecture_where_it_never_ran_is_refused(waiter, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    with pytest.raises(SpecprofError, match=r"riscv64.*`specprof run"):
        inject(waiter.pid, Adapter(""))
