"""Where a burst could harm the server, it is refused before the profiler starts."""

import gc
import mmap
import os
import sys
from types import SimpleNamespace

import pytest

from specprof.collectors.endpoints.local_server import LocalServer
from specprof.collectors.endpoints.profiler import TracePlace
from specprof.collectors.polling import burst as engine_burst
from specprof.collectors.probe import ring
from specprof.collectors.probe.burst.profiling import Burst
from specprof.collectors.probe.burst.support import Idling, refusal
from specprof.collectors.probe.hazards import other_tool_hazard, stall_hazard
from specprof.collectors.probe.tracker import Tracker
from specprof.errors import SpecprofError
from specprof.model.facts import Facts

PCIE = "FLASHINFER_PCIE_IPC_TIMEOUT_S"


@pytest.mark.parametrize(
    ("settings", "environment", "says"),
    [
        ({"moe_a2a_backend": "mooncake"}, {}, "mooncake back end gives up on a rank after 10 s"),
        ({"moe_a2a_backend": "none", "speculative_moe_a2a_backend": "nixl"}, {}, "after 30 s"),
        ({"all2all_backend": "deepep_v2"}, {}, "after 100 s"),
        ({}, {"VLLM_ALL2ALL_BACKEND": "deepep_low_latency"}, "after 100 s"),
        ({"all2all_timeout_seconds": 60}, {}, "--all2all-timeout-seconds 300"),
        ({}, {PCIE: "0.5"}, "after 0.5 s, so the stall of tracing could crash the server; re"),
    ],
)
def test_a_short_wait_for_peers_is_a_hazard(settings, environment, says):
    hazard = stall_hazard(settings, environment)
    assert says in hazard
    assert "linkbench" in hazard
    assert not stall_hazard(settings, environment, longest_stall_s=0.5)


@pytest.mark.parametrize(
    ("settings", "environment"),
    [
        ({"all2all_backend": "flashinfer_nvlink_one_sided"}, {PCIE: "0"}),
        ({"all2all_backend": "nixl_ep", "all2all_timeout_seconds": 300}, {PCIE: "600"}),
        ({"moe_a2a_backend": "none", "all2all_timeout_seconds": 10**400}, {PCIE: "soon"}),
    ],
)
def test_a_wait_that_outlasts_the_engines_own_watchdog_is_none(settings, environment):
    assert stall_hazard(settings, environment) == ""


def test_the_probe_refuses_by_the_settings_that_its_adapter_described(core):
    fd = os.memfd_create("ring")
    os.ftruncate(fd, ring.RING_OFFSET + 2**20)
    shared = ring.Ring(fd)
    steps = Tracker(shared, core)
    steps.describe(settings={"all2all_backend": "nixl_ep"})
    shared.words[ring.BURST_STEPS] = shared.words[ring.BURST_ORDERS] = 1
    for _ in range(3):
        steps.bursts.next_step(None)
    assert "nixl_ep back end gives up" in steps.bursts.burst.outcome["problem"]
    steps.stamper.close()
    shared.close()
    os.close(fd)


@pytest.fixture
def torch(monkeypatch):
    """Only what a refusal asks of it."""
    graph = type("CUDAGraph", (), {})
    torch = SimpleNamespace(
        version=SimpleNamespace(hip=None, cuda="13.0"),
        cuda=SimpleNamespace(CUDAGraph=graph, is_current_stream_capturing=bool),
        autograd=SimpleNamespace(
            _profiler_enabled=bool,
            ProfilerActivity=SimpleNamespace(CUDA=1),
            _supported_activities=lambda: {1},
        ),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    profilers = SimpleNamespace(profile=type("profile", (), {}))
    monkeypatch.setitem(sys.modules, "torch.autograd.profiler", profilers)
    return torch


@pytest.mark.parametrize(
    ("hip", "cuda", "says"),
    [("7.2.0", None, "on ROCm"), (None, "12.4", "with CUDA 12.4"), (None, "12.10", "")],
)
def test_graphs_are_a_hazard_on_rocm_and_before_cuda_12_6(torch, hip, cuda, says):
    torch.version.hip, torch.version.cuda = hip, cuda
    assert refusal(True, Idling.WAKEFUL, {}) == ""

    torch.graph = torch.cuda.CUDAGraph()
    assert refusal(True, Idling.WAKEFUL, {}).partition(",")[0] == says
    gc.freeze()
    try:
        assert refusal(True, Idling.WAKEFUL, {}).partition(",")[0] == says
        assert refusal(True, Idling.WAKEFUL, {"enforce_eager": True}) == ""
    finally:
        gc.unfreeze()


def test_torchs_own_monitor_is_in_the_way_only_while_it_holds_cupti(torch, monkeypatch):
    monitor = SimpleNamespace(_subscriber=None)
    module = SimpleNamespace(Cuspy=SimpleNamespace(_instance=monitor))
    monkeypatch.setitem(sys.modules, "torch.profiler._cuspy.core", module)
    assert refusal(True, Idling.WAKEFUL, {}) == ""
    monitor._subscriber = 1
    assert "torch's CUPTI monitor" in refusal(True, Idling.WAKEFUL, {})


def test_so_is_that_of_torch_2_13_which_does_not_subscribe(monkeypatch):
    module = SimpleNamespace(_monitor_singleton=object())
    monkeypatch.setitem(sys.modules, "torch.profiler._cupti_monitor", module)
    assert "torch's CUPTI monitor" in other_tool_hazard()


def mapped(path):
    path.write_bytes(b"\0")
    with path.open("rb") as file:
        return mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)


def test_proton_is_in_the_way(torch, tmp_path):
    with mapped(tmp_path / "libproton.so"):
        assert "another profiler, Proton," in refusal(True, Idling.WAKEFUL, {})


@pytest.mark.parametrize(
    ("facts", "says"),
    [
        ({"ranks": 1}, "did not start"),  # it got as far as the stand-in
        ({"ranks": 8}, "1,880 MiB free"),
        ({"ranks": 1, "settings": {"attn_dp_size": 32}}, "1,880 MiB free"),
    ],
)
def test_the_traces_of_all_of_a_machines_ranks_must_fit(torch, monkeypatch, facts, says):
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_bavail=600, f_frsize=2**20))
    burst = Burst(200, 0, Idling.WAKEFUL, facts)
    for _ in range(11):
        burst.next_step()
    assert says in burst.outcome["problem"]


@pytest.fixture
def by_url(monkeypatch, tmp_path):
    """Why a burst is refused. The client cannot reach a server."""

    def refused(environment=None, **facts):
        server = None if environment is None else LocalServer(os.getpid(), 0, [], environment, "")
        monkeypatch.setattr(engine_burst, "local_server", lambda *_: server)
        client, known = SimpleNamespace(address=None), Facts(engine="vllm", **facts)
        try:
            engine_burst.EngineBurst(client, known, TracePlace(tmp_path), 4)
        except SpecprofError as error:
            return str(error)
        return ""

    return refused


def test_by_url_the_settings_and_the_version_tell(by_url):
    assert "after 30 s" in by_url(settings={"all2all_backend": "nixl_ep"})
    assert "on ROCm" in by_url(version="0.36.0+rocm721")
    assert "CUDA 11.8" in by_url(version="0.10.2+cu118")
    assert by_url(version="0.36.0+cu130") == ""
    assert by_url(version="0.36.0+rocm721", settings={"enforce_eager": True}) == ""


def test_by_url_a_process_on_this_machine_tells_more(by_url, tmp_path):
    assert PCIE in by_url({PCIE: "30"})
    assert by_url({}) == ""
    with mapped(tmp_path / "libamdhip64.so.7"):
        assert "on ROCm" in by_url({})
