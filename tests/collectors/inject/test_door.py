"""The way in that `specprof run` leaves, and what it costs a process that is never entered."""

import os
import socket
import subprocess
import sys

import psutil
import pytest

from specprof.collectors.inject.door.doorbell import DOOR_ADDRESS, RING
from specprof.collectors.inject.door.entering import Visit
from specprof.collectors.inject.door.environment import environment_with_door
from specprof.collectors.inject.payload import Adapter
from specprof.errors import SpecprofError
from specprof.model.state import State
from tests.support.cli import wait_until
from tests.support.machine import EVERY_PYTHON, find_python, needs_root
from tests.support.toy import ADAPTER, Probed, toy_server

pytestmark = pytest.mark.process
NOBODY = 65534
LOOK_AROUND = """
import os, sys, warnings
warnings.simplefilter("error")
if not os.fork():
    os._exit(0)
print(os.listdir("/proc/self/fd"), len(os.listdir("/proc/self/task")))
print(sys.path, sorted(sys.modules))
print(getattr(sys, "customised", None), sys.gettrace(), len(sys.meta_path))
"""


@pytest.fixture(autouse=True)
def without_ptrace(monkeypatch):
    monkeypatch.delattr("specprof.collectors.inject.injector.inject")


@pytest.mark.parametrize("version", EVERY_PYTHON)
def test_visits_leave_nothing_behind(version):
    with toy_server("busy", python=find_python(version), has_door=True) as toy:
        before = toy.footprint()
        for method in ("older", "newer"):
            with Probed(toy.pid, ADAPTER.replace('"toy"', repr(method))) as probed:
                probed.wait_for_steps(3)
            assert probed.attachment.facts.method == method
        wait_until(lambda: toy.footprint() == before)
        assert toy.ask()["wrong"] == 0


@pytest.mark.parametrize("version", ["3.10", "3.13"])
@pytest.mark.parametrize("own_sitecustomize", ["", "import sys; sys.customised = True"])
@pytest.mark.slow
def test_a_process_that_is_not_entered_sees_no_difference(
    version, own_sitecustomize, tmp_path, monkeypatch
):
    if own_sitecustomize:
        (tmp_path / "sitecustomize.py").write_text(own_sitecustomize)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    plain, with_door = (
        subprocess.run([find_python(version), "-c", LOOK_AROUND], env=env, capture_output=True)
        for env in (None, environment_with_door(None))
    )
    assert (with_door.stdout, with_door.stderr) == (plain.stdout, b"")
    assert (b"True" in plain.stdout) == bool(own_sitecustomize)


def test_an_idle_server_counts_its_first_step_and_a_second_specprof_is_refused():
    with toy_server("queue", has_door=True) as toy:
        with Probed(toy.pid) as probed:
            with pytest.raises(SpecprofError, match="another specprof"):
                Visit(psutil.Process(toy.pid), Adapter(ADAPTER))
            toy.ask(run=8)
            assert not toy.ask(fork="unseen")["child"][0]["hooked"]
        assert probed.table("steps")["accepted"].tolist() == [1, 2, 3, 0] * 2


def test_a_ring_that_is_answered_too_late_does_nothing_and_wake_ends_the_wait():
    with toy_server("join", has_door=True) as toy:
        before = toy.footprint()
        with Probed(toy.pid, "raise SystemExit"):
            pass
        with Probed(toy.pid, wake=True) as probed:
            probed.wait_for(State.RECORDING)
        wait_until(lambda: toy.footprint() == before)


def test_the_memory_is_sealed_and_the_probe_leaves_when_its_owner_dies():
    with toy_server("busy", has_door=True) as toy:
        visit = Visit(psutil.Process(toy.pid), Adapter(ADAPTER))
        wait_until(lambda: toy.ask()["hooked"])
        with pytest.raises(PermissionError):
            os.ftruncate(visit.fd, 0)
        visit.close()
        os.close(visit.fd)
        wait_until(lambda: not toy.ask()["hooked"], timeout_s=5)  # before the heartbeat would tell


def test_the_probe_is_handed_only_to_the_process_that_is_meant():
    with toy_server("queue", has_door=True) as toy:
        process = psutil.Process(toy.pid)
        process.suspend()
        with Probed(toy.pid) as probed, socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as us:
            us.connect(DOOR_ADDRESS.format(pid=toy.pid))
            assert socket.recv_fds(us, 100, 1)[:2] == (b"", [])
            process.resume()
            toy.ask(run=1)
            probed.wait_for(State.RECORDING)


@needs_root
@pytest.mark.parametrize(("uid", "is_let_in"), [(0, True), (1234, False), (NOBODY, False)])
def test_the_server_takes_code_only_from_its_own_user(uid, is_let_in):
    listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
    with toy_server("busy", has_door=True) as toy, listener:
        listener.bind(DOOR_ADDRESS.format(pid=toy.pid))
        os.seteuid(uid)
        try:
            listener.listen()
        finally:
            os.seteuid(0)
        os.kill(toy.pid, RING)
        with listener.accept()[0] as connection:
            connection.settimeout(1)  # a trusting server waits for its code for longer
            try:
                has_hung_up = connection.recv(1) == b""
            except TimeoutError:
                has_hung_up = False
        assert has_hung_up != is_let_in


@needs_root
@pytest.mark.parametrize("user", [(), ("--map-root-user",)], ids=["rootful", "user namespace"])
def test_from_the_host_into_other_namespaces(user):
    unshare = ("unshare", *user, "--pid", "--mount", "--net", "--mount-proc", "--kill-child")
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("cannot make namespaces here")
    with toy_server("busy", prefix=unshare, python=sys.executable, has_door=True) as toy:
        (inner,) = psutil.Process(toy.pid).children()
        with Probed(inner.pid) as probed:
            probed.wait_for_steps(3)
        assert not toy.ask()["hooked"]
