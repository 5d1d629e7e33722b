"""The figures behind the dashboard's tabs, against known steps and against the report."""

from dataclasses import replace

import numpy as np
import pytest

import specprof
from specprof.analysis.observe.runs import numbered_run
from specprof.analysis.references import References
from specprof.analysis.series.scenario import ACCEPTANCE, DRAFT_LENGTH, LINK_LATENCY
from specprof.analysis.series.step_timeline import step_timeline
from specprof.collectors.assembly.assembler import Assembler
from specprof.model.facts import Facts
from specprof.recording import reader
from specprof.recording.writer import Writer
from specprof.session.analyser import Analyser
from specprof.session.dashboard import RecordingFeed
from tests.support.dashboard import data_of, feed_of, slow_link_steps, write_log
from tests.support.gpu_recordings import GpuStep, write_gpu_recording
from tests.support.recordings import MS, PLAIN, Step, accepting, write_recording
from tests.support.traces import Model

SLOW = Step(draft_ms=2, transfer_ms=10, wait_ms=1, accepted=1)
SOMETIMES = [replace(SLOW, draft_ms=0.1, verify_ms=6, drafted=0, accepted=0), SLOW] * 30
SOURCES = {
    "steps": lambda path: write_recording(path, slow_link_steps(4), method="eagle"),
    "few drafts": lambda path: write_recording(path, SOMETIMES),
    "deep drafts": lambda path: write_recording(
        path, accepting(replace(SLOW, drafted=12), 0, 1, 2), draft_depth=12
    ),
    "burst": lambda path: write_gpu_recording(path, [GpuStep(accepted=1)] * 40, Model(), ranks=2),
    "log": write_log,
}


@pytest.mark.lengthy
@pytest.mark.parametrize("source", SOURCES)
def test_the_what_if_model_agrees_with_the_report(path, source):
    good = References(acceptance=0.75, link_latency_us=15)
    data = RecordingFeed(SOURCES[source](path), Analyser(None, good), "").read(None)
    model, report = data.scenarios, data.report
    assert model.predict({}).tokens_per_s == report.budget.tokens_per_s
    for knob, cause in ((ACCEPTANCE, "proposer"), (LINK_LATENCY, "interconnect")):
        if (price := report.what_if[cause]) is None:
            assert (source, model.knobs[knob].values) == ("log", ())
            continue
        then = model.predict({knob: model.knobs[knob].good})
        assert price.gain > 1.1
        assert (then.gain, then.tokens_per_s) == pytest.approx((price.gain, price.tokens_per_s))
        assert not then.extrapolations
    assert bool(report.by_draft_length) == (source != "log")
    for row in report.by_draft_length or []:
        then = model.predict({DRAFT_LENGTH: row.k})
        assert then.tokens_per_s == pytest.approx(row.tokens_per_s)
        rates = [gain * report.budget.tokens_per_s for gain in then.gain_range]
        assert rates == pytest.approx(row.tokens_per_s_range)
        assert not then.extrapolations


def test_beyond_what_was_seen_it_says_that_it_extrapolates(path):
    # Each position is accepted half as often as the one before.
    steps = accepting(SLOW, 0, 0, 0, 0, 1, 1, 2, 3)
    model = data_of(write_recording(path, steps, method="eagle")).scenarios
    longer = model.predict({DRAFT_LENGTH: 5})
    assert longer.tokens_per_step == pytest.approx(2 - 1 / 32)
    assert longer.step_ms >= model.step_ms + 2 * 2 / 3  # two more passes of the drafter
    slower = model.predict({LINK_LATENCY: 2000})
    assert slower.step_ms == pytest.approx(model.step_ms + 10, abs=0.01)  # ten calls of 1 ms
    both = model.predict({ACCEPTANCE: 1.0, LINK_LATENCY: 500})
    assert (both.tokens_per_step, both.step_ms) == pytest.approx((4, model.step_ms - 5), abs=0.01)
    assert all(then.extrapolations for then in (longer, slower, both))


@pytest.mark.lengthy
@pytest.mark.parametrize("source", SOURCES)
def test_the_history_adds_up_to_the_report(path, source):
    data = data_of(SOURCES[source](path))
    history, budget = data.history, data.report.budget
    parts_ms = {name: ms for name, ms in budget.parts_ms.items() if ms is not None}
    assert {name: s.at(1)[0] for name, s in history.parts_ms.items()} == pytest.approx(parts_ms)
    assert history.tokens_per_s.at(1) == pytest.approx([budget.tokens_per_s])
    tokens_per_step = data.report.acceptance.tokens_per_step
    assert history.tokens_per_step.at(1) == pytest.approx([tokens_per_step])


def test_the_history_shows_when_the_link_slowed(path):
    steps = [SLOW] * 20 + [replace(SLOW, transfer_ms=30)] * 20
    transfer = data_of(write_recording(path, steps)).history.parts_ms["transfer"]
    assert transfer.at(4) == pytest.approx([10, 10, 30, 30])
    assert transfer.at(100) == pytest.approx([10] * 50 + [30] * 50)


def test_a_step_has_its_own_budget_and_absent_times_sort_last(path):
    steps = [SLOW] * 5 + [replace(SLOW, transfer_ms=30), replace(SLOW, measured=0), SLOW]
    listed = data_of(write_recording(path, steps)).steps
    row = {name: values[5] for name, values in listed.columns.items()}
    known = {"draft": 2, "verify": 9, "transfer": 30, "rank_wait": 1, "sample": 0.2, "host": 0.2}
    assert {name: row[name] for name in known} == pytest.approx(known)
    assert listed.order("transfer", True)[[0, -1]].tolist() == [5, 6]
    assert listed.order("transfer", False)[[-2, -1]].tolist() == [5, 6]


def test_no_step_shows_an_estimate_as_its_own_time(path):
    data = data_of(SOURCES["burst"](path))
    assert data.report.budget.parts_ms["transfer"]
    assert "transfer" not in data.steps.largest
    assert data.steps.largest["verify"] == 26


def test_transfer_and_wait_by_rank_and_by_size(path):
    use = data_of(write_recording(path, [SLOW] * 30)).link_use
    assert [(each.transfer_ms, each.wait_ms) for each in use.by_rank] == [(10, 2), (10, 0)]
    assert use.last_rank.rank == 1
    (size,) = use.by_size
    assert (size.bytes, size.calls, size.transfer_us, size.wait_us) == (10_000, 10, 1000, 100)
    assert size.good_us == pytest.approx(10.1)
    assert not use.transfer_is_upper_bound


def test_with_a_rank_missing_transfer_is_a_bound_and_no_rank_is_blamed(path):
    data = data_of(write_recording(path, [SLOW] * 30, seen_ranks=1))
    assert data.link_use.transfer_is_upper_bound
    assert not data.link_use.has_wait
    assert data.link_use.last_rank is None
    assert data.steps.bounds == {"transfer": "≤", "rank_wait": "≥"}
    assert data.scenarios.predict({LINK_LATENCY: 10}).bound == "≤"


def test_a_timeline_has_each_ranks_parts(path):
    timeline = step_timeline(specprof.load(write_recording(path, [PLAIN] * 30 + [SLOW])), 30)
    shared = {"draft": 2, "transfer": 10, "sample": 0.2, "host": 0.2}
    waiting, last = (lane.totals_ms for lane in timeline.lanes)
    assert waiting == pytest.approx(shared | {"verify": 8, "rank_wait": 2})
    assert last == pytest.approx(shared | {"verify": 10})
    assert timeline.lanes[0].shares(0, timeline.length_ms, 7).sum(axis=0) == pytest.approx(1)


def test_a_timeline_takes_a_bursts_collectives_and_no_launch_times(tmp_path):
    burst = step_timeline(specprof.load(SOURCES["burst"](tmp_path / "burst")), 22)
    assert burst.is_profiled
    assert burst.lanes[0].totals_ms["transfer"] == pytest.approx(16, abs=0.1)
    untimed = write_recording(tmp_path / "untimed", [Step(measured=0)] * 3)
    assert not step_timeline(specprof.load(untimed), 1).lanes


def test_a_time_window_holds_the_latest_steps(path, monkeypatch):
    monkeypatch.setattr(reader, "FIRST_GUESS_ROWS", 3)
    each_100_ms = Step(verify_ms=99)
    feed = feed_of(
        write_recording(path, [each_100_ms] * 150 + [replace(each_100_ms, accepted=0)] * 101)
    )
    assert feed.read(10).report.steps == 101
    assert feed.read(10).report.acceptance.tokens_per_step == 1
    assert feed.read(60).report.steps == feed.read(None).report.steps == 251


def test_a_time_window_ends_with_the_chosen_run_of_a_log(path):
    analyser, first = (
        Analyser(None, References()),
        numbered_run(specprof.load(write_log(path, 2)), 1),
    )
    data = RecordingFeed(path, analyser, "", (first, analyser(first))).read(10)
    assert data.steps.numbers.tolist() == [10, 11]
    assert np.allclose(data.steps.columns["accept_length"], [1.75, 1.8])


def test_nothing_is_analysed_again_until_the_file_grows(path):
    writer = Writer(path)
    feed, close = feed_of(path), writer.close
    writer.close = lambda: None
    write_recording(path, [], writer=writer)
    assert feed.read(60) is feed.read(60)
    write_recording(path, [Step()] * 30, writer=writer)
    assert feed.read(60).report.steps == 30
    close()


def test_the_last_steps_times_are_read_when_they_come_late(path):
    assembler, writer, feed = Assembler(), Writer(path), feed_of(path)
    assembler.rank_count = 1
    assembler.add_counts(Step().counts(0, MS))
    writer.append(assembler.take(), Facts(ranks=1))
    assert feed.read(60).report.budget is None
    assembler.add_timing(0, Step().timing(0, MS, 0, 1))
    writer.append(assembler.take(), Facts(ranks=1))
    assert feed.read(60).report.budget.step_ms == 10
    writer.close()
