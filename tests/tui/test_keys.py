"""The dashboard's keys and styles, with Textual's pilot."""

import gzip
import json
import threading
from dataclasses import replace

import pytest
from rich.color import Color

from specprof.errors import SpecprofError
from specprof.model.commands import CommandStage, KernelBurst
from specprof.model.state import State
from specprof.tui import app as app_module
from specprof.tui.app import Dashboard
from specprof.tui.command_keys import LiveDashboard
from specprof.tui.drawing import marks
from tests.support.collector import ScriptedCollector
from tests.support.dashboard import (
    SIZES,
    data_of,
    driven,
    feed_of,
    piloted,
    saved,
    write_log,
    write_slow_link,
)
from tests.support.gpu_recordings import GpuStep, write_gpu_recording
from tests.support.recordings import PLAIN, Step, write_recording

pytestmark = pytest.mark.lengthy
SLOW_LINK = [Step(transfer_ms=20.1, accepted=1)] * 30
TOUR = ["1", "2", "enter", "plus", "3", "4", "5", "right", "down", "right", "down", "left", "6"]
RECORDING = {"status": lambda: "recording", "state": lambda: State.RECORDING}


class Scripted:
    """A feed whose figures a test swaps, and whose reads and exports it can hold up."""

    def __init__(self, data):
        self.data, self.reads, self.may_go_on = data, 0, threading.Event()
        self.may_go_on.set()

    def read(self, window_s):
        self.reads += 1
        self.may_go_on.wait(60)
        if isinstance(self.data, Exception):
            raise self.data
        return self.data

    def export(self, data, advance):
        while True:
            advance(1, 4)
            threading.Event().wait(0.01)


@pytest.fixture
def quick(monkeypatch):
    monkeypatch.setattr(app_module, "REFRESH_S", 0.05)


@pytest.mark.parametrize("size", SIZES)
@piloted
async def test_the_first_screen_is_whole_at_every_size(path, size):
    feed = Scripted(data_of(write_recording(path, SLOW_LINK), 82.0))
    async with driven(Dashboard(feed, lambda: "a status"), size) as screen:
        for phrase in [
            "Helping: No. It gives 0.81x",
            "Limit: The interconnect",
            "now 66.7",
            "plain 82.0",
            "break-even 2.46",
            "transfer 67%",
            "transfer 20.10 ms",
            "1 100% ▆",
            "~1.27x, to ~84.4 tok/s",
            "~3.00x, to ~200.0 tok/s",
            "q Quit",
        ]:
            assert phrase in screen.words
        for key in TOUR:
            await screen.press(key)
            assert "Cannot show" not in screen.words


@pytest.mark.parametrize(
    ("write", "size"),
    [
        (lambda path: write_recording(path, []), (80, 24)),
        (lambda path: write_recording(path, [PLAIN] * 30, ranks=1, method=None), (80, 24)),
        (lambda path: write_recording(path, [Step(measured=0)] * 30), (80, 24)),
        (lambda path: write_log(path, runs=2), (80, 24)),
        (write_slow_link, (40, 10)),
        (write_slow_link, (12, 5)),
    ],
    ids=["empty", "speculation off", "no phases", "log", "small", "tiny"],
)
@piloted
async def test_every_tab_has_something_to_say(path, write, size):
    async with driven(saved(feed_of(write(path))), size) as screen:
        for key in TOUR:
            await screen.press(key)
            assert "Cannot show" not in screen.words
            assert size[1] < 10 or screen.text.splitlines()[2].strip()


@piloted
async def test_steps_sort_and_one_opens_and_zooms(path):
    steps = [*SLOW_LINK[:7], Step(transfer_ms=50), *SLOW_LINK]
    async with driven(saved(feed_of(write_recording(path, steps)))) as screen:
        await screen.press("tab", "left", "left", "left", "left")
        assert "▼transfer" in screen.words
        assert screen.line("▸").startswith("▸ 7 ")
        await screen.press("enter")
        assert "step 7, decode: 59.90 ms" in screen.words
        assert screen.line("rank 1").count("▚") == pytest.approx(71 * 50 / 59.9, abs=1)
        await screen.press("plus", "plus", *["right"] * 6)
        assert "55 ms" in screen.words
        assert screen.line("rank 1").count("█") == pytest.approx(71 * 9 / 15, abs=1)
        await screen.press("down")
        assert "step 0, decode: 30.00 ms" in screen.words
        await screen.press("escape", "r", "end")
        assert screen.line("▸").startswith("▸ 7 ")


@piloted
async def test_the_knobs_give_the_reports_what_ifs_and_mark_extrapolation(path):
    async with driven(saved(feed_of(write_recording(path, SLOW_LINK)))) as screen:
        await screen.press("5", "down", "g")
        assert screen.line("what if").startswith("what if ~84.4 ~1.27x ~2.53 tokens")
        await screen.press("t", "down", "g")
        assert screen.line("what if").startswith("what if ~200.0 ~3.00x")
        assert "Extrapolated" not in screen.words
        await screen.press("t", "right")
        assert "Extrapolated: no link this slow" in screen.words


@piloted
async def test_long_pages_scroll_and_help_closes(path):
    async with driven(saved(feed_of(write_slow_link(path)))) as screen:
        await screen.press("shift+tab")
        assert "[6 Findings]" in screen.words
        assert "more" in screen.line("Quit")
        await screen.press("end")
        assert "more" not in screen.line("Quit")
        assert "add --baseline-tps N" in screen.words
        await screen.press("question_mark")
        assert "Choose a tab" in screen.words
        await screen.press("escape")
        assert "[6 Findings]" in screen.words


@piloted
async def test_the_window_changes_the_figures_and_what_is_exported(path, monkeypatch):
    monkeypatch.chdir(path.parent)
    each_100_ms = Step(verify_ms=99)
    write_recording(path, [each_100_ms] * 30 + [replace(each_100_ms, accepted=0)] * 101)
    (path.parent / "run.json.gz").write_text("mine")
    async with driven(saved(feed_of(path))) as screen:
        await screen.press("w", "e")
        assert "the last 101 steps" in screen.words
        assert "now 1.00" in screen.words
        assert "Wrote run-1.json.gz" in screen.words
    assert (path.parent / "run.json.gz").read_text() == "mine"
    events = json.loads(gzip.decompress((path.parent / "run-1.json.gz").read_bytes()))
    steps = {event["args"]["step"] for event in events["traceEvents"] if event["name"] == "step"}
    assert steps == set(range(30, 131))


@piloted
async def test_an_export_shows_progress_and_ends_by_key_or_with_the_app(path):
    feed = Scripted(data_of(write_recording(path, SLOW_LINK)))
    async with driven(saved(feed)) as screen:
        await screen.pilot.press("e")
        await screen.wait_for("Exporting: 25%")
        await screen.press("e")
        assert "cancelled" in screen.words
        await screen.pilot.press("e")
        await screen.wait_for("Exporting: 25%")


@piloted
async def test_pause_freezes_and_the_cursor_stays_on_its_step(tmp_path, quick):
    short, long = (data_of(write_recording(tmp_path / f"{n}", SLOW_LINK * n)) for n in (1, 2))
    feed = Scripted(short)
    async with driven(Dashboard(feed, **RECORDING)) as screen:
        await screen.press("2", "down", "p")
        feed.data, reads = long, feed.reads
        await screen.pilot.pause(0.3)
        assert (feed.reads, screen.line("steps:").split()[2:5]) == (reads, ["2", "of", "30,"])
        await screen.press("p")
        await screen.wait_for("32 of 60")
        assert screen.line("▸").startswith("▸ 28 ")


@piloted
async def test_keys_work_while_the_analysis_runs_and_after_it_fails(path, quick):
    feed = Scripted(data := data_of(write_recording(path, SLOW_LINK)))
    async with driven(Dashboard(feed, **RECORDING)) as screen:
        feed.may_go_on.clear()
        while not screen.app._reading.locked():
            await screen.pilot.pause(0.02)
        await screen.pilot.press("3")
        await screen.wait_for("[3 Proposer]")
        feed.data = SpecprofError("the disk is gone")
        feed.may_go_on.set()
        await screen.wait_for("Cannot show the figures: the disk is gone")
        assert "accept length 2.00" in screen.words
        feed.data = replace(data, report=replace(data.report, steps=31))
        await screen.wait_for("31 steps")
        assert "Cannot show" not in screen.words


@piloted
async def test_a_burst_is_asked_for_and_offered_once(path):
    collector = ScriptedCollector(KernelBurst)
    feed = Scripted(data_of(write_recording(path, SLOW_LINK)))
    async with driven(LiveDashboard(collector, feed, **RECORDING)) as screen:
        await screen.press("k", "3", "n")
        assert (collector.statuses, "[1 Overview]" in screen.words) == ([], True)
        await screen.press("k", "y")
        assert collector.runners[KernelBurst].command.steps == 20
        assert "Kernel burst" not in screen.words
        collector.runners[KernelBurst].tell(CommandStage.DONE, "20 steps measured", has_run=True)
        await screen.wait_for("! burst: 20 steps measured")
        await screen.press("1")
        assert "burst" not in screen.words


@piloted
async def test_text_from_a_server_is_not_markup(path):
    texts = {"model": "[bold]x", "method": "[/nope]", "notices": ["[link=y]z[/]"]}
    write_recording(path, [Step()] * 30, **texts)
    async with driven(saved(feed_of(path)), SIZES[1]) as screen:
        await screen.press("6")
        assert "[bold]x, [/nope]" in screen.words
        assert "[link=y]z[/]" in screen.words


@piloted
async def test_catch_up_and_single_drafters_are_shown(path):
    step = Step(draft_ms=5, catch_up_ms=3, drafters=((0, 1, 2_000_000, 1, 3, 2),))
    write_recording(path, [step] * 30, drafters=["small"])
    async with driven(saved(feed_of(path)), SIZES[1]) as screen:
        await screen.press("3")
        assert "proposing 2.00 ms, catch-up 3.00 ms" in screen.words
        assert "small: 60 of 90 accepted, in 30 drafts" in screen.words


@piloted
async def test_measured_estimated_and_absent_look_different_in_the_terminals_own_colours(path):
    write_gpu_recording(path, [GpuStep(accepted=1)] * 30, ranks=2)
    async with driven(saved(feed_of(path))) as screen:
        styles = [screen.style_of(text) for text in ("26.00 ms", "~1.27x", "transfer not measured")]
    looks = [(bool(style.italic), bool(style.dim)) for style in styles]
    assert looks == [(False, False), (True, False), (True, True)]
    assert all(style.color.is_default and style.bgcolor.is_default for style in styles)


def luminance(colour):
    channels = Color.parse(colour).triplet.normalized
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2]


def contrast(one, other):
    darker, lighter = sorted(luminance(colour) + 0.05 for colour in (one, other))
    return lighter / darker


def test_every_part_shows_on_black_and_on_white_and_has_its_own_pattern():
    for part, colour in marks.COLOURS.items():
        assert min(contrast(colour, "#000000"), contrast(colour, "#ffffff")) > 2
        assert contrast(*marks.ink(part).split(" on ")) > 4.5
    assert len(set(marks.PATTERNS.values())) == len(marks.COLOURS)
