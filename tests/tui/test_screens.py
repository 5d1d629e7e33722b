"""Every tab and state of the dashboard, against the screens in snapshots/.

Those are taken without colour, so each also shows that nothing needs it.
After a change that is meant: SPECPROF_SNAPSHOTS=update pytest tests/tui/test_screens.py
"""

from dataclasses import replace

import pytest

from specprof.model.commands import KernelBurst
from specprof.model.state import State
from specprof.tui.command_keys import LaunchDashboard, LiveDashboard
from tests.support.collector import ScriptedCollector
from tests.support.dashboard import (
    SIZES,
    assert_snapshot,
    driven,
    feed_of,
    piloted,
    saved,
    slow_link_steps,
    write_log,
    write_slow_link,
)
from tests.support.gpu_recordings import GpuStep, in_windows, write_gpu_recording
from tests.support.recordings import write_recording
from tests.support.traces import Model

every_size = pytest.mark.parametrize("size", SIZES, ids=lambda size: "{}x{}".format(*size))
TABS = {
    "overview": ["1"],
    "steps, slowest first": ["2", "left", "left", "left", "left", "left", "left", "left"],
    "one step": ["end", "enter"],
    "proposer": ["3"],
    "interconnect": ["4"],
    "what if": ["5", "right", "down", "down", "g"],
    "findings": ["6"],
    "help": ["question_mark"],
}
ON_GPU = [GpuStep(accepted=length) for length in (0, 0, 0, 0, 0, 1, 1, 1, 2, 3)] * 6


@pytest.fixture(autouse=True)
def without_colour(monkeypatch):
    monkeypatch.setenv("NO_COLOR", "1")


@pytest.mark.lengthy
@every_size
@piloted
async def test_every_tab(path, size):
    screens = {}
    async with driven(saved(feed_of(write_slow_link(path), 110.0)), size) as screen:
        for title, keys in TABS.items():
            await screen.press(*keys)
            screens[title] = screen.text
    assert "more" not in screens["overview"].splitlines()[-1]
    assert_snapshot("tabs-{}x{}".format(*size), screens)


@pytest.mark.lengthy
@every_size
@piloted
async def test_every_state(tmp_path, size):
    empty = write_recording(tmp_path / "empty.specprof", [])
    lossy = write_recording(tmp_path / "lossy.specprof", slow_link_steps(4), lost_steps=1234)
    whole = write_recording(tmp_path / "whole.specprof", slow_link_steps(4))
    states = {
        "loading": (LiveDashboard, empty, State.LOADING, []),
        "waiting": (LaunchDashboard, empty, State.ARMED, []),
        "idle": (LiveDashboard, whole, State.ARMED, []),
        "dropped records, paused": (LiveDashboard, lossy, State.RECORDING, ["p"]),
        "server gone": (LiveDashboard, whole, State.SERVER_GONE, []),
        "no answer": (LiveDashboard, whole, State.UNREACHABLE, []),
        "before a burst": (LiveDashboard, empty, State.ARMED, ["k"]),
    }
    screens = {}
    for title, (kind, path, state, keys) in states.items():
        collector, feed = ScriptedCollector(KernelBurst), feed_of(path, 110.0)
        app = kind(collector, feed, lambda s=state: s.value, state=lambda s=state: s)
        async with driven(app, size) as screen:
            await screen.press(*keys)
            await screen.wait_for("y: yes" if "k" in keys else state.value)
            screens[title] = screen.text
    assert_snapshot("states-{}x{}".format(*size), screens)


@pytest.mark.lengthy
@every_size
@piloted
async def test_absent_and_estimated_figures(tmp_path, size):
    graphs = write_gpu_recording(tmp_path / "graphs.specprof", ON_GPU, ranks=2)
    model = Model(gemm_us=1500, skew_us=400)
    burst = write_gpu_recording(tmp_path / "burst.specprof", ON_GPU, model, ranks=2)
    traced = in_windows(ON_GPU, replace(model, gemm_us=1300, gap_us=70), every=10, length=3)
    windows = write_gpu_recording(tmp_path / "windows.specprof", traced, ranks=2)
    sources = {
        "graphs": (feed_of(graphs), "1"),
        "burst": (feed_of(burst, 82.0), "14"),
        "continuous": (feed_of(windows, 82.0), ["1", "2", "enter"]),
        "log": (feed_of(write_log(tmp_path / "log.specprof")), "12"),
    }
    screens = {}
    for title, (feed, keys) in sources.items():
        async with driven(saved(feed), size) as screen:
            for key in keys:
                await screen.press(key)
                screens[f"{title}, tab {key}"] = screen.text
                assert "Cannot show" not in screen.text
    assert_snapshot("sources-{}x{}".format(*size), screens)
