"""`--kernels continuous` on real CUDA torch and the simulated runtime, with planted times."""

import json

import pytest

import specprof
from tests.support import cli, prometheus
from tests.support.continuous import (
    TOLERANCE,
    assert_every_traced_step_is_as_planted,
    is_untraced,
    recording_one_rank,
    serving,
    traced_steps,
    wait_for_traced_steps,
)
from tests.support.simulated import in_matrix, needs_simulator, simulated_server
from tests.support.terminal import in_terminal
from tests.support.toy import SERVERS

pytestmark = needs_simulator
LAYERS = 16
HEALTHY = {
    "draft_ms": 1.5,
    "verify_ms": 20,
    "layers": LAYERS,
    "transfer_us": 30,
    "slow_ms": 0,
    "acceptance": 0.85,
    "graphs": True,
    "launch_us": 0,
    "batch": 4,
    "steps_ahead": 6,
    "all_reduce_early_us": 0,
    "successor_early_us": 0,
    "transfer_us_per_request": 0,
    "traced_kernel_us": 0,
    "slow_rank": 1,
}


@pytest.fixture(scope="module", params=[2, 8], ids="{} ranks".format)
def shared_server(request):
    """All its tests attach to the same processes, so each but the first is a later attach."""
    with simulated_server(request.param, **HEALTHY) as server:
        yield server


@pytest.fixture
def server(shared_server):
    shared_server.stop()
    shared_server.plant(**HEALTHY)
    yield shared_server
    assert is_untraced(shared_server)


on_two_ranks = pytest.mark.parametrize("shared_server", [2], indirect=True, ids=["2 ranks"])


def recorded(server, path, steps=30, **planted):
    server.plant(**planted)
    with serving(server, path) as attach:
        wait_for_traced_steps(path, steps)
    recording = specprof.load(path)
    errors = assert_every_traced_step_is_as_planted(recording, server.truth(), attach.first_step)
    print(len(recording.traced_steps), "of", len(recording.steps), "steps; worst errors:", errors)
    return cli.report(path)


@pytest.mark.parametrize(
    "early",
    [pytest.param({}, marks=in_matrix), {"all_reduce_early_us": 200, "successor_early_us": 300}],
    ids=["in turn", "launched early"],
)
def test_every_traced_step_and_the_budget_have_the_planted_times(server, path, early):
    before, ranks = server.state(), len(server.rank_pids)
    report = recorded(server, path, transfer_us=400, slow_ms=4, **early)
    planted_ms = {
        "draft": 1.5,
        "verify": 20 + 4 / ranks,
        "transfer": LAYERS * 0.4,
        "rank_wait": 4 - 4 / ranks,
    }
    for part, ms in planted_ms.items():
        assert report["budget_ms"][part] == pytest.approx(ms, rel=TOLERANCE), part
    assert report["transfer_is_estimate"]  # for the steps before the first window, at least
    for earlier, later in zip(before, server.state(), strict=True):
        assert (later["device_syncs"], later["stream_syncs"]) == (
            earlier["device_syncs"],
            earlier["stream_syncs"],
        )
        # The server's own, one a step.
        assert later["event_syncs"] - earlier["event_syncs"] == later["steps"] - earlier["steps"]


@pytest.mark.parametrize(
    ("planted", "limit", "phrase"),
    [
        ({"transfer_us": 1200}, "interconnect", "Limit: The interconnect"),
        ({"slow_ms": 20}, "rank-skew", "The others wait for rank 1"),
        ({"acceptance": 0.15}, "proposer", "Limit: The proposer"),
        ({"graphs": False, "launch_us": 1200, "steps_ahead": 0}, "host", "launch-bound"),
        pytest.param({}, "healthy", "healthy", marks=in_matrix),
    ],
    ids=["slow link", "slow rank", "poor drafter", "launch-bound", "nothing"],
)
def test_a_planted_cause_is_named(server, path, planted, limit, phrase):
    verdict = recorded(server, path, steps=20, **planted)["verdict"]
    assert verdict["limit"] == limit, verdict
    assert phrase in verdict["summary"]


@on_two_ranks
def test_free_tracing_covers_every_step_and_costly_tracing_few(server, path, tmp_path):
    recorded(server, path, steps=150)
    free = specprof.load(path)
    assert free.facts.continuous["share"] == 1
    assert free.traced_steps["step"][-70:-10].diff().max() == 1

    kernels_a_step, step_us = 3 * LAYERS + 7, 22_280
    planted = {"traced_kernel_us": 0.1 * step_us / kernels_a_step, "batch": [2, 8]}
    report = recorded(server, tmp_path / "costly", 30, transfer_us_per_request=2, **planted)
    assert report["continuous"]["slowdown"] == pytest.approx(1.1, abs=0.02)
    assert report["continuous"]["share"] == pytest.approx(0.1, abs=0.025)
    assert "budget_ms.transfer" in report["estimated"]
    expected_ms = LAYERS * (30 + 2 * report["batch"]) / 1000
    assert report["budget_ms"]["transfer"] == pytest.approx(expected_ms, rel=TOLERANCE)


@on_two_ranks
def test_kernels_of_no_known_family_are_named_and_the_link_is_not_cleared(server, path):
    server.plant(all_reduce_name="acme::exchange", transfer_us=1200, slow_ms=1)
    with serving(server, path):
        wait_for_traced_steps(path, 15)
    server.plant(all_reduce_name="ncclDevKernel_AllReduce_Sum_bf16_RING_LL")
    report = cli.report(path)
    assert (report["budget_ms"]["transfer"], report["verdict"]["limit"]) == (None, "unknown")
    assert "acme::exchange" in cli.run("report", path, "--full").stdout


@on_two_ranks
def test_the_chrome_trace_has_each_ranks_kernels_inside_their_phases(server, path, tmp_path):
    recorded(server, path, steps=15, transfer_us=400)
    assert cli.run("export", path, "-o", tmp_path / "trace.json").returncode == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    verify = {(e["pid"], e["args"]["step"]): e for e in events if e["name"] == "verify"}
    calls = [event for event in events if event["name"] in ("all-reduce", "all_reduce")]
    gemms = [event for event in events if event["name"] == "planted::gemm()"]
    assert len(calls) == 2 * LAYERS * traced_steps(path)
    assert {event["pid"] for event in gemms} == {0, 1}
    for event in calls + gemms:
        phase = verify[event["pid"], event["args"]["step"]]
        assert phase["ts"] - 5 <= event["ts"] <= phase["ts"] + phase["dur"] - event["dur"] + 5


@on_two_ranks
def test_prometheus_gives_the_transfer_time(server, path):
    server.plant(transfer_us=400)
    with serving(server, path, "--prometheus", 0, "--max-size", "1MB") as attach:
        transfer = "step_part_seconds{estimated=true,part=transfer}"
        series = prometheus.scrape_when(prometheus.url_of(attach), lambda found: transfer in found)
    assert series[transfer] == pytest.approx(LAYERS * 0.0004, rel=TOLERANCE)
    assert series["kernels_traced_ratio"] > 0 == series["kernels_stopped"]


@on_two_ranks
def test_the_dashboards_key_asks_first_and_then_shows_the_link(server, path):
    server.plant(transfer_us=1200)
    server.serve()
    adapter = SERVERS / "simulated_adapter.py"
    with in_terminal("attach", "--pid", server.pid, "--adapter", adapter, "-o", path) as terminal:
        terminal.wait_for("Continuous")
        terminal.press("c")
        terminal.wait_for("Trace kernels from now on?", "crash")
        assert is_untraced(server)
        terminal.press("y")
        terminal.wait_for("The interconnect: moving data")
        terminal.press("q")
        terminal.wait_for("saved")
    assert traced_steps(path) > 0


@on_two_ranks
def test_each_rank_recorded_apart_merges_into_the_planted_times(server, tmp_path):
    """The two recorders never talk, and still trace the same steps."""
    server.plant(transfer_us=400, slow_ms=4, traced_kernel_us=15)
    first_step = server.stop()
    paths, merged = [tmp_path / "0", tmp_path / "1"], tmp_path / "merged"
    first, second = map(recording_one_rank, server.rank_pids, paths)
    with first, second:
        server.serve()
        for path in paths:
            wait_for_traced_steps(path, 40)
        server.stop()
    assert cli.report(paths[0])["transfer_is_upper_bound"]
    result = cli.run("merge", *paths, "-o", merged)
    assert result.returncode == 0, result.stderr
    assert_every_traced_step_is_as_planted(specprof.load(merged), server.truth(), first_step)
    assert traced_steps(merged) > min(map(traced_steps, paths)) / 2
    assert not cli.report(merged)["transfer_is_upper_bound"]
