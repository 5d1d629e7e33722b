"""Real vLLM and SGLang servers, split over two nodes: by Ray, and by merging."""

import os
import subprocess
from contextlib import contextmanager

import pytest

import specprof
from tests.rigs import control
from tests.rigs.sglang import RENDEZVOUS
from tests.support import cli
from tests.support.cluster import RAY_ADDRESS, RAY_ENVIRONMENT, link_ray, running_ray, two_nodes
from tests.support.machine import needs_injector, needs_root
from tests.support.rig import TRAFFIC, serve_command

pytestmark = [needs_injector, needs_root, pytest.mark.engine(in_ci=False)]
PORT = 19000
HOOKED = ("recording", "armed")
# The flags for each node that runs a launcher.
LAYOUTS = {
    "vllm-ray": [["--distributed-executor-backend=ray"]],
    "vllm-nnodes": [["--nnodes=2", "--node-rank=0"], ["--nnodes=2", "--node-rank=1", "--headless"]],
    "sglang-nnodes": [
        ["--nnodes=2", f"--node-rank={at}", "--dist-init-addr=127.0.0.1:19500"] for at in (0, 1)
    ],
}


@contextmanager
def split_server(layout, folder):
    """It ends with the nodes."""
    engine = control.ENGINES[layout.partition("-")[0]](None)
    control.install(engine)
    python, flags, environment = None, [], {RENDEZVOUS: f"file://{folder}/rendezvous"}
    if layout == "vllm-ray":
        (side := folder / "side").mkdir()
        link_ray(side, next(engine.venv.glob("lib/*/site-packages")))
        python, flags = engine.python, ["--num-gpus=1"]
        environment = engine.environment(2) | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        environment |= {"XDG_CACHE_HOME": str(folder), "HF_HUB_OFFLINE": "1"}
        environment["PYTHONPATH"] = f"{side}:{engine.kit / 'ray'}"
    with two_nodes() as cluster, running_ray(cluster, python, flags, environment):
        environment = os.environ | RAY_ENVIRONMENT | environment | {"RAY_ADDRESS": RAY_ADDRESS}
        launchers = []
        for at, (node, own) in enumerate(zip(cluster.nodes, LAYOUTS[layout], strict=False)):
            command = serve_command(engine.name, engine.version, "ngram", 2, PORT + 100 * at, own)
            print(f"a server's log is {folder / node.name}")
            with (folder / node.name).open("w") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
                launchers.append(subprocess.Popen(node.enter + command, env=environment, **streams))
        cluster.call(control.wait, engine, PORT, 300, launchers[0].pid)
        yield cluster, lambda: cluster.call(control.load, engine, PORT, TRAFFIC)[1]


def assert_whole(path, counts):
    report, recording = cli.report(path), specprof.load(path)
    assert (report["counts"]["drafted"], report["counts"]["accepted"]) == (
        counts.drafted,
        counts.accepted,
    )
    assert counts.accepted > 0
    assert [(n["name"], n["ranks"]) for n in report["nodes"]] == [("node-a", [0]), ("node-b", [1])]
    assert report["transfer_is_upper_bound"] is False
    assert None not in report["budget_ms"].values()
    assert len(recording.step_times) >= len(recording.steps) - 2


@pytest.mark.parametrize("layout", LAYOUTS)
def test_both_ways_give_exact_counts_and_the_whole_budget(layout, tmp_path, path):
    with split_server(layout, tmp_path) as (cluster, load):
        first, second = cluster.nodes
        load()
        with first.attached(path, "--ray", RAY_ADDRESS, until=HOOKED):
            counts = load()
        assert_whole(path, counts)

        parts = [tmp_path / "a.specprof", tmp_path / "b.specprof"]
        with first.attached(parts[0], until=HOOKED), second.attached(parts[1], until=HOOKED):
            counts = load()
    result = cli.run("merge", *parts, "-o", path, "--force")
    assert result.returncode == 0, result.stderr
    assert_whole(path, counts)
