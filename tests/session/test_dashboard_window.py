"""The span of time that the dashboard shows."""

from dataclasses import replace

import pytest

import specprof
from specprof.analysis.diagnose.limit import WhyUnknown
from specprof.analysis.references import References
from specprof.recording.excerpts import excerpt_of
from specprof.records import StepKind
from specprof.session import dashboard
from specprof.session.analyser import Analyser
from specprof.session.dashboard import RecordingFeed
from tests.support.dashboard import driven, feed_of, piloted, saved, write_log
from tests.support.logs import vllm_run
from tests.support.recordings import Step, write_recording
from tests.support.terminal import in_terminal

SECOND = Step(verify_ms=999)
PREFILL = replace(SECOND, kind=StepKind.PREFILL)


def viewing(path, time_range_s=None):
    recording = excerpt_of(specprof.load(path), time_range_s)
    analyser = Analyser(None, References())
    return RecordingFeed(path, analyser, "", (recording, analyser(recording)))


def test_a_window_with_too_few_steps_is_widened_until_it_has_enough(path):
    feed = feed_of(write_recording(path, [SECOND] * 300))
    assert (feed.read(10).report.steps, feed.read(10).widened_to_s) == (100, 99)
    assert feed.read(10).report.verdict.priced.why_unknown is not WhyUnknown.TOO_FEW_STEPS
    assert (feed.read(150).report.steps, feed.read(150).widened_to_s) == (151, None)
    assert feed.read(None).widened_to_s is None


def test_only_decode_steps_count(path):
    data = feed_of(write_recording(path, [SECOND] * 300 + [PREFILL] * 150)).read(120)
    assert data.report.budget.steps >= dashboard.ENOUGH_STEPS


def test_widening_ends_with_all_that_there_is(path):
    feed = feed_of(write_recording(path, [SECOND] * 30))
    assert (feed.read(10).report.steps, feed.read(10).widened_to_s) == (30, 29)
    assert feed.read(60).widened_to_s is None


def test_widening_gives_up_where_no_step_is_timed(path, monkeypatch):
    monkeypatch.setattr(dashboard, "MOST_WIDENED_ROWS", 100)
    assert feed_of(write_recording(path, [PREFILL] * 300)).read(10).report.steps == 100


@pytest.mark.parametrize("feed", [feed_of, viewing])
def test_windows_of_few_steps_are_widened_too(path, feed):
    few = {"request_steps": 30, "drafts": 30, "drafted": 90, "accepted": 30}  # 15 steps
    data = feed(write_log(path, changes=[few])).read(10)
    assert (data.steps.numbers.tolist(), data.widened_to_s) == (list(range(4, 12)), 70)


def test_a_window_stays_inside_from_and_to(path):
    feed = viewing(write_recording(path, [SECOND] * 400), (50, 250))
    for window_s, first in ((10, 150), (120, 129), (600, 50), (None, 50)):
        report = feed.read(window_s).report
        assert report.seen.recording.steps["step"].tolist() == list(range(first, 250))
        assert (report.excerpt.from_s, report.excerpt.to_s) == (first, 250)


@piloted
async def test_the_title_says_how_far_the_window_was_widened(path):
    write_recording(path, [Step(verify_ms=1799)] * 150)
    async with driven(saved(viewing(path))) as screen:
        await screen.press("w")
        await screen.wait_for("window widened to 3.0 min")


@pytest.mark.process
def test_view_shows_a_range_of_a_log_and_exports_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "run.log").write_text(vllm_run())
    with in_terminal("view", "run.log", "--from", 20, "--to", 50, size=(100, 30)) as terminal:
        terminal.wait_for("3 windows between 20 and 50 s of 70 s")
        terminal.press("w")
        terminal.wait_for("2 windows between 30 and 50 s of 70 s")
        terminal.press("e")
        terminal.wait_for("Wrote run.json.gz")
        terminal.press("q")
        assert terminal.exit_code() == 0
