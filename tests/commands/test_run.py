"""`specprof run`, through the command line and with ptrace forbidden."""

import os
import re
import signal
import subprocess
import sys

import psutil
import pytest

import specprof
from specprof.collectors.processes import is_alive
from tests.support import cli
from tests.support.machine import needs_injector, needs_root
from tests.support.run import (
    NO_PTRACE,
    SAMPLE_ADAPTER,
    SAMPLE_SERVER,
    SAMPLES,
    SPECPROF_WITHOUT_PTRACE,
    assert_counts_are_the_scripts_own,
    launched,
    run_to_end,
)
from tests.support.terminal import in_terminal

pytestmark = [needs_injector, pytest.mark.process]
SAMPLE = ("--adapter", SAMPLE_ADAPTER, "--", sys.executable, SAMPLE_SERVER)
COUNTS_SIGNALS = """
import signal, sys, threading, time, custom_server
def note(number, _):
    print("got", number, flush=True)
    threading.Timer(0.3, stop.set).start()
stop = threading.Event()
for number in (1, 2, 15):
    signal.signal(number, note)
while not stop.is_set():
    custom_server.Engine().generate(2, 20)
"""
WITH_WORKER = """
import multiprocessing, os, sys, time, custom_server
def serve():
    time.sleep(0.5)
    while True:
        custom_server.Engine().generate(2, 100)
if __name__ == "__main__":
    multiprocessing.get_context(sys.argv[1]).Process(target=serve).start()
"""


@pytest.fixture
def script(tmp_path, monkeypatch):
    """Gives the arguments that run a text, with the sample's adapter less its signature."""
    monkeypatch.setenv("PYTHONPATH", str(SAMPLES))
    adapter = tmp_path / "adapter.py"
    adapter.write_text(re.sub(r"\nSIGNATURE.*", "", SAMPLE_ADAPTER.read_text()))

    def arguments(text):
        (tmp_path / "script.py").write_text(text)
        return ("--adapter", adapter, "--", sys.executable, tmp_path / "script.py")

    return arguments


def test_the_filter_really_forbids_ptrace():
    attempt = "import ctypes; ctypes.CDLL(None).ptrace(0, 0, 0, 0)"
    result = subprocess.run([*NO_PTRACE, sys.executable, "-c", attempt])
    assert result.returncode == -signal.SIGSYS


def test_the_documented_example_is_counted_from_its_first_step(path):
    result = run_to_end(path, *SAMPLE, 2)
    assert_counts_are_the_scripts_own(result)
    assert "drafted words" not in result.stdout


@needs_root
@pytest.mark.alone
def test_as_another_user_the_server_outlives_the_duration_and_can_be_attached_again(tmp_path):
    # The capability lets the user read a Python that is installed in root's home, and no more.
    caps = ("--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search")
    user = ("setpriv", "--reuid=4321", "--regid=4321", "--clear-groups", *caps)
    os.chown(tmp_path, 4321, 4321)
    environment = {**os.environ, "XDG_CACHE_HOME": str(tmp_path / "cache")}
    options = {"command": (*user, *SPECPROF_WITHOUT_PTRACE), "cwd": tmp_path, "env": environment}
    with launched("first", "--duration", 0.3, *SAMPLE, **options) as run:
        assert run.process.wait(60) == 0, run.stderr
        assert "tokens per step" in run.stdout
        again = re.search(r"specprof (attach --pid .*)", run.stderr)[1].split()
        result = cli.run(*again, "--duration", 0.3, **options)
        assert "tokens per step" in result.stdout, result.stderr


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_reaches_the_server_once_and_is_waited_for(path, script, number):
    with launched(path, *script(COUNTS_SIGNALS)) as run:
        run.wait_for("recording")
        run.stop(number)
        assert re.findall(r"got \d+", run.stderr) == [f"got {number}"]
        assert "tokens per step" in run.stdout
        assert not psutil.pid_exists(run.server_pid)


@pytest.mark.parametrize("flags", [(), ("--headless",)], ids=["dashboard", "headless"])
def test_ctrl_c_in_a_terminal_reaches_the_server_once(path, script, flags):
    with in_terminal("run", "-o", path, *flags, *script(COUNTS_SIGNALS)) as terminal:
        terminal.wait_for("recording", *(() if flags else ("leave the server running",)))
        terminal.press("\x03")
        assert terminal.exit_code() == 0
    assert path.with_suffix(".log").read_text() == "got 2\n"


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_worker_is_found_and_outlives_a_killed_specprof(path, script, method):
    with launched(path, *script(WITH_WORKER), method) as run:
        run.wait_for("recording")
        worker = psutil.Process(run.server_pid)
        cli.wait_until(lambda: len(specprof.load(path).steps))
        worker = worker.children()[-1]
        assert worker.num_threads() == 2
        run.process.kill()
        cli.wait_until(lambda: worker.num_threads() == 1, timeout_s=10)
        assert is_alive(worker)


@pytest.mark.alone
def test_ranks_below_a_shell_are_recorded_together(path, script):
    _, adapter, _, *rank = script(
        "import custom_server as s\nwhile True: s.Engine().generate(2, 99)"
    )
    keyed = 'Step(engine, "step", key=lambda self, words: len(words))'
    adapter.write_text(adapter.read_text().replace('Step(engine, "step")', keyed))
    shell = ("sh", "-c", 'export WORLD_SIZE=2; RANK=0 "$@" & RANK=1 "$@"', "sh", *rank)
    with launched(path, "--adapter", adapter, "--", *shell) as run:
        run.wait_for("recording adapter, 2 ranks")
        run.stop(signal.SIGTERM)
        assert "2 ranks" in run.stdout
        with pytest.raises(ProcessLookupError):
            cli.wait_until(lambda: os.killpg(run.server_pid, 0))


def test_a_long_load_is_waited_for_and_a_failure_is_passed_on(path, script):
    text = (
        "import time; time.sleep(1)\nimport custom_server as s; s.Engine().generate(2, 9); exit(7)"
    )
    result = run_to_end(path, "--duration", 0.7, *script(text))
    assert result.returncode == 7, result.stderr
    assert "waiting for the server to finish loading" in result.stderr
    assert "the command failed" in result.stderr
    assert cli.report(path)["steps"] == 7


@pytest.mark.parametrize(
    ("command", "phrase"),
    [
        (["no-such-command"], "command not found"),
        ([sys.executable, "-c", "exit(3)"], "status 3 and never became a server"),
        ([sys.executable, "-I", "-c", "pass"], "-I, -E or -S"),
    ],
)
def test_a_command_that_is_no_server(path, command, phrase):
    cli.assert_user_error(run_to_end(path, "--", *command), phrase)
    assert not os.listdir(path.parent)


@needs_root
def test_as_a_containers_first_process_it_stays_with_the_server(path):
    unshare = ("unshare", "--pid", "--mount-proc", "--kill-child")
    if subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("cannot make namespaces here")
    arguments = ("run", "-o", path, "--duration", 0.2, *SAMPLE)
    with cli.started(*arguments, command=(*unshare, *cli.SPECPROF)) as run:
        run.wait_for("specprof stays")
        assert "tokens per step" in run.stdout
        (first,) = psutil.Process(run.process.pid).children()
        assert first.children()
        first.terminate()
        assert run.process.wait(60) == 0
