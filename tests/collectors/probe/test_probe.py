"""The safety rules, on a live process."""

import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from specprof.collectors.probe.ring import RESERVED_BYTES, RING_OFFSET, WRITTEN
from specprof.errors import SpecprofError
from specprof.model.state import State
from specprof.records import ABSENT, Clock
from tests.support.cli import wait_until
from tests.support.cores import notices_of
from tests.support.machine import needs_injector
from tests.support.paths import ROOT
from tests.support.toy import ADAPTER, Probed, toy_server

pytestmark = [needs_injector, pytest.mark.process]

OTHER_SPECPROF = """
import sys, time
from tests.support.toy import Probed
probed = Probed(int(sys.argv[1]))
while probed.poll():
    time.sleep(0.05)
"""


@contextmanager
def other_specprof(toy):
    command = [sys.executable, "-c", OTHER_SPECPROF, str(toy.pid)]
    with subprocess.Popen(command, cwd=ROOT) as process:
        try:
            wait_until(lambda: toy.ask()["hooked"])
            yield process
        finally:
            process.kill()


@pytest.fixture
def toy():
    with toy_server("busy") as toy:
        before = toy.footprint()
        yield toy
        wait_until(lambda: toy.footprint() == before, timeout_s=10)
        steps = toy.ask()["steps"]
        wait_until(lambda: toy.ask()["steps"] > steps)
        assert toy.ask()["wrong"] == 0


def with_hook(declaration):
    return f"{ADAPTER}    yield {declaration}\n"


@pytest.mark.parametrize(
    "number",
    [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)],
    ids=["killed", "stopped"],
)
def test_the_probe_unhooks_within_10_s_of_losing_specprof(toy, number):
    with other_specprof(toy) as other:
        other.send_signal(number)
        wait_until(lambda: not toy.ask()["hooked"], timeout_s=10)


def test_a_new_attach_takes_over_with_its_own_code(core, toy):
    with other_specprof(toy):
        pass
    with Probed(toy.pid, ADAPTER.replace('"toy"', '"newer"')) as probed:
        probed.wait_for_steps(300)  # well past the time that the old probe takes to leave
        assert probed.poll() is State.RECORDING
    assert probed.attachment.facts.method == "newer"


def test_a_second_specprof_is_refused_and_the_first_goes_on(toy):
    with Probed(toy.pid) as first:
        first.wait_for(State.RECORDING)
        with pytest.raises(SpecprofError, match="another specprof is attached"):
            Probed(toy.pid)
        first.wait_for_steps(len(first.table("step_times")) + 20)


def test_a_failing_timing_hook_removes_itself_and_its_part_becomes_absent(core, toy):
    adapter = with_hook("Watch(type(engine), 'draft', lambda _: {}['a secret'], serves=1)")
    with Probed(toy.pid, adapter) as probed:
        probed.wait_for_steps(5)
        assert probed.poll() is State.RECORDING
    reason = probed.attachment.facts.absent["draft"]
    assert reason == "the hook on Engine.draft failed (KeyError)"
    times = probed.table("step_times")
    assert set(times["draft_ns"]) == {ABSENT}
    assert times["verify_ns"].min() > 0


@pytest.mark.parametrize(
    ("adapter", "cause"),
    [
        (ADAPTER.replace("row = (", "row = (1 / 0, "), "Engine.finish failed (ZeroDivisionError)"),
        (with_hook("Watch(engine, 'moved')"), "has no Engine.moved"),
        ("def locate(:", "SyntaxError"),
        ("raise SystemExit", "SystemExit"),
    ],
    ids=["counting fails", "hook point moved", "bad syntax", "exits"],
)
def test_a_probe_that_cannot_count_leaves_and_says_why(core, toy, adapter, cause):
    with Probed(toy.pid, adapter) as probed:
        wait_until(lambda: probed.poll() is State.FAILED)
        assert not toy.ask()["hooked"]
    assert cause in probed.attachment.cause


def test_the_servers_own_errors_pass_through(core, toy):
    with Probed(toy.pid) as probed:
        probed.wait_for_steps(2)
        toy.ask(set={"fail_verify": True})
        wait_until(lambda: toy.ask()["caught"] > 3)
        toy.ask(set={"fail_verify": False})
        probed.wait_for_steps(len(probed.table("step_times")) + 50)
        assert probed.poll() is State.RECORDING


def test_each_step_has_the_probes_own_time_and_only_python_has_a_notice(core, toy):
    with Probed(toy.pid) as probed:
        probed.wait_for_steps(20)
    times = probed.table("step_times")
    assert times["probe_ns"].min() > 0
    assert times["probe_ns"].median() < times["step_ns"].median()
    assert probed.attachment.facts.notices == notices_of(core)


def test_nothing_is_hooked_while_the_server_loads(core):
    with toy_server("busy", "--loading") as toy, Probed(toy.pid) as probed:
        probed.wait_for(State.LOADING)
        assert not toy.ask()["hooked"]
        toy.ask(set={"ready": True})
        probed.wait_for_steps(2)


def test_a_full_ring_drops_and_counts(core, monkeypatch):
    monkeypatch.setattr("specprof.collectors.probe.ring.RING_BYTES", RESERVED_BYTES + 4096)
    with toy_server("queue") as toy:
        with Probed(toy.pid) as probed:
            toy.ask(run=100)
        kept = len(probed.table("steps"))
        assert 0 < kept < 100
        assert probed.attachment.facts.lost_steps in (100 - kept, 100 - kept + 1)


def test_a_forked_child_unhooks_and_writes_nothing(core):
    with toy_server("queue") as toy:
        with Probed(toy.pid) as probed:
            toy.ask(run=2)
            _, after_steps = toy.ask(fork="unseen")["child"]
            assert after_steps["wrong"] == 0
            toy.ask(run=2)
        assert len(probed.table("steps")) == 4


def test_garbage_from_the_server_ends_the_recording_cleanly(core):
    with toy_server("queue") as toy, Probed(toy.pid) as probed:
        toy.ask(run=2)
        probed.wait_for_steps(2)
        ring = probed.attachment._channels[0]._ring
        at = RING_OFFSET + ring.words[WRITTEN]
        ring._memory[at : at + 64] = b"\xff" * 64
        ring.words[WRITTEN] += 64
        assert probed.poll() is State.FAILED
        assert "garbage" in probed.attachment.cause
        assert len(probed.table("steps")) == 2


def test_on_a_gpu_no_phase_is_timed_and_steps_go_by_their_results(core):
    with toy_server("busy", "--cuda") as toy, Probed(toy.pid) as probed:
        probed.wait_for_steps(5)
    times = probed.table("step_times")
    assert set(times["clock"]) == {Clock.RESULTS}
    assert set(times[["draft_ns", "verify_ns", "sample_ns", "collectives_ns"]].stack()) == {ABSENT}
    assert probed.table("spans").empty
    assert "cuda" in probed.attachment.facts.absent["verify"]
