"""Percentiles, against gaps that are known."""

from dataclasses import replace

import numpy as np
import pytest

import specprof
from specprof.analysis.measure.latency import measure_latency
from specprof.analysis.observe.builders import observe
from specprof.model.facts import Facts
from specprof.model.figure import Absent
from specprof.model.reasons import Why
from specprof.recording import reader
from specprof.recording.writer import Writer
from specprof.records import ABSENT, TABLES, StepKind
from tests.support import cli
from tests.support.dashboard import write_log
from tests.support.recordings import MS, Step, write_recording


def one_request(steps_ms):
    return [Step(verify_ms=ms - 1, generated_tokens=1 + 3 * n) for n, ms in enumerate(steps_ms)]


def step(at_ms, before, delivered=1, request=7, replica=0, **more):
    """With one request, which had `before` tokens."""
    counts = {"generated_tokens": before, "delivered": delivered, "request": request}
    return {"result_ns": at_ms * MS, "replica": replica, **counts, **more}


def inter_token(path, steps, **facts):
    usual = {"batch": 1, "request_steps": 1, "step_ns": MS, "context_tokens": ABSENT}
    rows = [usual | each | {"step": number} for number, each in enumerate(steps)]
    tables = {
        table: [np.array([[row.get(name, 0) for name in TABLES[table]] for row in rows])]
        for table in ("steps", "requests", "step_times")
    }
    writer = Writer(path)
    writer.append(tables, Facts(**facts))
    writer.close()
    found = measure_latency(observe(specprof.load(path))).inter_token
    return None if isinstance(found, Absent) else (found.p50.value, found.p99.value)


def test_percentiles_are_times_that_occurred(path):
    found = cli.report(write_recording(path, one_request(range(2, 102))))["latency_ms"]
    assert found["step"] == {"p50": 52, "p90": 92, "p99": 101}
    assert found["inter_token"] == {"p50": 52, "p90": 92, "p99": 101}  # of 3 to 101


def test_another_requests_prefill_is_in_the_gap_and_not_in_the_step(path):
    steps = one_request([10] * 30)
    steps.insert(15, replace(Step(verify_ms=199), kind=StepKind.PREFILL))
    found = cli.report(write_recording(path, steps))["latency_ms"]
    assert found["step"] == {"p50": 10, "p90": 10, "p99": 10}
    assert found["inter_token"] == {"p50": 10, "p90": 10, "p99": 210}


def test_a_step_that_delivers_nothing_is_in_the_gap(path):
    assert inter_token(path, [step(0, 1), step(10, 2, delivered=0), step(25, 2)]) == (25, 25)


def test_replicas_may_give_their_requests_the_same_id(path):
    steps = [step(0, 1), step(3, 2, replica=1), step(10, 2), step(33, 3, replica=1), step(20, 3)]
    assert inter_token(path, steps, replicas=2) == (10, 30)


def test_no_gap_spans_a_lost_delivery(path):
    steps = [step(0, 1), step(10, 2), step(500, 51), step(510, 52)]
    assert inter_token(path, steps, lost_steps=48) == (10, 10)


def test_no_gap_joins_two_requests_of_one_id(path):
    assert inter_token(path, [step(0, 1), step(10, 2), step(900, 1), step(910, 2)]) == (10, 10)


def test_the_context_serves_where_generated_tokens_are_not_counted(path):
    contexts = {0: 100, 10: 101, 900: 40, 910: 41}
    steps = [step(at_ms, ABSENT, context_tokens=tokens) for at_ms, tokens in contexts.items()]
    assert inter_token(path, steps) == (10, 10)


@pytest.mark.parametrize(("lost_steps", "expected"), [(0, (10, 10)), (1, None)])
def test_without_either_count_no_step_may_be_lost(path, lost_steps, expected):
    assert inter_token(path, [step(0, ABSENT), step(10, ABSENT)], lost_steps=lost_steps) == expected


def test_a_bursts_stall_is_left_out(path):
    steps = [step(0, 1), step(10, 2), step(300, 3, profiled=1), step(900, 4), step(910, 5)]
    assert inter_token(path, steps) == (10, 10)


def test_gaps_of_only_the_latest_requests_are_marked(path, monkeypatch):
    write_recording(path, one_request([50] * 30 + [10] * 20))
    assert "latency_ms.inter_token.p99" not in cli.report(path)["always_estimated"]
    monkeypatch.setattr(reader, "MOST_LATEST_REQUESTS", 20)
    report = cli.report(path)
    assert [each["p99"] for each in report["latency_ms"].values()] == [50, 10]
    assert report["always_estimated"]["latency_ms.inter_token.p99"] == "the latest 20 steps"


def test_windows_have_only_means(path):
    latency = measure_latency(observe(specprof.load(write_log(path))))
    assert latency.step == Absent(Why.NEEDS_SINGLE_STEPS())
    assert latency.inter_token == Absent(Why.NEEDS_REQUESTS())
