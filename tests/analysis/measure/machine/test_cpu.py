"""The share of the steps' time that went to waiting for a core."""

import random
from contextlib import closing
from dataclasses import replace

import pytest

import specprof
from specprof.analysis.comparison import compare
from specprof.analysis.measure.machine.cpu import measure_cpu
from specprof.analysis.observe.builders import observe
from specprof.analysis.report import analyse
from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.cpu.threads import NO_SCHEDSTAT
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Bound, measured
from specprof.model.reasons import Why
from specprof.recording.reader import Recording
from specprof.recording.writer import Writer
from specprof.records import ABSENT
from specprof.reports.comparison import comparison_json
from specprof.reports.json_report import as_json
from specprof.reports.prometheus import window_metrics
from tests.support.cpu_samples import S, cpu_samples
from tests.support.paths import CASES, FIXTURES
from tests.support.recordings import MS, Step

STEP = Step(verify_ms=99)  # of 100 ms


def second(steps=10, ran_ms=0, waited_ms=0, **columns):
    """It begins with that many steps, and is idle after them."""
    return steps, [{"ran_ns": ran_ms * MS, "waited_ns": waited_ms * MS, **columns}]


def together(*seconds):
    return seconds[0][0], [sample for _, samples in seconds for sample in samples]


@pytest.fixture
def record(tmp_path):
    def write(seconds, problem="", last_steps=None, step_gap_ms=100, step=STEP, method="ngram"):
        assembler, key, rows = Assembler(), 0, []
        assembler.rank_count = 1
        for number, (steps, samples) in enumerate(seconds, 1):
            for at in range(steps):
                start_ns = number * S + at * step_gap_ms * MS
                assembler.add_counts(step.counts(key, start_ns))
                assembler.add_timing(0, step.timing(key, start_ns, 0, 1))
                key += 1
            rows += [{"step": max(key - 1, 0), "at_ns": (number + 1) * S} | s for s in samples]
        with closing(Writer(path := tmp_path / f"{len(list(tmp_path.iterdir()))}")) as writer:
            facts = Facts("toy", method=method, ranks=1, cpu_problem=problem)
            writer.append(assembler.take() | cpu_samples(*rows), facts)
        return Recording(path, last_steps)

    return write


def cpu_of(recording):
    return measure_cpu(observe(recording, None))


def test_the_worst_rank_is_shown_with_its_own_figures(record):
    limits = {"throttled_ns": 0, "limit_millicores": 2500, "allowed_cores": 4}
    ranks = together(second(10, 900, 100), second(10, 200, 600, rank=1, **limits))
    report = analyse(record([ranks] * 3))
    assert as_json(report)["cpu"] == pytest.approx(
        {
            "waited_share": 0.6,
            "rank": 1,
            "ran_s": 0.6,
            "waited_s": 1.8,
            "throttled_share": 0,
            "limit_cores": 2.5,
            "allowed_cores": 4,
            "is_starved": True,
        }
    )
    assert not report.cpu.waited_share.is_estimate
    (gauge,) = (m for m in window_metrics(report) if m.name == "specprof_cpu_wait_ratio")
    assert gauge.samples[0].value == pytest.approx(0.6)


def test_a_starved_scheduler_has_no_rank(record):
    cpu = cpu_of(record([together(second(10, 900), second(10, 100, 400, rank=ABSENT))] * 3))
    assert (cpu.rank, cpu.is_starved) == (None, True)


def test_a_replica_that_takes_no_steps_does_not_count(record):
    cpu = cpu_of(record([together(second(10, 900), second(10, 100, 900, rank=1, replica=1))] * 3))
    assert (cpu.rank, cpu.waited_share) == (0, measured(0))


@pytest.mark.parametrize(
    ("seconds", "share", "is_estimate"),
    [
        pytest.param([second(10, 500, 500)] * 3 + [second(0)] * 50, 0.5, False, id="long rest"),
        pytest.param([second(2, 100, 100)] * 20, 0.5, False, id="short rests"),
        pytest.param([second(0, 100, 900)] * 9 + [second(10, 990, 10)] * 3, 0.01, False, id="idle"),
        pytest.param([second(2, 900, 100)] * 20, 0.1, True, id="spinning between steps"),
        pytest.param([second(10, 10, 50)] * 3, 0.05, False, id="sleeping in steps"),
    ],
)
def test_only_the_time_in_steps_counts(record, seconds, share, is_estimate):
    cpu = cpu_of(record(seconds))
    assert cpu.waited_share.value == pytest.approx(share)
    assert (cpu.is_starved, cpu.waited_share.is_estimate) == (share >= 0.25, is_estimate)


def test_steps_that_overlap_count_once(record):
    cpu = cpu_of(record([second(9, 250, 250)] * 5, step_gap_ms=50))
    assert cpu.waited_share.value == pytest.approx(0.5)


def test_a_window_has_only_the_waits_of_its_own_steps(record):
    recording = record([second(10, 100, 900)] * 5 + [second(10, 990, 10)] * 3, last_steps=35)
    assert cpu_of(recording).waited_share.value == pytest.approx(0.01)


@pytest.mark.parametrize(("throttled_ms", "share"), [(300, 0.3), (6000, 0.7)])
def test_throttling_is_part_of_the_wait_and_never_added_to_it(record, throttled_ms, share):
    cpu = cpu_of(record([second(10, 300, 700, throttled_ns=throttled_ms * MS)] * 3))
    assert (cpu.waited_share.value, cpu.throttled_share.value) == pytest.approx((0.7, share))
    assert cpu.throttled_share.bound is Bound.AT_MOST


def test_a_cgroup_that_was_not_seen_is_not_called_unthrottled(record):
    cpu = cpu_of(record([second(10, 300, 700)] * 3))
    assert (cpu.throttled_share, cpu.limit_cores) == (Absent(Why.CGROUP_NOT_SEEN()), None)


@pytest.mark.parametrize("seconds", [[], [second(0, 1, 999)] * 5, [second(10, 1, 999)]])
def test_too_few_steps_give_no_figure(record, seconds):
    assert cpu_of(record(seconds)).reason.code is Why.TOO_FEW_CPU_SAMPLES


def test_a_kernel_that_does_not_tell_gives_its_reason_and_no_gauge(record):
    report = analyse(record([(10, [])] * 3, problem=NO_SCHEDSTAT))
    document = as_json(report)
    assert (document["cpu"], document["not_measured"]["cpu"]) == (None, NO_SCHEDSTAT)
    assert "specprof_cpu_wait_ratio" not in [metric.name for metric in window_metrics(report)]


@pytest.mark.parametrize("seed", range(10))
def test_the_shares_stay_in_order_whatever_the_samples_say(record, seed):
    draw = random.Random(seed).randint
    seconds = [
        second(draw(3, 10), draw(-5, 1500), draw(-5, 3000), throttled_ns=draw(-1, 9) * S // 4)
        for _ in range(8)
    ]
    cpu = cpu_of(record(seconds))
    assert 0 <= cpu.throttled_share.value <= cpu.waited_share.value <= 1
    assert cpu.ran_s.value + cpu.waited_s.value <= sum(steps for steps, _ in seconds) / 10 + 1e-6


@pytest.mark.parametrize("name", ["1", "2", "3", "3-url"])
def test_an_older_recording_has_no_figure(name):
    recording = specprof.load(FIXTURES / f"format-{name}.specprof")
    assert analyse(recording).cpu == Absent(Why.CPU_NOT_SAMPLED())


def test_a_real_server_beside_four_busy_loops_is_starved():
    cpu = analyse(specprof.load(CASES / "verdicts/starved_now.specprof")).cpu
    assert (cpu.is_starved, cpu.allowed_cores) == (True, 1)
    assert cpu.waited_share.value == pytest.approx(0.82, abs=0.01)


def test_runs_that_waited_differently_do_not_compare(record):
    quiet, starved = (record([second(ran_ms=400, waited_ms=ms)] * 4) for ms in (20, 500))

    notice = "A waited for a CPU core for about 2% of its time and B for 50%"
    assert notice in " ".join(comparison_json(compare(quiet, starved))["notices"])
    assert comparison_json(compare(quiet, quiet))["notices"] == []


def test_a_baseline_that_waited_less_widens_the_speed_up(record):
    starved = record([second(ran_ms=400, waited_ms=500)] * 4)
    plain = replace(STEP, drafted=0, accepted=0, draft_ms=0, verify_ms=24.5)
    quiet = record([second(ran_ms=250, waited_ms=0)] * 10, step=plain, method=None)

    report = as_json(analyse(starved, quiet))

    assert report["intervals"]["speedup"] == pytest.approx([0.75, 1.5], abs=0.01)
    assert report["verdict"]["pays"] is None
    assert "the runs drifted: this run waited for a CPU core" in report["verdict"]["summary"]


def test_a_cpu_limit_that_causes_the_wait_is_advised_on_with_its_value(record):
    waits = {"ran_ms": 400, "waited_ms": 500, "limit_millicores": 1500}
    for throttled_ms, action in ((480, "CPU limit from 1.5 to 3 cores"), (0, "Keep other work")):
        recording = record([second(throttled_ns=throttled_ms * MS, **waits)] * 4)
        verdict = as_json(analyse(recording))["verdict"]
        assert verdict["limit"] == "host"
        assert action in verdict["answer"]["action"]
