"""Faults, damage and odd text: the dashboard goes on, since its end would end the recording."""

import pytest

import specprof
from specprof.analysis.references import References
from specprof.session.analyser import Analyser
from specprof.session.dashboard import RecordingFeed
from specprof.tui import tabbed_view
from specprof.tui.tabs.steps import tab as steps
from specprof.tui.tabs.what_if import WhatIfTab
from tests.support.dashboard import data_of, driven, feed_of, piloted, saved
from tests.support.recordings import Step, write_recording

ANALYSER = Analyser(None, References())


def fail(*arguments):
    raise MemoryError("planted")


@pytest.mark.lengthy
@pytest.mark.parametrize(
    ("owner", "name", "keys"),
    [
        (RecordingFeed, "export", "e"),
        (WhatIfTab, "press", "5g"),
        (WhatIfTab, "follow", "w"),
        (WhatIfTab, "draw", "5"),
        (tabbed_view, "_status_line", "2"),
    ],
    ids=["export", "key", "new figures", "tab", "frame"],
)
@piloted
async def test_a_fault_is_shown_and_the_dashboard_goes_on(path, monkeypatch, owner, name, keys):
    async with driven(saved(feed_of(write_recording(path, [Step()] * 30)))) as screen:
        monkeypatch.setattr(owner, name, fail)
        await screen.press(*keys)
        assert "it failed with MemoryError('planted')" in screen.words
        monkeypatch.undo()
        await screen.press("3")
        assert "[3 Proposer]" in screen.words


@piloted
async def test_a_recording_that_lost_its_end_shows_what_the_report_does(path):
    whole = write_recording(path, [Step(calls=1)] * 400, block_steps=2).read_bytes()
    path.write_bytes(whole[: len(whole) * 3 // 4])
    recording = specprof.load(path)
    report = ANALYSER(recording)
    async with driven(saved(RecordingFeed(path, ANALYSER, "", (recording, report)))) as screen:
        await screen.press("w")
        for phrase in ("The file is damaged", f" {report.steps} steps", "now 300.0"):
            assert phrase in screen.words
        assert "Cannot show" not in screen.words
        assert "Window" not in screen.words


@piloted
async def test_a_files_name_cannot_steer_the_terminal(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    feed = RecordingFeed(write_recording(path, [Step()]), ANALYSER, "a\x1b[2Jb")
    async with driven(saved(feed)) as screen:
        await screen.press("e")
        assert "Wrote a [2Jb.json.gz" in screen.text


def test_steps_that_a_held_key_passes_are_not_read(path, monkeypatch):
    waiting, read = [], []
    monkeypatch.setattr(steps, "step_timeline", lambda recording, step: read.append(step))
    tab = steps.StepsTab(lambda work, then: waiting.append(lambda: then(work())))
    tab.follow(data_of(write_recording(path, [Step()] * 30)))
    waiting.pop()()
    for key in ("enter", "down", "down", "down"):
        tab.press(key)
    for work in waiting:
        work()
    assert read == [26]
