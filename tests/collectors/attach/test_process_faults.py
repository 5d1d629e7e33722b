"""Servers that die, fork, exec or sit in a locked-down container, and specprofs that collide."""

import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import specprof
from specprof.collectors.channel.memory import put_probe_in
from specprof.collectors.inject import injector
from specprof.collectors.inject.payload import Adapter
from specprof.collectors.probe.lifetime import LONGEST_SILENCE_S
from specprof.collectors.procfs import process_status
from specprof.errors import SpecprofError
from specprof.model.state import State
from tests.soak.cycles import assert_every_step, assert_unharmed
from tests.support import cli
from tests.support.machine import needs_injector, needs_root
from tests.support.paths import ROOT
from tests.support.toy import ADAPTER, ADAPTER_FILE, Probed, toy_server

pytestmark = [needs_injector, pytest.mark.process]


def require_namespaces():
    if subprocess.run(["unshare", "--pid", "--mount", "--net", "--fork", "true"]).returncode:
        pytest.skip("cannot make namespaces here")


@pytest.mark.parametrize("dying", [0, 1])
def test_when_a_rank_dies_its_steps_are_kept_and_the_other_is_unhooked(dying):
    with (
        toy_server("queue", f"--rank={dying}/2", exit_code=-signal.SIGKILL) as victim,
        toy_server("queue", f"--rank={1 - dying}/2") as other,
    ):
        before, ranks = other.footprint(), [other, victim] if dying else [victim, other]
        with Probed([rank.pid for rank in ranks]) as probed:
            for rank in ranks:
                rank.ask(run=0)
            probed.wait_for(State.RECORDING)
            for rank in ranks:
                rank.ask(run=6)
            victim.process.kill()
            victim.process.wait()
            assert probed.poll() is State.SERVER_GONE
        assert probed.attachment.cause == f"the server's process {victim.pid} exited"
        assert len(probed.table("steps")) == 6
        assert len(probed.table("rank_steps")) >= 6
        cli.wait_until(lambda: other.footprint() == before)


def test_a_server_that_shuts_down_while_hooked_exits_as_it_would_have(path):
    with toy_server("busy", exit_code=3) as toy:
        with cli.attached(toy.pid, path, "--adapter", ADAPTER_FILE) as attach:
            cli.outlast_first_moments(path)
            toy.process.terminate()
            toy.process.wait(60)
            assert attach.process.wait(60) == 0
        assert "Everything recorded until then is kept" in attach.stderr
    assert_every_step(specprof.load(path).steps)


@pytest.mark.parametrize("has_door", [False, True])
def test_a_server_that_can_start_no_thread_says_so_and_keeps_nothing(has_door):
    with toy_server("busy", "--no-threads", has_door=has_door) as toy:
        cli.wait_until(lambda: toy.ask()["steps"])
        before = toy.footprint()
        with Probed(toy.pid) as probed:
            probed.wait_for(State.FAILED)
        assert "cannot start a thread" in probed.attachment.cause
        assert_unharmed(toy, before)


def test_a_server_with_no_descriptor_to_spare_is_refused_and_goes_on():
    with toy_server("busy") as toy:
        before, process = toy.footprint(), psutil.Process(toy.pid)
        limits = process.rlimit(psutil.RLIMIT_NOFILE)
        process.rlimit(psutil.RLIMIT_NOFILE, (process.num_fds(), limits[1]))
        with pytest.raises(SpecprofError, match="limit on open files"):
            Probed(toy.pid)
        process.rlimit(psutil.RLIMIT_NOFILE, limits)
        assert_unharmed(toy, before)


def test_a_forked_child_is_born_without_the_probe(core):
    with toy_server("queue") as toy:
        plain, _ = toy.ask(fork="os.fork")["child"]
        with Probed(toy.pid) as probed:
            toy.ask(run=2)
            at_birth, after_steps = toy.ask(fork="os.fork")["child"]
            assert toy.ask(run=2)["hooked"]
        assert {**at_birth, "steps": 0} == plain
        assert after_steps["wrong"] == 0
        assert len(probed.table("steps")) == 4


def test_of_two_specprofs_that_come_at_once_exactly_one_gets_every_rank():
    with toy_server("busy", "--rank=0/2") as first, toy_server("busy", "--rank=1/2") as second:
        before, start = first.footprint(), threading.Barrier(2)

        def attach(pids):
            start.wait()
            return Probed(pids)

        with ThreadPoolExecutor() as pool:
            orders = ([first.pid, second.pid], [second.pid, first.pid])
            jobs = [pool.submit(attach, pids) for pids in orders]
        winner, loser = sorted(jobs, key=lambda job: job.exception() is not None)
        with winner.result() as probed:
            assert "another specprof is attached" in str(loser.exception())
            probed.wait_for(State.RECORDING)
            assert probed.attachment.rank_count == 2
        for toy in (first, second):
            assert_unharmed(toy, before)


def test_of_two_probes_that_both_got_in_the_second_leaves(core, monkeypatch):
    """As where the specprofs are in different network namespaces, and cannot take turns."""
    monkeypatch.setattr(injector, "refuse_if_attached", lambda pid: None)
    with toy_server("queue") as toy, Probed(toy.pid) as first, Probed(toy.pid) as second:
        toy.ask(run=4)
        second.wait_for(State.FAILED)
        assert "another specprof is attached" in second.attachment.cause
        first.wait_for_steps(4)


def test_a_server_that_execs_while_specprof_attaches_is_not_entered(monkeypatch):
    script = "import os; input(); os.execvp('cat', ['cat'])"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-uc", f"print(); {script}"], **pipes) as server:

        def let_it_exec(pid):
            server.stdin.write(b"\n")
            cli.wait_until(lambda: psutil.Process(pid).name() == "cat")

        server.stdout.readline()
        monkeypatch.setattr(injector, "refuse_if_attached", let_it_exec)
        with pytest.raises(SpecprofError, match="started another program"):
            injector.inject(server.pid, Adapter(ADAPTER))
        assert server.communicate(b"alive")[0] == b"alive"


@needs_root
@pytest.mark.parametrize("moment", ["found", "read", "recording"])
def test_a_process_that_takes_the_servers_pid_is_left_alone(moment):
    require_namespaces()
    unshare = ("unshare", "--pid", "--mount-proc", "--kill-child")
    command = [*unshare, sys.executable, "-m", "tests.support.pid_reuse", moment]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    assert ("exited" if moment == "recording" else "ended while specprof") in result.stdout


@needs_root
def test_a_server_in_other_namespaces_of_another_user_with_no_writable_file_system(path):
    require_namespaces()
    # Only this namespace's own view of each mount changes. The capability lets the user read a
    # Python that is installed in root's home, and no more.
    script = (
        "findmnt -rno TARGET | while read -r at; do mount -o remount,bind,ro $at 2>/dev/null; done;"
        "exec setpriv --reuid=4321 --regid=4321 --clear-groups --no-new-privs --pdeathsig=KILL"
        ' --inh-caps=+dac_read_search --ambient-caps=+dac_read_search "$@"'
    )
    spaces = ("--pid", "--mount", "--net", "--ipc", "--uts", "--mount-proc", "--kill-child")
    with toy_server("busy", prefix=("unshare", *spaces, "sh", "-c", script, "-")) as toy:
        before, (inner,) = toy.footprint(), psutil.Process(toy.pid).children()
        status = process_status(inner.pid)
        assert (status["Uid"].split()[1], status["NSpid"].split()[-1]) == ("4321", "1")
        for folder in ("/", "/tmp", "/dev/shm"):
            assert os.statvfs(f"/proc/{inner.pid}/root{folder}").f_flag & os.ST_RDONLY
        with cli.attached(inner.pid, path, "--adapter", ADAPTER_FILE):
            cli.wait_until(lambda: len(specprof.load(path).steps) > 3)
        assert_unharmed(toy, before)
    assert_every_step(specprof.load(path).steps)


@pytest.mark.alone
def test_a_rank_that_is_slow_to_enter_does_not_make_the_others_leave(monkeypatch):
    def slow_for_the_second(process, *arguments):
        if process.pid == second.pid:
            cli.wait_until(lambda: first.ask()["hooked"])
            time.sleep(LONGEST_SILENCE_S + 1)
        return put_probe_in(process, *arguments)

    monkeypatch.setattr("specprof.collectors.attach.local.put_probe_in", slow_for_the_second)
    with toy_server("busy") as first, toy_server("busy") as second:
        first.ask(set={"verify_s": 0.02})
        with Probed([first.pid, second.pid]):
            assert first.ask()["hooked"]
