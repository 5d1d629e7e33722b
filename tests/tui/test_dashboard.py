"""The real dashboard in a pseudo-terminal: on saved data, and on a live server."""

import gzip
import json
import os
import signal

import pytest

from specprof.samples.traffic import send
from tests.support import cli
from tests.support.dashboard import write_log
from tests.support.machine import needs_injector
from tests.support.recordings import Step, write_recording
from tests.support.terminal import in_terminal
from tests.support.toy import ADAPTER_FILE, toy_server

pytestmark = pytest.mark.process
LINK = {"tokens": 120, "delays_ms": {"link": 8}}


@pytest.mark.parametrize(
    ("environment", "has_colour"),
    [({}, True), ({"NO_COLOR": "1"}, False)],
    ids=["colour", "NO_COLOR"],
)
def test_view_keeps_the_terminals_background_and_follows_its_size(path, environment, has_colour):
    write_recording(path, [Step()] * 30)
    with in_terminal("view", path, size=(80, 24), **environment) as terminal:
        terminal.wait_for("Helping:", "Limit:", "Action:", path.name, "Quit")
        cells = terminal.cells()
        assert any({cell.fg, cell.bg} != {"default"} for cell in cells) == has_colour
        assert {(cell.fg, cell.bg) for cell in cells if cell.data == "k"} == {("default",) * 2}
        terminal.resize((160, 48))
        terminal.wait_for("gain if one part were good")
        terminal.press("q")
        assert terminal.exit_code() == 0


def test_view_opens_the_chosen_run_of_a_log(path):
    with in_terminal("view", write_log(path, runs=2), "--run", 1) as terminal:
        terminal.wait_for("12 windows of run 1", "1.52")
        terminal.press("q")
        assert terminal.exit_code() == 0


@needs_injector
def test_live_every_tab_and_key_works(planted, path):
    with in_terminal("attach", "--pid", planted.pids[0], "-o", path, cwd=path.parent) as terminal:
        terminal.wait_for("armed, waiting for traffic", "2 ranks", "Send the server requests")
        reply = send(planted.port, **LINK)
        terminal.wait_for("The interconnect", "Idle: ")
        for keys, phrases in [
            ("2", ["sort by", "decode"]),
            ("\r", ["rank 0", "rank 1", "transfer"]),
            ("3", [f"accepted {reply['accepted']:,} of"]),
            ("4", ["all-reduce", "rank 1"]),
            ("5\x1b[Ag", ["what if", " 10 µs "]),
            ("6", ["1. interconnect", "advice"]),
            ("?", ["Choose a tab"]),
            ("ww", ["Window: all"]),
            ("p", ["Paused"]),
            ("e", ["Wrote run.json.gz"]),
        ]:
            terminal.press(keys)
            terminal.wait_for(*phrases)
        terminal.press("q")
        assert terminal.exit_code() == 0
        assert "Open it with" in terminal.unwrapped_text()  # which follows the report
    trace = path.with_name("run.json.gz")
    names = {
        event["name"] for event in json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    }
    assert names >= {"step", "verify", "all_reduce"}
    assert sorted(path.parent.iterdir()) == [trace, path]
    assert cli.report(path)["counts"]["accepted"] == reply["accepted"]
    assert send(planted.port, ask="hooks") == {"hooks": 0}


@needs_injector
def test_when_the_server_has_gone_its_figures_stay(path):
    with toy_server("busy", exit_code=-signal.SIGKILL) as toy:
        arguments = ("attach", "--pid", toy.pid, "--adapter", ADAPTER_FILE, "-o", path)
        with in_terminal(*arguments, size=(80, 24)) as terminal:
            terminal.wait_for("recording", "step budget: ")
            cli.outlast_first_moments(path)
            toy.process.kill()
            toy.process.wait()
            terminal.wait_for("The server has gone", "step budget: ")
            terminal.press("q")
            assert terminal.exit_code() == 0


@needs_injector
@pytest.mark.alone
@pytest.mark.parametrize("ending", ["ctrl-c", "sigterm", "terminal closed"])
def test_live_it_ends_cleanly(planted, path, ending):
    with in_terminal("attach", "--pid", planted.pids[0], "-o", path) as terminal:
        terminal.wait_for("armed, waiting for traffic", "2 ranks")
        reply = send(planted.port, **LINK)
        terminal.wait_for("The interconnect")
        if ending == "terminal closed":
            terminal.hang_up()
            assert terminal.process.wait(30) == 0
        else:
            if ending == "sigterm":
                terminal.process.send_signal(signal.SIGTERM)
            else:
                terminal.press("\x03")
            assert terminal.exit_code() == 0
            assert "Open it with" in terminal.unwrapped_text()
    assert os.listdir(path.parent) == [path.name]
    assert cli.report(path)["counts"]["accepted"] == reply["accepted"]
    assert send(planted.port, ask="hooks") == {"hooks": 0}
