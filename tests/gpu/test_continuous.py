"""Continuous kernels beside what else a server does on its GPU, real or simulated."""

import pytest

import specprof
from tests.support import cli
from tests.support.continuous import CONTINUOUS, traced_steps
from tests.support.graphs import attached, graph_server
from tests.support.machine import needs_injector

pytestmark = [needs_injector, pytest.mark.gpu]
TOO_OLD = "older than CUDA 13.0"
SPINS = {"draft": 3, "verify": 12}


def run_until_traced(server, attach, path, steps):
    def has_them():
        server.ask(run=30, rests=False)
        if TOO_OLD in attach.stderr:
            pytest.skip("this torch's CUPTI is too old for continuous kernels")
        assert not specprof.load(path).facts.continuous.get("problem"), attach.stderr
        return traced_steps(path) >= steps

    cli.wait_until(has_them)


def test_a_server_that_rests_after_each_step_is_not_traced_for_ever(path):
    with graph_server("cuda") as server, attached(server, path, *CONTINUOUS) as attach:
        cli.wait_until(lambda: server.ask(run=1) and "not measured" in attach.stderr, 120)
    assert "no traced step could be used" in attach.stderr or TOO_OLD in attach.stderr


def test_it_goes_on_past_a_capture_and_makes_way_for_the_servers_own_profiler(tmp_path):
    path = tmp_path / "first"
    with graph_server("cuda", SIMULATED_CUDA_FLUSH_MS="100") as server:
        with attached(server, path, *CONTINUOUS) as attach:
            run_until_traced(server, attach, path, 10)
            for _ in range(20):  # so that some fall into a window
                server.ask(run=3, capture=True, rests=False)
            run_until_traced(server, attach, path, traced_steps(path) + 10)
            server.ask(profiler="start", run=4)
            assert server.ask(profiler="stop")["own_spins"] == 4 * sum(SPINS.values())
            attach.wait_for("kernels: stopped: the server started its own profiler")
        kernels = specprof.load(path).kernels
        spins = kernels[kernels["name"].str.contains("spin_kernel", na=False)]
        assert spins["in_graph"].all()
        for _, own in spins.groupby("step"):
            assert own.groupby("phase", observed=True).size().to_dict() == SPINS

        # torch's profiler keeps CUPTI from now on.
        with attached(server, tmp_path / "second", *CONTINUOUS) as attach:
            cli.wait_until(lambda: server.ask(run=30) and "not measured" in attach.stderr)
        assert "another profiler holds CUPTI" in attach.stderr
