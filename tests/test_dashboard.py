"""The dashboard: on saved data, and live in a terminal."""

import asyncio
import os
import signal

import pytest

import specprof
from specprof.analysis.report import analyse
from specprof.samples.traffic import send
from specprof.tui.app import Dashboard
from tests.support import cli
from tests.support.machine import needs_injector
from tests.support.recordings import Step, write_recording
from tests.support.terminal import in_terminal


def screen_of(path, size=(80, 24), baseline=None):
    report = analyse(specprof.load(path), baseline)

    async def show():
        app = Dashboard(lambda: report, lambda: "a status", is_live=False)
        async with app.run_test(size=size) as pilot:
            await app.workers.wait_for_complete()
            await pilot.pause()
            return "\n".join(strip.text for strip in app.screen._compositor.render_strips())

    return asyncio.run(show())


@pytest.mark.parametrize("size", [(80, 24), (160, 48)])
def test_the_first_screen_has_the_verdict_rate_budget_acceptance_and_what_ifs(path, size):
    write_recording(path, [Step(transfer_ms=20.1, accepted=1)] * 30)
    words = " ".join(screen_of(path, size, baseline=82.0).split())
    for phrase in [
        "Speculation gives 0.81x",
        "tok/s 66.7",
        "tokens per step 2.00",
        "transfer 20.10 ms 67% █",
        "position 1 100% █",
        "position 2 0%",
        "good proposer (estimate)",
        "1.27x, 84.4 tok/s",
        "3.00x, 200.0 tok/s",
        "Quit",
    ]:
        assert phrase in words


def test_absent_figures_say_so(path):
    write_recording(path, [Step(measured=0)] * 30, absent={"verify": "it is on a GPU"})
    words = " ".join(screen_of(path, (120, 48)).split())
    assert "transfer not measured" in words
    assert "verify: it is on a GPU" in words


def test_catch_up_and_single_drafters_are_shown(path):
    step = Step(draft_ms=5, catch_up_ms=3, drafters=((0, 1, 2_000_000, 1, 3, 2),))
    write_recording(path, [step] * 30, drafters=["small"])
    words = " ".join(screen_of(path, (120, 48)).split())
    assert "proposing 2.00 ms, catch-up 3.00 ms" in words
    assert "small: 60 of 90 accepted, in 30 drafts" in words


def test_an_empty_recording(path):
    assert "0 decode steps were timed" in screen_of(write_recording(path, []))


def test_text_from_a_server_is_not_markup(path):
    write_recording(path, [Step()] * 30, model="[bold]x[/nope]", notices=["[link=y]z[/]"])
    screen = screen_of(path, (120, 48))
    assert "[bold]x[/nope]" in screen
    assert "[link=y]z[/]" in screen


def test_view_opens_a_file_and_quits(path):
    with in_terminal("view", write_recording(path, [Step()] * 30)) as terminal:
        terminal.wait_for("healthy", path.name)
        terminal.press("q")
        assert terminal.exit_code() == 0


@needs_injector
@pytest.mark.parametrize(
    "ending",
    [
        "q",
        *(
            pytest.param(how, marks=pytest.mark.slow)
            for how in ("ctrl-c", "sigterm", "terminal closed")
        ),
    ],
)
def test_live_it_waits_then_follows_the_server_and_ends_cleanly(planted, path, ending):
    with in_terminal("attach", "--pid", planted.pids[0], "-o", path) as terminal:
        terminal.wait_for("armed, waiting for traffic", "2 ranks")
        reply = send(planted.port, tokens=120, delays_ms={"link": 8})
        terminal.wait_for("interconnect limit")
        if ending == "terminal closed":
            terminal.hang_up()
            assert terminal.process.wait(30) == 0
        else:
            if ending == "sigterm":
                terminal.process.send_signal(signal.SIGTERM)
            else:
                terminal.press("q" if ending == "q" else "\x03")
            assert terminal.exit_code() == 0
            assert "Open it with" in " ".join(terminal.text().split())  # which follows the report
    assert os.listdir(path.parent) == [path.name]
    assert cli.report(path)["counts"]["accepted"] == reply["accepted"]
    assert send(planted.port, ask="hooks") == {"hooks": 0}
