"""`specprof doctor`."""

import json
import os
import platform
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from specprof.collectors.doctor import machine as doctor
from specprof.collectors.doctor import server as doctor_server
from specprof.collectors.inject import permissions
from specprof.model.doctor import Status
from specprof.reports.doctor import as_text
from tests.support import cli
from tests.support.machine import needs_injector
from tests.support.nvml import build_stub, stub_environment
from tests.support.toy import SERVERS, Probed, toy_server

pytestmark = needs_injector


def by_name(checks):
    return {check.name: check for check in checks}


@contextmanager
def titled(title, **environment):
    """A Python that does nothing, under a process title."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(
        [title], executable=sys.executable, env=os.environ | environment, **pipes
    ) as process:
        try:
            yield process
        finally:
            process.kill()


@pytest.mark.process
def test_it_describes_the_machine_and_its_links(tmp_path):
    (tmp_path / "docker").write_text(f"#!/bin/sh\n: > {tmp_path}/contacted\n")
    (tmp_path / "docker").chmod(0o755)
    environment = stub_environment(build_stub(tmp_path), "narrow no_p2p dead", PATH=str(tmp_path))
    with toy_server("queue") as toy:
        result = cli.run("doctor", "--pid", toy.pid, "--json", env=environment)
    assert result.returncode == 0, result.stderr
    lines = [
        f"{c['status']} {c['name']} {c['detail']}" for c in json.loads(result.stdout)["machine"]
    ]
    for start in (
        f"ok architecture Linux on {platform.machine()}",
        "ok containers --container can use docker",
        "ok nvml driver 999.1, 3 GPUs",
        "no gpu GPU 0 cannot be opened",
        "limited gpu GPU 1, Stub GPU: link Gen4 x4 now, the card's best Gen4 x16",
        "ok gpu GPU 2",
        "limited links P2P is off between all the GPUs",
    ):
        assert any(line.startswith(start) for line in lines), start
    assert not (tmp_path / "contacted").exists()


@pytest.mark.process
def test_no_driver_and_a_seccomp_filter_are_answers_and_not_errors(tmp_path):
    filtered = (sys.executable, str(SERVERS / "no_ptrace.py"), *cli.SPECPROF)
    environment = stub_environment(build_stub(tmp_path), "unloaded")
    with toy_server("queue") as toy:
        result = cli.run("doctor", "--pid", toy.pid, command=filtered, env=environment)
    assert result.returncode == 0, result.stderr
    assert "  no       ptrace        a seccomp filter forbids the call\n" in result.stdout
    assert "-> Start the server with `specprof run -- COMMAND`" in result.stdout
    assert "Driver Not Loaded" in result.stdout


@pytest.mark.process
def test_a_pid_that_is_no_server_is_a_users_error():
    cli.assert_user_error(cli.run("doctor", "--pid", 2**22 + 1), "there is no process")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        cli.assert_user_error(cli.run("doctor", "--pid", other.pid), "is not a server")


@pytest.mark.parametrize(
    ("scope", "is_capable", "status", "fix"),
    [
        ("0", False, Status.LIMITED, "sudo"),
        ("1", False, Status.NO, "sudo"),
        ("2", True, Status.OK, ""),
        ("3", True, Status.NO, "specprof run"),
    ],
)
def test_yama_and_capabilities_decide_on_ptrace(
    tmp_path, monkeypatch, scope, is_capable, status, fix
):
    (tmp_path / "scope").write_text(f"{scope}\n")
    monkeypatch.setattr(permissions, "YAMA", tmp_path / "scope")
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    capabilities = "80000" if is_capable else "0"
    monkeypatch.setattr(permissions, "process_status", lambda pid: {"CapEff": capabilities})
    check = doctor.check_ptrace()
    assert check.status is status
    assert fix in (check.fix or "")
    assert doctor.check_uprobes().status is Status.NO


@pytest.mark.process
def test_it_never_wakes_the_server_that_it_describes():
    def switches(pid):
        status = permissions.process_status(pid)
        return status["voluntary_ctxt_switches"], status["nonvoluntary_ctxt_switches"]

    with titled("sglang::scheduler") as server:
        cli.wait_until(lambda: Path(f"/proc/{server.pid}/syscall").read_text().startswith("0 0x0 "))
        before = switches(server.pid)
        checks = by_name(doctor_server.check_server(server.pid))
        listed = [check.fix for check in doctor_server.list_servers()]
        assert switches(server.pid) == before
    assert checks["server"].detail.startswith("SGLang")
    assert checks["python"].detail == "{}.{}".format(*sys.version_info)
    assert checks["device"].detail.startswith("cpu")
    assert [checks[name].status for name in ("attach", "profilers", "phases")] == [Status.OK] * 3
    assert f"specprof doctor --pid {server.pid}" in listed


@pytest.mark.process
def test_it_sees_a_door_and_another_specprof():
    with toy_server("busy", has_door=True) as toy:
        checks = by_name(doctor_server.check_server(toy.pid))
        assert "door" in checks["attach"].detail
        assert "--adapter" in checks["server"].fix
        assert checks["profilers"].status is Status.OK
        with Probed(toy.pid) as probed:
            probed.wait_for_steps(1)
            text = as_text({"server": doctor_server.check_server(toy.pid)})
    assert f"no       profilers     another specprof is attached to process {toy.pid}" in text


@pytest.mark.process
def test_it_sees_a_cuda_profiler():
    with titled("sglang::scheduler", CUDA_INJECTION64_PATH="made-up.so") as server:
        assert "Nsight is in" in by_name(doctor_server.check_server(server.pid))["profilers"].detail


def test_on_gpus_all_reduce_takes_a_burst():
    checks = by_name(doctor_server.python_figures("cuda", 4, 123))
    assert "CUDA events" in checks["phases"].detail
    assert checks["all-reduce"].status is Status.LIMITED
    assert checks["all-reduce"].fix.startswith("specprof attach --pid 123 --kernels")
