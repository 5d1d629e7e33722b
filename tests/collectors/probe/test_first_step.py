"""Tracing a script that `specprof run` started, until the probe has found its engine."""

import subprocess
import sys
from contextlib import contextmanager

import pytest

from specprof.collectors.inject.door.environment import environment_with_door
from specprof.collectors.inject.payload import Adapter
from specprof.model.state import State
from tests.support.cli import wait_until
from tests.support.machine import EVERY_PYTHON, find_python
from tests.support.run import SAMPLE_ADAPTER, SAMPLES
from tests.support.toy import Probed

pytestmark = pytest.mark.process
SAMPLE = Adapter(SAMPLE_ADAPTER.read_text(), SAMPLE_ADAPTER.name, is_launch=True)
# It runs each line of its input in a new frame, and says whether a tracer is left after it.
SCRIPT = """
import select, sys
print("ready", flush=True)
while True:
    if select.select([sys.stdin], [], [], 0.01)[0]:
        exec(compile(input(), "line.py", "exec"))
        print(sys.gettrace() is not None, flush=True)
"""
SEVEN_STEPS = "import custom_server; custom_server.Engine().generate(2, 9)"
# It holds its probe's thread until a moment after the next probe has come.
SLOW_TO_LEAVE = """
import pathlib, sys, time
def locate():
    if {condition}:
        own = vars(sys)["_specprof_probe"]
        pathlib.Path({marker!r}).touch()
        while vars(sys)["_specprof_probe"] is own:
            time.sleep(0.01)
        time.sleep(0.2)
describe = hooks = None
"""
REFUSE = """\
def refuse(event, _):
    if event == "sys.settrace":
        raise RuntimeError("refused")
sys.addaudithook(refuse)
"""
THREAD = (
    "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start(); "
    "(lambda: 0)()"
)


class Script:
    def __init__(self, process):
        self.process, self.pid = process, process.pid

    def begin(self, line):
        print(line, file=self.process.stdin, flush=True)

    def is_traced(self):
        """After the line that was begun."""
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        return answer == "True\n"

    def is_traced_after(self, line):
        self.begin(line)
        return self.is_traced()


@contextmanager
def script_with_door(monkeypatch, python=sys.executable):
    monkeypatch.setenv("PYTHONPATH", str(SAMPLES))
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [python, "-B", "-c", SCRIPT]
    with subprocess.Popen(command, text=True, env=environment_with_door(None), **pipes) as process:
        try:
            assert process.stdout.readline() == "ready\n"
            yield Script(process)
        finally:
            process.kill()
        assert process.stderr.read() == ""


@contextmanager
def looking_for_the_sample(script):
    with Probed(script.pid, SAMPLE) as probed:
        probed.wait_for(State.LOADING)
        yield probed


@pytest.mark.parametrize("version", EVERY_PYTHON)
@pytest.mark.parametrize("had_tracer", [False, True], ids=["thread left", "tracer left"])
def test_a_probe_that_is_still_leaving_does_not_cost_the_first_step(
    version, had_tracer, tmp_path, monkeypatch
):
    marker = tmp_path / "stuck"
    condition = "hasattr(sys, 'is_due')" if had_tracer else "True"
    slow = SLOW_TO_LEAVE.format(condition=condition, marker=str(marker))
    with script_with_door(monkeypatch, find_python(version)) as script:
        with Probed(script.pid, Adapter(slow, "slow.py", is_launch=True)) as earlier:
            if had_tracer:
                earlier.wait_for(State.LOADING)
                script.begin("sys.is_due = True; (lambda: 0)()")
            wait_until(marker.exists)
        with looking_for_the_sample(script) as probed:
            assert script.is_traced() if had_tracer else script.is_traced_after("pass")
            assert not script.is_traced_after(SEVEN_STEPS)
        assert probed.table("steps")["context_tokens"].tolist() == [2, 3, 4, 5, 6, 7, 8]


def test_a_thread_of_the_scripts_own_ends_the_tracing(monkeypatch):
    with script_with_door(monkeypatch) as script, looking_for_the_sample(script):
        assert script.is_traced_after("pass")
        assert not script.is_traced_after(THREAD)


def test_a_script_that_has_a_thread_already_goes_on_untraced(monkeypatch):
    with script_with_door(monkeypatch) as script:
        script.is_traced_after(THREAD)
        with looking_for_the_sample(script):
            assert not script.is_traced_after("pass")


def test_a_tracer_of_the_scripts_own_is_kept(monkeypatch):
    with script_with_door(monkeypatch) as script:
        assert script.is_traced_after("sys.settrace(own := lambda *_: None)")
        with looking_for_the_sample(script):
            assert script.is_traced_after("assert sys.gettrace() is own")


@pytest.mark.parametrize("is_early", [True, False], ids=["before the probe", "after it"])
def test_an_audit_hooks_refusal_of_the_tracer_does_not_reach_the_script(is_early, monkeypatch):
    refuse = f"exec({REFUSE!r})"
    with script_with_door(monkeypatch) as script:
        if is_early:
            script.is_traced_after(refuse)
        with looking_for_the_sample(script) as probed:
            for line in (refuse, THREAD, "import custom_server"):
                script.is_traced_after(line)
            probed.wait_for(State.RECORDING)
            script.is_traced_after(SEVEN_STEPS)
        assert len(probed.table("steps")) == 7
