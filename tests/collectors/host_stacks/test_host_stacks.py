"""py-spy's functions in host time, on real processes."""

import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest

import specprof
from specprof.analysis.measure.machine.host_functions import top_host_functions
from specprof.collectors.attach.local import LocalCollector
from specprof.collectors.discovery.servers import Server
from specprof.collectors.host_stacks import py_spy
from specprof.collectors.host_stacks.extension import HostStacks
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.processes import is_alive
from specprof.errors import SpecprofError
from specprof.model.figure import Absent
from specprof.model.reasons import Why
from specprof.samples.traffic import send
from tests.support import cli
from tests.support.host_stacks import HOST_BOUND, SERVER, serving
from tests.support.machine import EVERY_PYTHON, find_python, needs_injector
from tests.support.run import launched

pytestmark = [needs_injector, pytest.mark.process]
WITH_SCHEDULER = """
import sys
from specprof.collectors.probe.declare import Timed, Watch
from specprof.records import Phase

def locate():
    return sys.modules["__main__"]

def describe(main):
    return {"rank": None if main.is_scheduler else 0, "ranks": 1}

def hooks(main, installer):
    steps = installer.tracker
    yield Watch(main.Engine, "step", lambda _: steps.begin())
    yield Timed(main.Engine, "forward", Phase.VERIFY)
    yield Timed(main.Engine, "accept", Phase.SAMPLE)
    yield Watch(main, "detokenize", lambda: steps.count(0, 0, 1, 1, 1, (1, 1, 1, 0, 0, 0, 1)))
"""


def py_spy_of(attach):
    for child in psutil.Process(attach.process.pid).children():
        with suppress(psutil.Error):
            if child.name() == "py-spy":
                return child
    return None


@pytest.mark.alone
def test_a_short_recording_names_host_work_and_nothing_else(any_server_adapter, path, monkeypatch):
    monkeypatch.setenv("PATH", "/usr/bin:/bin")  # as under sudo
    with serving(*HOST_BOUND) as pid, cli.attached(pid, path, *any_server_adapter) as attach:
        spy = cli.wait_until(lambda: py_spy_of(attach))
        time.sleep(2.4)
        attach.stop()
        assert not is_alive(spy)
    recording = specprof.load(path)
    first = top_host_functions(recording).top[0]
    assert (first.name, first.file) == ("detokenize", SERVER.name)
    assert first.caller.endswith("step")
    assert first.share.value > 0.45
    stored = str(recording.facts.host_functions)
    assert not re.search("attention|look_up_draft|wait_for_request|write_metrics|/", stored)


@pytest.mark.alone
def test_nothing_is_sampled_while_host_time_is_small(any_server_adapter, path):
    def has_enough_steps():
        assert py_spy_of(attach) is None
        return len(specprof.load(path).step_times) > 32

    with serving("verify=40") as pid, cli.attached(pid, path, *any_server_adapter) as attach:
        cli.wait_until(has_enough_steps)
    assert top_host_functions(specprof.load(path)) == Absent(Why.NEVER_SAMPLED())


def test_py_spy_dies_with_specprof(any_server_adapter, path):
    with (
        serving("host=5", "verify=5") as pid,
        cli.attached(pid, path, *any_server_adapter) as attach,
    ):
        spy = cli.wait_until(lambda: py_spy_of(attach))
        attach.process.send_signal(signal.SIGKILL)
        attach.process.wait()
        cli.wait_until(lambda: not is_alive(spy), timeout_s=1)  # its round would last for 3


def test_without_permission_the_recording_goes_on_and_says_why(any_server_adapter, path):
    with launched(
        path, *any_server_adapter, "--", sys.executable, SERVER, "host=5", "verify=5"
    ) as run:
        run.wait_for("recording")
        cli.wait_until(lambda: "problem" in specprof.load(path).facts.host_functions)
        steps = len(specprof.load(path).steps)
        cli.wait_until(lambda: len(specprof.load(path).steps) > steps)
        run.stop()
    assert top_host_functions(specprof.load(path)) == Absent(Why.STATED(py_spy.DENIED))


def test_a_process_that_py_spy_cannot_read_gives_its_reason():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as cat:  # noqa: SIM117
        with py_spy.running_py_spy(cat.pid, 1) as spy:
            with pytest.raises(SpecprofError, match=r"could not read the server \(.*python.*\)"):
                spy.profile(time.monotonic() + 30)


def test_a_missing_py_spy_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(py_spy.sysconfig, "get_path", lambda *_: str(tmp_path))
    with pytest.raises(SpecprofError, match="pip install py-spy"):
        py_spy.find_py_spy()


@pytest.mark.alone
@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
@pytest.mark.parametrize("version", EVERY_PYTHON)
def test_py_spy_reads_each_python_and_never_stops_or_changes_it(version, tmp_path):
    script = """
import sys, time
from specprof.collectors.host_stacks.py_spy import running_py_spy
with running_py_spy(int(sys.argv[1]), 1) as spy:
    print({each.stack[-1].name for each in spy.profile(time.monotonic() + 30).samples})
"""
    watched = "ptrace,kill,tkill,tgkill,pidfd_send_signal,process_vm_writev,process_vm_readv"
    strace = ["strace", "-f", "-o", tmp_path / "calls", "-e", f"trace={watched}"]
    with serving("host=5", "verify=5", python=find_python(version)) as pid:
        result = cli.run(pid, command=[*strace, sys.executable, "-c", script])
    assert "attention" in result.stdout, result.stderr
    calls = re.findall(r"^\d+ +(\w+)\(", (tmp_path / "calls").read_text(), re.M)
    assert set(calls) == {"process_vm_readv"}


@pytest.mark.alone
def test_a_worker_that_waits_for_its_scheduler_names_the_schedulers_function():
    def has_samples():
        attachment.poll()
        return attachment.facts.host_functions.get("samples", 0) >= 200

    with serving("schedule=15", "host=5", "verify=10") as pid:
        worker = psutil.Process(pid)
        server = Server("toy", [worker, *worker.children()])
        attachment = LocalCollector(server, Adapter(WITH_SCHEDULER))
        attachment.extend(HostStacks())
        try:
            cli.wait_until(has_samples)
        finally:
            attachment.detach()
    fact = attachment.facts.host_functions
    print(fact)
    assert [each["name"] for each in fact["functions"]][:2] == ["schedule", "detokenize"]
    assert "acquire_read" not in str(fact)


@pytest.mark.alone
def test_transformers_names_a_slow_stop_check_and_not_the_slower_forward_pass(planted, path):
    delays_ms = {"host": 20, "verify": 30, "draft": 10}
    with cli.attached(planted.pids[0], path):
        while specprof.load(path).facts.host_functions.get("samples", 0) < 100:
            assert len(specprof.load(path).steps) < 1000
            send(planted.port, tokens=60, delays_ms=delays_ms)
    recording = specprof.load(path)
    print(recording.facts.host_functions)
    first, *others = top_host_functions(recording).top
    assert (first.name, first.file, first.caller) == ("pause", "planted.py", "slow_stop_check")
    assert first.share.value > 0.6
    assert not [other for other in others if other.name == "pause" or "llama" in other.file]
