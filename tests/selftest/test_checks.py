"""The self-test's checks on simulated CUDA: they pass where all is well, and each can fail."""

import json
import sys
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import cache

import pytest

import specprof
from specprof.collectors.jobs.job import new_job
from specprof.selftest.attached.checks import checks_of
from specprof.selftest.attached.experiment import Method, Placement, run_experiment
from specprof.selftest.cupti import checks as cupti
from specprof.selftest.results import Grade
from specprof.selftest.run import parts_for, run_parts
from tests.support import cli
from tests.support.nvml import uuid
from tests.support.simulated import needs_simulator, simulated_machine

pytestmark = needs_simulator
EVENTS, BURST, CONTINUOUS = Method
TWO_GPUS = Placement([uuid(0), uuid(1)], 2)
# On a busy machine these fail, and rightly so.
SPEED_CHECKS = {"overhead", "host time", "detached", "off", "off again"}
KERNEL_CHECKS = {"traced", "kernels", "all-reduces", "one kernel", "transfer", "rank wait"}
SWITCH_THAT_WAITS = """
import torch
from specprof.collectors.probe.tap.cupti import Cupti
switch_off = Cupti.switch_off
Cupti.switch_off = lambda self: torch.cuda.synchronize() or switch_off(self)
"""


@contextmanager
def jobs_on_simulator(**settings):
    with (
        simulated_machine(**settings) as (python, variables),
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setattr(sys, "executable", python)
        for name, value in variables.items():
            patch.setenv(name, value)
        yield


@cache
def sound_experiment(method):
    with jobs_on_simulator(), new_job(300) as job:
        experiment = run_experiment(job, method, TWO_GPUS)
        assert experiment.recording.kernels.empty == (method is EVENTS)  # read while it is there
        return experiment


def failed(checks):
    return {check.name: check.detail for check in checks if check.status is Grade.FAIL}


@pytest.mark.parametrize("method", Method)
def test_a_sound_recording_of_two_gpus_passes(method):
    checks = list(checks_of(sound_experiment(method)))
    assert set(failed(checks)) <= SPEED_CHECKS, checks
    own = {"clock", "sample", "step"} if method is EVENTS else KERNEL_CHECKS
    assert {check.name for check in checks} - SPEED_CHECKS == {"counts", "draft", "verify", *own}


@pytest.mark.parametrize(
    ("method", "frame", "column", "spoil", "check"),
    [
        (EVENTS, "steps", "accepted", lambda values: values.clip(upper=2), "counts"),
        (EVENTS, "step_times", "clock", lambda values: values.shift(), "clock"),
        (EVENTS, "step_times", "draft_ns", lambda values: values * 1.15, "draft"),
        (EVENTS, "step_times", "verify_ns", lambda values: values * 0.9, "verify"),
        (EVENTS, "step_times", "sample_ns", lambda values: values * 2, "sample"),
        (EVENTS, "step_times", "step_ns", lambda values: values * 0.9, "step"),
        (BURST, "kernels", "phase", lambda values: values.shift(), "kernels"),
        (BURST, "kernels", "duration_ns", lambda values: values * 1.1, "one kernel"),
        (BURST, "kernel_sums", "total_ns", lambda values: values * 0.7, "verify"),
        (CONTINUOUS, "traced_calls", "in_graph", lambda values: values * 0, "all-reduces"),
        (CONTINUOUS, "traced_sums", "transfer_ns", lambda values: values * 0, "transfer"),
        (CONTINUOUS, "traced_sums", "transfer_ns", lambda values: values * 4, "transfer"),
        (CONTINUOUS, "traced_sums", "total_ns", lambda values: values * 0.7, "rank wait"),
    ],
)
def test_a_wrong_figure_fails_its_check(method, frame, column, spoil, check):
    experiment = deepcopy(sound_experiment(method))
    rows = getattr(experiment.recording, frame)
    rows[column] = spoil(rows[column])
    assert check in failed(checks_of(experiment))


@pytest.mark.parametrize(
    ("factor", "expected"), [(1.005, set()), (1.025, {"overhead", "detached"})]
)
def test_a_slower_server_fails(factor, expected):
    sound = sound_experiment(CONTINUOUS)
    slower = [s._replace(mean_ms=s.mean_ms * factor) for s in sound.before]
    experiment = replace(sound, during=slower, after=slower)
    assert set(failed(checks_of(experiment))) & SPEED_CHECKS == expected


@pytest.mark.parametrize(
    ("part", "faults", "expected"),
    [
        ("continuous", {"cupti_taken": 1}, {"traced"}),
        ("cost", {"lasting_slowdown": 1.5, "dropped_share": 0.7}, {"off", "detached", "profiler"}),
        ("windows", {"wrong_graph_ids": 1}, {"ids", "later attach", "hidden waits"}),
        ("leak", {"zero_timestamps": 1}, {"leak"}),
    ],
)
def test_a_planted_fault_fails_its_check(part, faults, expected, tmp_path, monkeypatch):
    if part == "windows":
        (tmp_path / "sitecustomize.py").write_text(SWITCH_THAT_WAITS)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    chosen = [each for each in parts_for(TWO_GPUS.gpus[:1]) if each.name == part]
    with jobs_on_simulator(**faults):
        (result,) = run_parts(chosen, 300, None, bool)
    assert expected <= set(failed(result.checks)), result.checks


@pytest.mark.parametrize("fault", [{"timed": 90}, {"taken_bytes": 2**30}])
def test_lost_records_or_memory_fail_the_leak_check(fault, monkeypatch):
    sound = {"launched": 100, "timed": 100, "untimed": 0, "taken_bytes": 2**20}
    monkeypatch.setattr(cupti, "_trial", lambda *_: sound | fault)
    assert list(failed(cupti.check_leak("", None))) == ["leak"]


def test_the_command_on_one_gpu(tmp_path):
    parts = ["continuous-shared", "cost", "windows", "leak"]
    options = [f"--only={part}" for part in parts] + ["--keep", tmp_path, "--timeout", 500]
    with jobs_on_simulator(device_count=1):
        command = (sys.executable, "-m", "specprof")
        # The simulator has no NVML, so its GPUs are not known to be idle.
        result = cli.run("doctor", "--self-test", "--even-if-busy", *options, command=command)
    answer = json.loads((tmp_path / "self-test.json").read_text())
    checks = [check for part in answer["parts"] for check in part["checks"]]
    assert {c["name"] for c in checks if c["status"] == "fail"} <= SPEED_CHECKS, result.stdout
    assert result.returncode == (0 if answer["passed"] else 1)
    assert [part["name"] for part in answer["parts"]] == parts
    assert "CUPTI 130001" in result.stdout
    assert "pass  all-reduces" in result.stdout
    assert "rank wait" not in result.stdout
    assert specprof.load(tmp_path / "continuous-shared.specprof").facts.ranks == 2
