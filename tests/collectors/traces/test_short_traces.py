"""A trace of a few steps as a source, as a baseline and in `compare`."""

import json

import numpy as np
import pytest

from specprof.analysis.resampling import Blocks
from tests.support import in_process
from tests.support.paths import CASES
from tests.support.recordings import PLAIN, Step, write_recording
from tests.support.traces import vllm_trace


@pytest.fixture
def saved(tmp_path):
    def save(steps_ms, **shape):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.json"
        return vllm_trace([1000 * ms for ms in steps_ms], **shape).save(path)

    return save


def run(*words):
    result = in_process.run(*words, "--json")
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("steps", [2, 3, 5, 10, 19])
def test_intervals_hold_the_true_mean_and_ratio_19_times_in_20(steps):
    random, numbers = np.random.default_rng(steps), np.arange(steps)
    few, more = (Blocks(np.arange(n), 0, are_few=True) for n in (steps, 8))
    held = []
    for _ in range(300):
        mean = few.mean(numbers, random.normal(20, 1, steps))
        other = more.mean(np.arange(8), random.normal(20, 1, 8))
        own, ratio = few.interval(mean), few.interval(np.log(mean / other), -np.inf, size=2)
        held.append([own[0] < 20 < own[1], ratio[0] < 0 < ratio[1]])
    assert min(np.mean(held, axis=0)) >= 0.92


def test_the_interval_is_students_and_never_vanishes(saved):
    assert run("report", saved([19, 20, 21]))["intervals"]["step_ms"] == pytest.approx(
        [17.52, 22.48], abs=0.15
    )
    assert run("report", saved([20] * 3))["intervals"]["step_ms"] == pytest.approx([19.7, 20.3])


@pytest.mark.parametrize("steps", [2, 3, 6, 10])
def test_two_short_traces_give_a_break_even_and_compare(saved, steps):
    plain, drafting = saved([20] * steps), saved([30] * steps, tokens=5)
    report, compared = run("report", drafting, "--baseline", plain), run("compare", plain, drafting)

    assert (report["break_even"], report["baseline"]) == (1.5, {"step_ms": 20, "origin": "traces"})
    assert report["intervals"]["break_even"] == pytest.approx([1.47, 1.53], abs=0.01)
    assert report["speedup"] is report["verdict"]["pays"] is None
    assert "over 1.50 tokens" in report["verdict"]["answer"]["helping"]
    assert compared["like_load"]["interval"] == pytest.approx([0.647, 0.687], abs=0.001)
    assert (
        compared["like_load"]["is_beyond_noise"] is compared["step_ms"]["is_beyond_noise"] is True
    )


def test_a_change_that_few_steps_cannot_show_is_within_noise(saved):
    compared = run("compare", saved([18, 22, 20]), saved([24, 20, 21, 23]))
    assert "within noise" in compared["summary"]
    assert "are few, 3 in A and 4 in B" in " ".join(compared["notices"])


def test_one_step_gives_figures_and_no_interval(saved):
    plain, drafting = saved([20] * 5), saved([30], tokens=5)
    report, compared = run("report", drafting, "--baseline", plain), run("compare", plain, drafting)

    assert (report["break_even"], set(report["intervals"].values())) == (1.5, {None})
    assert "too few steps for an interval" in report["verdict"]["answer"]["helping"]
    assert (compared["like_load"]["interval"], compared["step_ms"]["interval"]) == (None, None)
    assert "a single step cannot be told from noise" in compared["summary"]


@pytest.mark.parametrize(
    ("shape", "reason"),
    [
        ({"tokens": 5}, "one token for each request"),
        ({"batch": 8, "tokens": 8}, "these batch sizes"),
    ],
)
def test_a_baseline_that_does_not_fit_says_why(saved, shape, reason):
    report = run("report", saved([30] * 3, tokens=5), "--baseline", saved([20] * 3, **shape))
    assert report["break_even"] is None
    assert reason in report["not_measured"]["break_even"]


def test_a_given_rate_makes_an_estimate(saved):
    report = run("report", saved([30] * 3, batch=2, tokens=10), "--baseline-tps", "100")
    assert report["break_even"] == 1.5
    assert "profiler slowed" in report["estimated"]["break_even"]


@pytest.mark.parametrize("steps", [2, 3, 10])
def test_it_is_a_baseline_for_a_recording(saved, path, steps):
    write_recording(path, [Step()] * 40, ranks=1, engine="vllm", device="cuda", model="a")
    report = run("report", path, "--baseline", saved([8] * steps))

    assert (report["speedup"], report["verdict"]["pays"]) == (pytest.approx(3 * 8 / 10), True)
    assert report["intervals"]["speedup"] == pytest.approx([2.364, 2.436], abs=0.001)
    assert "profiler slowed" in report["estimated"]["baseline.step_ms"]
    assert "speedup" in report["estimated"]


def test_a_recording_is_a_baseline_for_it_and_compares_with_it(saved, path):
    write_recording(path, [PLAIN] * 40, ranks=1, engine="vllm", device="cuda", method=None)
    drafting = saved([19] * 3, tokens=5)
    report = run("report", drafting, "--baseline", path)

    assert report["break_even"] == pytest.approx(2)
    assert "profiler slowed" in report["estimated"]["break_even"]
    compared = run("compare", path, drafting)
    assert compared["like_load"]["ratio"] == pytest.approx(0.5)
    assert "Only one of them is a trace" in " ".join(compared["notices"])


def test_it_is_a_baseline_for_a_log(saved):
    log = CASES / "inputs/vllm_draft_too_long.log"
    own = run("report", log)
    batch = round(own["batch"])
    report = run("report", log, "--baseline", saved([20] * 3, batch=batch, tokens=batch))
    assert report["speedup"] == pytest.approx(own["tokens_per_s"] / (50 * batch), rel=0.01)
