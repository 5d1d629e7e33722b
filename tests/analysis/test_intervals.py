"""Intervals, and where speculation stops paying, against servers whose laws are known."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.analysis.resampling import Blocks
from specprof.recording import reader
from specprof.records import StepKind
from tests.support.recordings import PLAIN, Step, write_recording

OFF = {"method": None, "draft_depth": None}


def costing(batch, drafted, accepted=0, jump_ms=2.0, token_ms=0.5):
    verify_ms = 10 + jump_ms * bool(drafted) + batch * ((drafted + 1) * token_ms)
    times = {"draft_ms": 0.5 * bool(drafted), "transfer_ms": 0, "sample_ms": 0.1, "host_ms": 0.1}
    shape = {"batch": batch, "drafted": drafted, "accepted": accepted}
    return Step(verify_ms=verify_ms, **times, **shape)


def rate(steps):
    return sum(s.batch * (s.accepted + 1) for s in steps) / sum(s.step_ns for s in steps) * 1e9


@pytest.mark.parametrize("blocks", [6, 32])
def test_a_95_percent_interval_holds_the_truth_about_that_often(blocks):
    generator, steps = np.random.default_rng(0), np.arange(blocks * 10)
    cut, held = Blocks(steps, blocks), 0
    for _ in range(500):
        values = np.repeat(generator.normal(10, 1, blocks), 10)  # neighbours are alike
        low, high = cut.interval(cut.mean(steps, values))
        held += low <= 10 <= high
    assert 0.92 <= held / 500 <= 0.98


def test_requests_that_differ_widen_the_intervals(report_of):
    prefill = replace(PLAIN, kind=StepKind.PREFILL)
    requests = [[prefill, *[Step(accepted=a, transfer_ms=5)] * 20] for a in (0, 0, 2, 0, 1, 2) * 2]
    alike = [[prefill, *[Step(accepted=a, transfer_ms=5) for a in (0, 0, 2, 1, 1)] * 4]] * 12
    differing, even = (report_of(list(itertools.chain(*s)), 100.0) for s in (requests, alike))
    for key in ("tokens_per_s", "speedup"):
        low, high = differing["intervals"][key]
        assert low < 0.9 * differing[key] < 1.1 * differing[key] < high
        assert even["intervals"][key] == pytest.approx([even[key]] * 2)
    low, high = differing["what_if"]["proposer"]["interval"]
    assert low < differing["what_if"]["proposer"]["gain"] < high
    assert f"[{low:.2f}, {high:.2f}]" in differing["text"]
    assert differing["ranking"][:2] == ["interconnect", "proposer"]


def test_a_noisy_baseline_widens_the_speed_up(report_of, recorded):
    slow = replace(PLAIN, verify_ms=14)
    plain = recorded([PLAIN] * 30 + [slow] * 30, **OFF)
    report = report_of([Step()] * 60, plain)
    low, high = report["intervals"]["speedup"]
    assert low < 0.9 * report["speedup"] < 1.1 * report["speedup"] < high


def test_speculation_stops_paying_between_the_loads_that_were_seen(report_of, recorded):
    def served(drafted, accepted, batches=(1, 4, 16)):
        return [costing(batch, drafted, accepted) for batch in batches] * 30

    truth = next(b for b in range(1, 99) if rate(served(3, 1, [b])) < rate(served(0, 0, [b])))
    found = report_of(served(3, 1), recorded(served(0, 0), **OFF))["break_even_concurrency"]
    assert (found["low"], found["high"]) == (5, 16)
    assert found["low"] <= truth <= found["high"]

    found = report_of(served(3, 1, [1]), 1000 / 10.7)["break_even_concurrency"]
    assert (found["low"], found["high"], found["searched_up_to"]) == (None, None, 1)
    assert "record at a concurrency of 2" in found["to_narrow"]
    assert report_of(served(3, 1))["break_even_concurrency"] is None  # without a baseline


def test_a_long_recording_is_broken_down_from_its_end_and_says_so(path, monkeypatch):
    monkeypatch.setattr(reader, "MOST_LATEST_REQUESTS", 80)
    steps = [Step(batch=2, accepted=0)] * 100 + [Step(batch=2, accepted=3)] * 40
    breakdown = analyse(specprof.load(write_recording(path, steps))).breakdown
    assert (breakdown.is_whole, breakdown.first_step) == (False, 100)
    assert [(b.request_steps, b.tokens_per_step.value) for b in breakdown.by_batch] == [(80, 4)]
