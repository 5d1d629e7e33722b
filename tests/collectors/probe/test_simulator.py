"""specprof on the simulated CUDA runtime, with planted figures."""

import os
import subprocess

import pytest

import specprof
from specprof.analysis.measure.machine.hardware import measure_hardware
from specprof.collectors.link_tables.reading import read_link
from tests.support import cli, nvml
from tests.support.machine import needs_injector
from tests.support.rig import ROOT
from tests.support.simulated import needs_simulator, simulated_machine, simulated_server

pytestmark = needs_simulator
MS = 1_000_000


def test_the_tests_that_call_cuda_themselves():
    with simulated_machine() as (python, variables):
        command = [python, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/on_simulator"]
        result = subprocess.run(command, cwd=ROOT, env=os.environ | variables, timeout=600)
    assert result.returncode == 0


@needs_injector
def test_a_burst_on_two_ranks_finds_what_was_planted(tmp_path, path):
    plan = {"draft_ms": 3, "verify_ms": 12, "layers": 16, "transfer_us": 500, "slow_ms": 2}
    early = {"all_reduce_early_us": 200, "successor_early_us": 10**6}
    with_nvml = nvml.stub_environment(nvml.build_stub(tmp_path), "")
    with simulated_server(2, slow_rank=1, first_use_stall_ms=300, **plan, **early) as server:
        with server.attached(path, "--kernels", 10, env=with_nvml) as attach:
            server.serve()
            attach.wait_for("burst: 10", "burst: not")
            server.stop()
        truth, states = server.truth(), server.state()
    assert set(zip(truth["rank"], truth["verify_ns"], truth["transfer_ns"], strict=True)) == {
        (0, 12 * MS, 8 * MS),
        (1, 14 * MS, 8 * MS),
    }
    # torch's profiler stays subscribed, with nothing traced.
    assert [(state["subscribed"], state["kinds"]) for state in states] == [(True, [])] * 2

    recording = specprof.load(path)
    assert recording.steps["accepted"].sum() == truth.query("rank == 0")["accepted"][3:].sum()
    assert recording.facts.burst["stall_ms"] >= 300
    calls = recording.traced_calls.astype({"duration_ns": float, "transfer_ns": float})
    assert calls["transfer_ns"].tolist() == pytest.approx([0.5 * MS] * 10 * 2 * 16, rel=0.001)
    waits_ns = (calls["duration_ns"] - calls["transfer_ns"]).groupby(calls["rank"]).median()
    assert waits_ns.tolist() == pytest.approx([2 * MS / 16, 0], abs=100)
    assert recording.step_times["draft_ns"].median() == pytest.approx(3 * MS)
    cards = [card for card, _ in measure_hardware(recording).gpus]
    assert [(card.uuid, card.ranks) for card in cards] == [(nvml.uuid(n), [n]) for n in range(2)]


def test_linkbench_finds_the_planted_link(tmp_path):
    saved = tmp_path / "link.json"
    with simulated_machine(transfer_us=30, link_gb_per_s=20) as (python, variables):
        on_gpu = {"command": (python, "-m", "specprof"), "env": os.environ | variables}
        result = cli.run("linkbench", "--device", "cuda", "--even-if-busy", "-o", saved, **on_gpu)
    assert result.returncode == 0, result.stderr
    table = read_link(saved)
    planted_us = {size: 30 + size / 20_000 for size in table.latency_us}
    assert (table.ranks, len(planted_us)) == (2, 13)
    assert table.latency_us == pytest.approx(planted_us, rel=0.01)
