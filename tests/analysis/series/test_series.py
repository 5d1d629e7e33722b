"""The figures behind the dashboard's tabs, against known steps and against the report."""

from dataclasses import replace

import numpy as np
import pytest

import specprof
from specprof.analysis.observe.runs import numbered_run
from specprof.analysis.references import References
from specprof.analysis.report import analyse
from specprof.analysis.series.scenario import ACCEPTANCE, DRAFT_LENGTH, LINK_LATENCY
from specprof.analysis.series.step_list import list_steps
from specprof.analysis.series.step_timeline import step_timeline
from specprof.collectors.assembly.assembler import Assembler
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Bound, measured
from specprof.recording import reader
from specprof.recording.writer import Writer
from specprof.session.analyser import Analyser
from specprof.session.dashboard import RecordingFeed
from tests.support.dashboard import data_of, feed_of, slow_link_steps, write_log
from tests.support.figures import values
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
        if (price := report.what_if[cause]) is model.knobs[knob]:
            assert (source, type(price)) == ("log", Absent)
            continue
        then = model.predict({knob: model.knobs[knob].good})
        assert price.gain.value > 1.1
        assert then.gain.value == pytest.approx(price.gain.value)
        assert then.tokens_per_s.value == pytest.approx(price.tokens_per_s.value)
        assert not then.extrapolations
    for row in report.draft_lengths.rows:
        then = model.predict({DRAFT_LENGTH: row.k})
        assert then.tokens_per_s.value == pytest.approx(row.tokens_per_s.value)
        rates = [gain * report.budget.tokens_per_s.value for gain in then.gain.interval]
        if row is not report.draft_lengths.today:
            assert rates == pytest.approx(row.tokens_per_s.interval)
        assert not then.extrapolations


def test_beyond_what_was_seen_it_says_that_it_extrapolates(path):
    # Each position is accepted half as often as the one before.
    steps = accepting(SLOW, 0, 0, 0, 0, 1, 1, 2, 3)
    model = data_of(write_recording(path, steps, method="eagle")).scenarios
    today_ms = model.predict({}).step_ms.value
    longer = model.predict({DRAFT_LENGTH: 5})
    assert longer.tokens_per_step.value == pytest.approx(2 - 1 / 32, abs=0.005)
    assert longer.step_ms.value >= today_ms + 2 * 2 / 3  # two more passes of the drafter
    slower = model.predict({LINK_LATENCY: 2000})
    assert slower.step_ms.value == pytest.approx(today_ms + 10, abs=0.01)  # ten calls of 1 ms
    both = model.predict({ACCEPTANCE: 1.0, LINK_LATENCY: 500})
    assert both.tokens_per_step.value == pytest.approx(4, abs=0.01)
    assert both.step_ms.value == pytest.approx(today_ms - 5, abs=0.01)
    assert all(then.extrapolations for then in (slower, both))
    assert longer.gain.interval[0] < longer.gain.value < longer.gain.interval[1]


@pytest.mark.lengthy
@pytest.mark.parametrize("source", SOURCES)
def test_the_history_adds_up_to_the_report(path, source):
    data = data_of(SOURCES[source](path))
    history, budget = data.history, data.report.budget
    parts_ms = {name: ms for name, ms in values(budget.parts_ms).items() if ms is not None}
    whole = {name: slices.at(1)[0] for name, slices in history.parts_ms.items()}
    assert values(whole) == pytest.approx(parts_ms)
    assert all(whole[name].is_estimate == budget.parts_ms[name].is_estimate for name in whole)
    assert history.tokens_per_s.at(1).values == pytest.approx([budget.tokens_per_s.value])
    tokens_per_step = data.report.acceptance.tokens_per_step
    assert history.tokens_per_step.at(1).values == pytest.approx([tokens_per_step.value])


def test_the_history_shows_when_the_link_slowed(path):
    steps = [SLOW] * 20 + [replace(SLOW, transfer_ms=30)] * 20
    transfer = data_of(write_recording(path, steps)).history.parts_ms["transfer"]
    assert transfer.at(4).values == pytest.approx([10, 10, 30, 30])
    assert transfer.at(100).values == pytest.approx([10] * 50 + [30] * 50)


def test_a_step_has_its_own_budget_and_absent_times_sort_last(path):
    steps = [SLOW] * 5 + [replace(SLOW, transfer_ms=30), replace(SLOW, measured=0), SLOW]
    listed = data_of(write_recording(path, steps)).steps
    row = {name: column[5].value for name, column in listed.columns.items()}
    known = {"draft": 2, "verify": 9, "transfer": 30, "rank_wait": 1, "sample": 0.2, "host": 0.2}
    assert {name: row[name] for name in known} == pytest.approx(known)
    assert listed.order("transfer", True)[[0, -1]].tolist() == [5, 6]
    assert listed.order("transfer", False)[[-2, -1]].tolist() == [5, 6]


def test_a_step_that_a_damaged_file_repeats_is_listed_once(path):
    recording = specprof.load(write_recording(path, [SLOW] * 3))
    recording.steps = recording.steps.iloc[[0, 1, 1, 2]].reset_index(drop=True)
    listed = list_steps(analyse(recording))
    assert listed.numbers.tolist() == [0, 1, 2]
    assert listed.columns["transfer"].values == pytest.approx([10] * 3)


def test_no_step_shows_an_estimate_as_its_own_time(path):
    data = data_of(SOURCES["burst"](path))
    assert data.report.budget.parts_ms["transfer"].value
    assert "transfer" not in data.steps.largest
    assert data.steps.largest["verify"] == measured(26)


def test_transfer_and_wait_by_rank_and_by_size(path):
    ranks = data_of(write_recording(path, [SLOW] * 30)).report.ranks
    use = ranks.link_use
    assert [each.transfer_ms for each in use.by_rank] == [measured(10)] * 2
    assert [each.wait_ms for each in use.by_rank] == [measured(2), measured(0)]
    assert [late.ranks for late in ranks.waited_for] == [[1]]
    (size,) = use.by_size
    figures = [size.bytes, size.calls, size.transfer_us, size.wait_us]
    assert figures == list(map(measured, (10_000, 10, 1000, 100)))
    assert size.good_us.value == pytest.approx(10.1)


def test_with_a_rank_missing_transfer_is_a_bound_and_no_rank_is_blamed(path):
    data = data_of(write_recording(path, [SLOW] * 30, seen_ranks=1))
    (only,) = data.report.ranks.link_use.by_rank
    assert (only.transfer_ms.bound, only.wait_ms.value) == (Bound.AT_MOST, None)
    assert not data.report.ranks.waited_for
    bounds = {name: column.bound for name, column in data.steps.columns.items() if column.bound}
    assert bounds == {"transfer": Bound.AT_MOST, "rank_wait": Bound.AT_LEAST}
    assert data.scenarios.predict({LINK_LATENCY: 10}).gain.bound is Bound.AT_MOST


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
    assert feed.read(10).report.acceptance.tokens_per_step.value == 1
    assert feed.read(60).report.steps == feed.read(None).report.steps == 251


def test_a_time_window_ends_with_the_chosen_run_of_a_log(path):
    analyser, first = (
        Analyser(None, References()),
        numbered_run(specprof.load(write_log(path, 2)), 1),
    )
    data = RecordingFeed(path, analyser, "", (first, analyser(first))).read(10)
    assert data.steps.numbers.tolist() == [10, 11]
    assert np.allclose(data.steps.columns["accept_length"].values, [1.75, 1.8])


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
    assert feed.read(60).report.budget.step_ms.value is None
    assembler.add_timing(0, Step().timing(0, MS, 0, 1))
    writer.append(assembler.take(), Facts(ranks=1))
    assert feed.read(60).report.budget.step_ms.value == 10
    writer.close()
