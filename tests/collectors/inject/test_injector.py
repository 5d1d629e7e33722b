"""Getting into a process, and leaving no trace in it."""

import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from elftools.elf.elffile import ELFFile

from specprof.collectors import architectures
from specprof.collectors.inject.borrowed_thread.sighting import sight
from specprof.collectors.inject.helper import starter
from specprof.collectors.inject.helper.client import Helper
from specprof.collectors.inject.injector import inject
from specprof.collectors.inject.memory import MEMORY_LINK
from specprof.collectors.inject.payload import Adapter, module_source
from specprof.collectors.inject.syscalls import NUMBERS
from specprof.collectors.probe.ring import STARTER_BYTES
from specprof.collectors.procfs import read_mappings
from specprof.errors import SpecprofError
from specprof.model.state import State
from tests.support.cli import wait_until
from tests.support.machine import (
    EVERY_PYTHON,
    PYTHON_VERSIONS,
    find_python,
    needs_injector,
    needs_root,
)
from tests.support.toy import ADAPTER, Probed, toy_server

pytestmark = [needs_injector, pytest.mark.process]
TICKING = """
import ctypes, os, signal, time
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_ulong(os.getppid()), 0, 0, 0)  # PR_SET_PTRACER
signal.signal(signal.SIGALRM, lambda *_: None)
signal.setitimer(signal.ITIMER_REAL, 0.0001, 0.0001)
print(flush=True)
while True:
    for _ in range(5_000_000):
        pass
    time.sleep(0.02)
"""
# Its main thread waits in C with the lock of stdin, which the thread that holds the GIL wants.
GIL_WAITS_FOR_MAIN = """
import ctypes, os, threading, time
free, held = ctypes.CDLL(None), ctypes.PyDLL(None)  # of the GIL
free.prctl(0x59616D61, ctypes.c_ulong(os.getppid()), 0, 0, 0)  # PR_SET_PTRACER
stdin, getc = ctypes.c_void_p.in_dll(free, "stdin"), free.getc
threading.Thread(target=lambda: (time.sleep(0.2), held.getc(stdin)), daemon=True).start()
print(flush=True)
getc(stdin)
print("went on", flush=True)
os._exit(0)
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}


def signal_mask(pid):
    with open(f"/proc/{pid}/status") as status:
        return [line for line in status if line.startswith(("SigBlk", "SigCgt", "TracerPid"))]


@pytest.mark.parametrize("version", EVERY_PYTHON)
def test_cycles_under_load_change_nothing(version):
    with toy_server("churn", python=find_python(version)) as toy:
        before, mask = toy.footprint(), signal_mask(toy.pid)
        for _ in range(3):
            with Probed(toy.pid) as probed:
                probed.wait_for_steps(3)
                assert toy.ask()["hooked"]
            assert probed.attachment.facts.python.startswith(version)
            assert not toy.ask()["hooked"]
            assert probed.table("step_times")["verify_ns"].min() >= 1_000_000
        wait_until(lambda: toy.footprint() == before)
        assert toy.ask()["wrong"] == 0
        assert signal_mask(toy.pid) == mask


def test_the_starter_unmaps_itself():
    def starters():
        return [m for m in read_mappings(toy.pid) if m.is_code and m.path == MEMORY_LINK]

    with toy_server("queue") as toy:
        toy.wait_until_idle()
        with Probed(toy.pid) as probed:
            assert len(starters()) == 1
            toy.ask(run=1)
            probed.wait_for(State.RECORDING)
            assert not starters()


def test_the_starter_is_what_its_listing_says(tmp_path):
    lines = [] if architectures.is_aarch64() else [".intel_syntax noprefix"]
    lines += [line.split(maxsplit=1)[1] for line in starter.LISTING.splitlines()]
    addresses = {name: number for number, name in enumerate(starter.FUNCTIONS, 1)}
    lines += [f".org {starter.FUNCTIONS_AT}", *(f"{n}: .quad {a}" for n, a in addresses.items())]
    lines += [f".org {starter.TEXT_AT}", 'text: .asciz "pass"', ""]
    subprocess.run(["as", "-o", tmp_path / "o"], input="\n".join(lines), text=True, check=True)
    with (tmp_path / "o").open("rb") as file:
        assembled = ELFFile(file).get_section_by_name(".text").data()
    assert assembled.rstrip(b"\0") + b"\0" == starter.starter_for("pass", addresses)
    assert str(STARTER_BYTES) in starter.LISTING
    assert len(ascii(module_source("bootstrap"))) < STARTER_BYTES / 2


def test_an_idle_server_is_armed_and_its_first_step_is_counted():
    with toy_server("queue") as toy:
        with Probed(toy.pid) as probed:
            time.sleep(0.3)
            assert probed.poll() is State.ARMED
            toy.ask(run=8)
            probed.wait_for(State.RECORDING)
        assert probed.table("steps")["accepted"].tolist() == [1, 2, 3, 0] * 2
        assert len(probed.table("step_times")) == 8


def test_a_probe_that_starts_after_specprof_has_gone_does_nothing(tmp_path):
    marker = tmp_path / "adapter-ran"
    with toy_server("queue") as toy:
        before = toy.footprint()
        os.close(inject(toy.pid, Adapter(f"open({str(marker)!r}, 'w').close()\n{ADAPTER}")))
        assert toy.footprint() != before
        assert not toy.ask(run=3)["hooked"]
        wait_until(lambda: toy.footprint() == before)
        assert not marker.exists()


@pytest.mark.parametrize(
    ("wait", "version"),
    [
        *((wait, None) for wait in ("join", "sleep", "epoll", "uvloop")),
        *(("asyncio", version) for version in PYTHON_VERSIONS),
    ],
)
def test_wake_reaches_a_main_thread_that_never_runs_python(wait, version):
    if wait == "uvloop" and "SPECPROF_TEST_GUEST" in os.environ:
        pytest.skip("the guest has no uvloop")
    with toy_server(wait, python=find_python(version) if version else sys.executable) as toy:
        toy.wait_until_idle()
        with Probed(toy.pid) as probed:
            toy.ask(run=3)
            assert probed.poll() is State.ARMED
        before, mask = toy.footprint(), signal_mask(toy.pid)
        if wait == "join":  # which makes the earlier attach's pending call too
            before |= {"fds": before["fds"] - 1, "shared": 0}
        for _ in range(2):
            toy.wait_until_idle()
            with Probed(toy.pid, wake=True) as probed:
                probed.wait_for(State.RECORDING)
                toy.ask(run=3)
            assert len(probed.table("steps")) == 3
        wait_until(lambda: toy.footprint() == before)
        assert signal_mask(toy.pid) == mask


def test_a_full_pending_call_queue_is_reported_and_leaks_nothing():
    with toy_server("queue") as toy:
        fds = toy.ask()["fds"]
        queued = 0

        def fill():
            nonlocal queued
            for _ in range(40):
                os.close(inject(toy.pid, Adapter(ADAPTER)))
                queued += 1

        with pytest.raises(SpecprofError, match="full queue"):
            fill()
        assert toy.ask()["fds"] == fds + queued
        toy.ask(run=1)
        wait_until(lambda: toy.ask()["fds"] == fds)


def test_a_stopped_process_is_refused_and_stays_stopped():
    with toy_server("busy") as toy:
        process = psutil.Process(toy.pid)
        process.suspend()
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        with pytest.raises(SpecprofError, match="kill -CONT"):
            inject(toy.pid, Adapter(ADAPTER))
        wait_until(lambda: process.status() == psutil.STATUS_STOPPED)
        process.resume()
        assert not toy.ask()["hooked"]


def test_signals_during_injection_do_no_harm():
    with toy_server("busy") as toy:
        send = f"os.kill({toy.pid}, {signal.SIGWINCH:d})"
        storm = f"import os, time\nwhile True: {send}; time.sleep(0.0002)"
        with subprocess.Popen([sys.executable, "-c", storm]) as sender:
            try:
                for _ in range(3):
                    with Probed(toy.pid) as probed:
                        probed.wait_for_steps(2)
            finally:
                sender.kill()
        assert toy.ask()["wrong"] == 0


def test_a_thread_under_a_fast_timer_still_gets_to_a_safe_point():
    with subprocess.Popen([sys.executable, "-c", TICKING], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            for _ in range(3):
                with Probed(server.pid):
                    assert server.poll() is None
        finally:
            server.kill()


@pytest.mark.parametrize("version", EVERY_PYTHON)
@pytest.mark.parametrize("mode", ["busy", "queue"])
def test_a_sigterm_while_the_probe_loads_still_reaches_the_server(version, mode):
    kill = "import signal, threading; signal.pthread_kill(threading.main_thread().ident, 15)"
    adapter = f"import time; time.sleep(0.1); {kill}; time.sleep(0.3)\n{ADAPTER}"
    with toy_server(mode, python=find_python(version), exit_code=3) as toy:
        if mode == "queue":
            toy.ask(run=1)
        with Probed(toy.pid, adapter, wake=True):
            toy.process.wait(30)


@pytest.mark.parametrize("version", EVERY_PYTHON)
def test_a_handlers_exception_reaches_the_server_and_the_probe_still_starts(version):
    kill = "import signal, threading; signal.pthread_kill(threading.main_thread().ident, 14)"
    with toy_server("busy", python=find_python(version)) as toy:
        before = toy.footprint()
        with Probed(toy.pid, f"{kill}\n{ADAPTER}") as probed:
            probed.wait_for_steps(3)
        assert toy.ask()["alarms"] == 1
        wait_until(lambda: toy.footprint() == before)


def test_no_python_of_ours_runs_on_the_main_thread_before_the_hooks():
    with toy_server("busy", "--audited") as toy, Probed(toy.pid) as probed:
        probed.wait_for_steps(3)


def test_wake_never_makes_the_main_thread_wait_for_the_gil():
    def waits_of(pid):
        sightings = (sight(thread.id) for thread in psutil.Process(pid).threads())
        return [each and each.words[0] for each in sightings]

    with subprocess.Popen([sys.executable, "-c", GIL_WAITS_FOR_MAIN], **PIPES) as server:
        try:
            server.stdout.readline()
            wait_until(lambda: waits_of(server.pid) == [NUMBERS["read"], NUMBERS["futex"]])
            with Probed(server.pid, wake=True):
                assert server.communicate(b".", timeout=60)[0] == b"went on\n"
        finally:
            server.kill()


def test_a_helper_that_dies_is_an_error_and_the_next_attach_works(monkeypatch):
    def kill_it_first(self, request):
        self._process.kill()
        return ask(self, request)

    ask = Helper.ask
    with toy_server("busy") as toy:
        with monkeypatch.context() as patch:
            patch.setattr(Helper, "ask", kill_it_first)
            with pytest.raises(SpecprofError, match="goes on by itself"):
                inject(toy.pid, Adapter(ADAPTER))
        with Probed(toy.pid) as probed:
            probed.wait_for_steps(1)


def test_a_server_with_green_threads_is_refused_and_left_as_it_was():
    with toy_server("busy", "--green") as toy:
        wait_until(lambda: toy.ask()["steps"])
        before, mask = toy.footprint(), signal_mask(toy.pid)
        with Probed(toy.pid) as probed:
            probed.wait_for(State.FAILED)
        assert "gevent" in probed.attachment.cause
        wait_until(lambda: toy.footprint() == before)
        assert signal_mask(toy.pid) == mask


def test_a_process_that_is_not_python_is_refused():
    with subprocess.Popen(["sleep", "60"]) as sleeper:
        try:
            with pytest.raises(SpecprofError, match="not a CPython"):
                inject(sleeper.pid, Adapter(ADAPTER))
            assert sleeper.poll() is None
        finally:
            sleeper.kill()


@needs_root
def test_without_the_capability_the_error_names_the_fix_and_the_server_is_untouched():
    attempt = f"import sys, {inject.__module__} as m; m.inject(int(sys.argv[1]), m.Adapter(''))"
    with toy_server("busy") as toy:
        before = toy.footprint()
        command = ["setpriv", "--bounding-set=-sys_ptrace", sys.executable, "-c", attempt]
        result = subprocess.run([*command, str(toy.pid)], capture_output=True, text=True)
        assert (
            f"ptrace process {toy.pid} was denied: specprof lacks CAP_SYS_PTRACE" in result.stderr
        )
        assert toy.footprint() == before


@needs_root
def test_a_server_in_other_namespaces():
    unshare = ("unshare", "--pid", "--mount", "--net", "--mount-proc", "--kill-child")
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("cannot make namespaces here")
    with toy_server("busy", prefix=unshare) as toy:
        (inner,) = psutil.Process(toy.pid).children()
        with Probed(inner.pid) as probed:
            probed.wait_for_steps(3)
        assert not toy.ask()["hooked"]
