"""The probe on one real GPU. Most tests also run on the CPU, to stay in repair."""

import statistics

import pytest

import specprof
from specprof.samples.traffic import send
from tests.conftest import planted_server
from tests.support import cli
from tests.support.graphs import attached, graph_server, needs_gpu
from tests.support.machine import needs_injector

pytestmark = needs_injector
CUDA = pytest.param("cuda", marks=needs_gpu)
LAUNCH_AND_SYNC_MS = 0.1  # which synchronised timing adds, and events do not
SPINS_A_VERIFY, SPINS_A_DRAFT = 12, 3


@pytest.fixture(scope="module", params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def server(device):
    with graph_server(device) as server:
        yield server


def test_attaching_leaves_results_alone_and_counts_exactly(device, server, path):
    before = server.ask(run=50)["accepted"]
    with attached(server, path):
        during = server.ask(run=50)["accepted"]
    assert before == during == server.ask(run=50)["accepted"]
    recording = specprof.load(path)
    assert (len(recording.steps), recording.steps["accepted"].sum()) == (50, during)
    assert recording.facts.device == device
    assert set(recording.step_times["clock"]) == {"device" if device == "cuda" else "host"}
    if device == "cuda":
        assert set(recording.step_times["graph_mode"]) == {"full"}
        assert set(recording.step_times["draft_replays"]) == {3}
        assert len(recording.facts.gpus[0]) > 30


@pytest.mark.parametrize("gpu", [CUDA])
def test_events_agree_with_synchronised_timing_and_a_hidden_stall_is_free(gpu, path):
    with graph_server(gpu) as server:
        server.ask(run=200)  # for the clocks to settle
        truth_ms = server.ask(truth=True)
        with attached(server, path):
            server.ask(run=200, stall_s=truth_ms["verify"] / 4000)
    report = cli.report(path)
    print(truth_ms, report["budget_ms"])
    for phase in ("draft", "verify"):
        expected = pytest.approx(truth_ms[phase], rel=0.05, abs=LAUNCH_AND_SYNC_MS)
        assert report["phase_ms"][phase] == expected
    assert report["budget_ms"]["host"] < truth_ms["verify"] / 4


def test_a_graph_can_be_captured_while_attached(device, server, path):
    plain = server.ask(run=30)["accepted"]
    with attached(server, path):
        server.ask(run=5, capture=True)
        assert server.ask(run=30)["accepted"] == plain
    times = specprof.load(path).step_times
    assert times["verify_ns"].isna().tolist() == [device == "cuda"] + [False] * 34


def test_every_step_is_timed_and_the_overhead_is_small(device, server, path):
    def step_us():
        return statistics.median(server.ask(run=100)["seconds"] for _ in range(5)) * 10**4

    plain_us = step_us()
    with attached(server, path):
        hooked_us = step_us()
    print(
        f"{device}: a step takes {plain_us:.0f} µs, {hooked_us:.0f} attached, {step_us():.0f} after"
    )
    report = cli.report(path)
    assert (report["timed_steps"], report["lost_steps"]) == (500, 0)
    if device == "cuda":  # its steps take about 5 ms
        assert hooked_us < 1.15 * plain_us


def test_a_burst_finds_a_named_kernel_inside_a_graph(device, server, path):
    plain = server.ask(run=60)["accepted"]
    with attached(server, path, "--kernels", 10) as attach:
        attach.wait_for("burst: profiling")
        assert server.ask(run=60)["accepted"] == plain
        attach.wait_for("burst: 10", "burst: not")
    print(attach.stderr, attach.stdout)
    recording = specprof.load(path)
    assert recording.facts.burst["steps"] == 10
    if device == "cuda":
        spins = recording.kernels[recording.kernels["name"].str.contains("spin_kernel", na=False)]
        assert spins["in_graph"].all()
        by_phase = spins.groupby("phase", observed=True).size().to_dict()
        assert by_phase == {"verify": 10 * SPINS_A_VERIFY, "draft": 10 * SPINS_A_DRAFT}
    else:
        assert recording.traced_calls["phase"].tolist() == ["verify"] * 10


@pytest.mark.parametrize("gpu", [CUDA])
def test_transformers_on_a_gpu_has_exact_counts_and_device_times(gpu, path):
    with planted_server(1, f"--{gpu}") as server, cli.attached(server.pids[0], path):
        reply = send(server.port, tokens=120)
    report = cli.report(path)
    assert report["counts"]["accepted"] == reply["accepted"] > 0
    assert min(report["budget_ms"][part] for part in ("draft", "verify", "sample")) > 0
    assert set(specprof.load(path).step_times["graph_mode"].dropna()) == {"eager"}
