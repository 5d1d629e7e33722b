"""The probe on a GPU, real or simulated. Most tests also run on the CPU, to stay in repair."""

import statistics

import pytest

import specprof
from specprof.samples.traffic import send
from tests.support import cli
from tests.support.graphs import attached, graph_server, two_nccl_ranks
from tests.support.machine import needs_injector
from tests.support.planted import planted_server

pytestmark = [needs_injector, pytest.mark.process]
CUDA = pytest.param("cuda", marks=pytest.mark.gpu)
needs_real_gpu = pytest.mark.gpu(real=True)
FIRST_LAUNCH_MS = 0.1  # for which the device waits in a step's first phase
SPINS_A_VERIFY, SPINS_A_DRAFT = 12, 3


@pytest.fixture(scope="module", params=["cpu", CUDA])
def device(request):
    return request.param


@pytest.fixture(scope="module")
def server(device):
    with graph_server(device) as server:
        yield server


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("cuda", marks=needs_real_gpu)], indirect=True
)
def test_attaching_leaves_results_alone(server, path):
    before = server.ask(run=50)["accepted"]
    with attached(server, path):
        during = server.ask(run=50)["accepted"]
    assert before == during == server.ask(run=50)["accepted"]


def test_counts_are_exact_and_times_are_by_the_devices_clock(device, server, path):
    with attached(server, path):
        during = server.ask(run=50)["accepted"]
    recording = specprof.load(path)
    assert (len(recording.steps), recording.steps["accepted"].sum()) == (50, during)
    assert recording.facts.device == device
    assert set(recording.step_times["clock"]) == {"device" if device == "cuda" else "host"}
    if device == "cuda":
        assert set(recording.step_times["graph_mode"]) == {"full"}
        assert set(recording.step_times["draft_replays"]) == {3}
        assert len(recording.facts.gpus[0]) > 30


@pytest.mark.parametrize("device", [CUDA], indirect=True)
def test_events_agree_with_synchronised_timing_and_a_hidden_stall_is_free(server, path):
    server.ask(run=200)  # for the clocks to settle
    truth_ms = server.ask(truth=True)
    with attached(server, path):
        server.ask(run=200, stall_s=truth_ms["verify"] / 4000)
    times = specprof.load(path).step_times
    phases_ms = times[["draft_ns", "verify_ns", "sample_ns"]].astype(float) / 10**6
    host_ms = times["step_ns"] / 10**6 - phases_ms.sum(axis=1)
    print(truth_ms, phases_ms.median().to_dict(), host_ms.median())
    for phase in ("draft", "verify"):
        expected = pytest.approx(truth_ms[phase], rel=0.05, abs=FIRST_LAUNCH_MS)
        assert phases_ms[f"{phase}_ns"].median() == expected
    assert host_ms.median() < truth_ms["verify"] / 4


def test_a_graph_can_be_captured_while_attached(device, server, path):
    plain = server.ask(run=30)["accepted"]
    with attached(server, path):
        server.ask(run=5, capture=True)
        assert server.ask(run=30)["accepted"] == plain
    times = specprof.load(path).step_times
    assert times["verify_ns"].isna().tolist() == [device == "cuda"] + [False] * 34


def test_every_step_is_timed(server, path):
    with attached(server, path):
        server.ask(run=300)
    report = cli.report(path)
    assert (report["timed_steps"], report["lost_steps"]) == (300, 0)


@needs_real_gpu
@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_the_overhead_is_small(server, path):
    def step_us():
        return statistics.median(server.ask(run=100)["seconds"] for _ in range(5)) * 10**4

    plain_us = step_us()
    with attached(server, path):
        hooked_us = step_us()
    print(f"a step takes {plain_us:.0f} µs, {hooked_us:.0f} attached, {step_us():.0f} after")
    assert hooked_us < 1.15 * plain_us  # of about 5 ms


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


@pytest.mark.gpu
def test_a_burst_matches_the_all_reduces_in_the_graphs_of_two_nccl_ranks(tmp_path, path):
    # One simulated GPU, since the ranks on the smallest real machine share one too.
    with (
        two_nccl_ranks(tmp_path, device_count=1) as server,
        attached(server, path, "--kernels", 5) as attach,
    ):
        attach.wait_for("burst: profiling")
        server.ask(run=40)
        attach.wait_for("burst: 5", "burst: not")
    print(attach.stderr, attach.stdout)
    recording = specprof.load(path)
    assert (recording.facts.ranks, recording.facts.burst["steps"]) == (2, 5)
    kernels = recording.kernels
    reductions = kernels[kernels["name"].str.contains("nccl.*AllReduce", na=False)]
    assert reductions["in_graph"].all()
    assert reductions.groupby(["rank", "step"]).size().tolist() == [SPINS_A_VERIFY] * 10
    assert recording.traced_calls["phase"].tolist() == ["verify"] * 10 * SPINS_A_VERIFY
    assert cli.report(path)["budget_ms"]["transfer"] > 0


@needs_real_gpu
def test_transformers_on_a_gpu_has_exact_counts_and_device_times(path):
    with planted_server(1, "--cuda") as server, cli.attached(server.pids[0], path):
        reply = send(server.port, tokens=120)
    report = cli.report(path)
    assert report["counts"]["accepted"] == reply["accepted"] > 0
    assert min(report["budget_ms"][part] for part in ("draft", "verify", "sample")) > 0
    assert set(specprof.load(path).step_times["graph_mode"].dropna()) == {"eager"}
