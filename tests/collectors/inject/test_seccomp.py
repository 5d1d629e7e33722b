"""Servers under real seccomp filters are recorded or refused, and never harmed."""

import json
import os
import signal
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path

import psutil
import pytest

from specprof.collectors.doctor import server as doctor_server
from specprof.collectors.inject import clearance, injector
from specprof.collectors.inject.door.environment import Gate, environment_with_door
from specprof.collectors.inject.seccomp.needed_calls import MEMFD, Way, calls_of
from specprof.errors import SpecprofError
from specprof.model.doctor import Status
from specprof.model.state import State
from tests.support import cli
from tests.support.machine import (
    EVERY_PYTHON,
    find_python,
    needs_injector,
    needs_root,
)
from tests.support.paths import ROOT
from tests.support.run import launched
from tests.support.seccomp import (
    ADAPTER,
    DOCKER,
    KILLS_MEMFD,
    LOW_HALF,
    PODMAN,
    SERVER_FILE,
    SYSTEMD,
    allowing,
    one_rule,
    record,
    sandboxed,
    server_command,
    under,
)
from tests.support.toy import Probed

pytestmark = [needs_injector, needs_root, pytest.mark.slow]

FAMILY = [sys.executable, "-m", "tests.support.seccomp_family"]
NO_ADMIN = ["setpriv", "--bounding-set=-sys_admin"]
CONTAINER = ["unshare", "--pid", "--mount-proc", "--fork", "--kill-child"]
UNKNOWN = "has a seccomp filter, which could kill it"


def outcome(prefix, *arguments, **environment):
    result = subprocess.run(
        [*prefix, *FAMILY, *map(str, arguments)],
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=os.environ | environment,
    )
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.strip()


def wait_for_probe_to_end(server):
    cli.wait_until(lambda: server.ask() and psutil.Process(server.pid).num_threads() == 1)


@pytest.mark.parametrize("way", Way)
@pytest.mark.parametrize("version", EVERY_PYTHON)
def test_the_list_has_every_call_that_a_server_makes_for_specprof(version, way):
    rules = allowing("poll ppoll write")  # the server's own
    for call in {*calls_of(way), MEMFD}:
        known = [[at, LOW_HALF, v] for at, v in enumerate(call.arguments) if v is not None]
        rules.append(["allow", call.name, *known])
    only_those = {"default": "kill", "rules": rules}
    with sandboxed(only_those, python=find_python(version), has_door=way is Way.DOOR) as server:
        assert record(server.pid) == ""
        wait_for_probe_to_end(server)


@pytest.mark.parametrize(
    ("filters", "says"),
    [
        ([KILLS_MEMFD], "kills it for memfd_create"),
        ([one_rule("kill thread", "flock")], "kills a thread for flock"),
        ([one_rule("trap", "madvise")], "raises SIGSYS for madvise"),
        ([one_rule("notify", "pread64")], "lets another process decide on pread64"),
        ([one_rule("trace", "memfd_create")], "denies memfd_create"),
        ([one_rule("feign", "memfd_create")], "denies memfd_create"),
        ([one_rule("EPERM", "clone3")], "denies clone3"),
        ([one_rule("EPERM", "rseq")], "denies rseq"),  # glibc would abort
        ([one_rule("kill", "mmap", [3, 1, 1])], "kills it for mmap"),  # of shared memory
        ([one_rule("kill", "close", [0, LOW_HALF, 4])], "kills it for close"),
        ([DOCKER, one_rule("kill", "clone", [0, 0x10000, 0x10000])], "kills it for clone,"),
        ([DOCKER, KILLS_MEMFD, DOCKER], "kills it for memfd_create"),
        ([DOCKER, one_rule("EPERM", "clone3")], "denies clone3"),  # the newest one's error counts
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_root_reads_the_filters_and_refuses(filters, says):
    with sandboxed(*filters) as server, pytest.raises(SpecprofError, match=f"filter that {says}"):
        record(server.pid)


def test_reading_does_not_make_a_timed_wait_call_restart_syscall():
    script = "import threading; print(flush=True); threading.Event().wait(600)"
    command = [*under(one_rule("kill", "restart_syscall")), sys.executable, "-c", script]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            for _ in range(2):
                cli.wait_until(lambda: psutil.Process(server.pid).status() != "running")
                with pytest.raises(SpecprofError, match="kills it for restart_syscall"):
                    record(server.pid)
        finally:
            server.terminate()
    assert server.returncode == -signal.SIGTERM


@pytest.mark.parametrize(
    "filters",
    [
        [DOCKER],
        [PODMAN],
        SYSTEMD,
        [one_rule("log", "memfd_create"), one_rule("kill", "clone", [0, 0x10000, 0])],
        [one_rule("EPERM", call) for call in ("rseq", "madvise", "set_robust_list")],
    ],
    ids=["docker", "podman", "systemd", "no fork", "errors that libc survives"],
)
def test_root_records_under_filters_that_allow_it(filters):
    with sandboxed(prefix=under(*filters)) as server:
        assert record(server.pid) == ""
        wait_for_probe_to_end(server)


def test_the_command_names_ways_that_work(tmp_path):
    options = ("--adapter", SERVER_FILE, "--duration", 0.3)
    with sandboxed(KILLS_MEMFD) as server:
        result = cli.run("attach", "--pid", server.pid, "-o", tmp_path / "a.specprof", *options)
    cli.assert_user_error(result, "allow memfd_create in the filter", "--url", "run -- COMMAND")
    command = [*under(KILLS_MEMFD), "sh", "-c", 'sleep 60 | "$@"', "-", *server_command()]
    path = tmp_path / "b.specprof"
    with launched(path, *options, "--", *command, command=cli.SPECPROF) as run:
        assert run.process.wait(60) == 0, run.stderr
    assert cli.report(path)["steps"]


def test_the_door_is_named_only_if_the_filter_leaves_it_open():
    with sandboxed(one_rule("kill", "flock")) as server, pytest.raises(SpecprofError) as refusal:
        record(server.pid)
    assert "COMMAND" not in str(refusal.value)


def test_a_door_is_refused_too_or_passed_by():
    with sandboxed(one_rule("kill", "socket"), has_door=True) as server:
        record(server.pid)  # by ptrace
        server.ask(**one_rule("kill", "uname"))
        with pytest.raises(SpecprofError, match="kills it for socket"):
            record(server.pid)


def test_a_filter_that_comes_after_the_check_is_noticed(monkeypatch):
    def clear_and_then_filter(*arguments):
        cleared = clearance.clear(*arguments)
        server.ask(**KILLS_MEMFD)
        return cleared

    monkeypatch.setattr(injector, "clear", clear_and_then_filter)
    with sandboxed() as server, pytest.raises(SpecprofError, match="took on a seccomp filter"):
        record(server.pid)


def test_a_filter_that_comes_after_the_ring_at_the_door_is_noticed(monkeypatch):
    def filter_and_then_ring(process, number):
        server.ask(**one_rule("kill", "clone3"))
        os.kill(process.pid, number)

    monkeypatch.setattr(psutil.Process, "send_signal", filter_and_then_ring)
    with sandboxed(has_door=True) as server, Probed(server.pid, ADAPTER) as probed:
        probed.wait_for(State.FAILED)
    assert "kills it for clone3" in probed.attachment.cause


def test_strict_mode_is_refused():
    script = "import ctypes, os; ctypes.CDLL(None).prctl(22, 1); os.write(1, b'.'); os.read(0, 1)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as server:
        server.stdout.read(1)
        with pytest.raises(SpecprofError, match="strict mode"):
            record(server.pid)
        assert server.poll() is None


def test_without_the_right_to_read_a_filter_the_server_is_refused():
    with sandboxed(KILLS_MEMFD) as server:
        said = outcome(NO_ADMIN, server.pid)
    assert UNKNOWN in said
    assert f"sudo {sys.executable} -m specprof attach --pid {server.pid}" in said


def test_as_many_filters_are_not_the_same_filters():
    with sandboxed(prefix=under(KILLS_MEMFD)) as server:
        assert UNKNOWN in outcome(under(DOCKER), server.pid)


@pytest.mark.parametrize("way", ["ptrace", "door"])
def test_inherited_filters_are_tried_in_a_child(way):
    assert outcome(under(DOCKER), way) == "recorded"
    assert "that kills it for memfd_create" in outcome(under(DOCKER, KILLS_MEMFD), way)


def test_a_filter_that_the_shared_ancestor_added_after_starting_specprof_is_not_ours():
    supervisor = f"""if True:
        import subprocess
        from tests.servers.filtered import install
        from tests.support.seccomp import sandboxed
        shell = ["sh", "-c", 'read pid; exec "$@" $pid', "sh", *{FAMILY!r}]
        with subprocess.Popen(shell, stdin=subprocess.PIPE, text=True) as attach:
            install(**{KILLS_MEMFD!r})
            with sandboxed() as server:
                attach.communicate(f"{{server.pid}}\\n")
    """
    command = [*under(DOCKER), sys.executable, "-c", supervisor]
    assert UNKNOWN in subprocess.check_output(command, text=True, cwd=ROOT)


def test_run_vouches_only_for_filters_that_let_the_probe_in():
    def is_vouched_for(inherited, added=()):
        script = f"""if True:
            from specprof.collectors.inject.seccomp.trial import has_voucher
            from tests.support.seccomp import sandboxed
            with sandboxed(*{added!r}, has_door=True) as server:
                print(has_voucher(server.pid))
        """
        command = [*under(inherited), sys.executable, "-c", script]
        return subprocess.check_output(command, text=True, cwd=ROOT) == "True\n"

    assert is_vouched_for(DOCKER)
    assert not is_vouched_for(DOCKER, added=[KILLS_MEMFD])
    assert not is_vouched_for(one_rule("kill", "flock"))


def test_a_filter_on_top_of_the_inherited_ones_is_refused():
    late = json.dumps(KILLS_MEMFD)
    assert UNKNOWN in outcome(under(DOCKER), "ptrace", late)
    assert UNKNOWN in outcome([*under(DOCKER), *NO_ADMIN], "ptrace", late, OLD_KERNEL="1")


@contextmanager
def container(*late_filters):
    """Gives the start of a command that enters it, as a runtime's `exec` does."""
    with sandboxed(*late_filters, prefix=[*CONTAINER, *under(DOCKER), *NO_ADMIN]) as server:
        (first,) = psutil.Process(server.pid).children()
        yield ["nsenter", f"--target={first.pid}", "--pid", "--mount", f"--wd={Path.cwd()}"]


@pytest.mark.parametrize("kernel", [{}, {"OLD_KERNEL": "1"}], ids=["counted", "uncounted"])
def test_docker_exec_has_a_copy_of_the_servers_profile(kernel):
    with container() as enter:
        assert outcome([*enter, *under(DOCKER)], 1, **kernel) == "recorded"


def test_a_debug_container_shares_the_pids_but_not_the_profile():
    with container() as enter:
        debug = [*enter, "unshare", "--mount"]
        assert UNKNOWN in outcome([*debug, *under(DOCKER)], 1)
        assert outcome(debug, 1) == "recorded"  # a privileged one has no filter


def test_doctor_says_what_attach_will_do():
    with sandboxed(KILLS_MEMFD) as server:
        checks = {check.name: check for check in doctor_server.check_server(server.pid)}
        result = cli.run("doctor", "--pid", server.pid, command=[*NO_ADMIN, *cli.SPECPROF])
    assert checks["attach"].status is Status.LIMITED
    assert "seccomp filter" in checks["attach"].detail
    assert f"no       attach        process {server.pid} has a seccomp filter" in result.stdout


def test_a_filter_may_come_to_the_probes_thread_during_a_recording():
    rules = [["kill", call] for call in ("flock", "memfd_create", "socket", "clone", "clone3")]
    with sandboxed() as server:
        with Probed(server.pid, ADAPTER) as probed:
            probed.wait_for_steps(3)
            server.ask(**one_rule("log", "flock"))  # so that a slow machine cannot lose the race
            probed.poll()
            server.ask(rules=rules, all_threads=True)
            time.sleep(1)  # the probe begins to doubt that specprof lives
            assert probed.poll() is State.RECORDING
        wait_for_probe_to_end(server)


def test_a_command_with_a_filter_of_its_own_does_not_call_at_the_gate():
    with closing(Gate()) as gate:
        command = [*under(one_rule("kill", "socket")), sys.executable, "-c", "pass"]
        assert subprocess.run(command, env=environment_with_door(gate)).returncode == 0


def test_the_probes_imports_write_no_bytecode(tmp_path):
    no_cache = ["env", "-u", "PYTHONDONTWRITEBYTECODE", f"PYTHONPYCACHEPREFIX={tmp_path}"]
    with sandboxed({"rules": []}, prefix=no_cache) as server:
        before = set(tmp_path.rglob("*.pyc"))
        record(server.pid)
    written = {file.name.partition(".")[0] for file in set(tmp_path.rglob("*.pyc")) - before}
    assert before
    assert written <= {"__future__"}  # imported by the first line of the bootstrap
