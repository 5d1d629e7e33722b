"""A real tensor-parallel server with one rank on each of two nodes: by Ray, and by merging."""

import json
import re
import signal
import threading
from contextlib import contextmanager

import pytest

import specprof
from tests.soak.footprint import holds_probe
from tests.support import cli, continuous
from tests.support.cluster import CLOCK_GAP_S, RAY_ADDRESS, running_ray, two_nodes
from tests.support.machine import needs_injector, needs_root
from tests.support.simulated import needs_x86, simulated_server
from tests.support.toy import SERVERS

pytestmark = [needs_injector, needs_root, pytest.mark.alone]
with_ray = pytest.mark.usefixtures("ray")
BY_RAY = ("--ray", RAY_ADDRESS)
COLLECTOR = "ray::SpecprofNode"
DELAY_MS = 40
SLOW_RANK = {"tokens": 60, "delays_ms": {"rank1": DELAY_MS}}


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as cluster:
        yield cluster


@pytest.fixture(scope="module")
def ray(cluster):
    with running_ray(cluster):
        yield


@pytest.fixture(scope="module")
def ask(cluster):
    with cluster.planted_server() as ask:
        yield ask


def planted_by_ray(cluster, path):
    first = cluster.nodes[0]
    return first.attached(path, *BY_RAY, "--node", first.name, *first.planted_pid)


def assert_counts_are_exact(report, replies):
    for name in ("drafted", "accepted"):
        assert report["counts"][name] == sum(reply[name] for reply in replies) > 0


def assert_slow_rank_is_named(path):
    report = cli.report(path)
    (late,) = report["waited_for"]
    assert (late["ranks"], late["nodes"]) == ([1], ["node-b"])
    assert late["wait_ms"] == pytest.approx(DELAY_MS, rel=0.3)
    assert not report["transfer_is_upper_bound"]
    assert "The others wait for rank 1 on node-b." in report["verdict"]["summary"]
    first, second = report["nodes"]
    assert (first["ranks"], second["ranks"]) == ([0], [1])
    gap_ns = second["clock_offset_ns"] - first["clock_offset_ns"]
    assert gap_ns / 1e9 == pytest.approx(CLOCK_GAP_S, abs=0.005)
    return report


@contextmanager
def traffic(ask):
    """Gives the replies so far."""
    replies, is_over = [], threading.Event()

    def keep_asking():
        while not is_over.is_set():
            replies.append(ask(tokens=40))

    thread = threading.Thread(target=keep_asking)
    thread.start()
    try:
        yield replies
    finally:
        is_over.set()
        thread.join()


@with_ray
def test_ray_counts_exactly_and_names_the_slow_rank_and_its_node(cluster, ask, path, tmp_path):
    before = ask(**SLOW_RANK)
    with planted_by_ray(cluster, path) as attach:
        replies = [ask(**SLOW_RANK) for _ in range(3)]
    assert replies == [before] * 3
    assert ask(ask="hooks")["hooks"] == 0
    assert "2 ranks" in attach.stderr
    assert "rank 1 on node-b" in " ".join(attach.stdout.split())
    report = assert_slow_rank_is_named(path)
    assert_counts_are_exact(report, replies)
    assert len(specprof.load(path).step_times) == report["steps"]

    assert cli.run("export", path, "-o", tmp_path / "trace.json").returncode == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    names = [event["args"]["name"] for event in events if event["name"] == "process_name"]
    assert names == ["rank 0 on node-a", "rank 1 on node-b"]
    starts_us = [
        next(e["ts"] for e in events if (e["name"], e["pid"]) == ("step", r)) for r in (0, 1)
    ]
    assert abs(starts_us[0] - starts_us[1]) < 1e6


@with_ray
@needs_x86
def test_ray_takes_the_tap_to_a_node_that_has_no_specprof(cluster, path):
    """The node's clock is ahead of the driver's."""
    driver, node = cluster.nodes
    with simulated_server(2, node.enter, slow_ms=3, steps_ahead=6) as server:
        adapter = ("--adapter", SERVERS / "simulated_adapter.py")
        where = ("--node", node.name, "--pid", server.rank_pids[0])
        first_step = server.stop()
        with driver.attached(path, *BY_RAY, *where, *adapter, *continuous.CONTINUOUS):
            server.serve()
            continuous.wait_for_traced_steps(path, 10)
            server.stop()
        recording = specprof.load(path)
        continuous.assert_every_traced_step_is_as_planted(recording, server.truth(), first_step)
        assert continuous.is_untraced(server)
    starts_ns = recording.traced_calls.groupby("step")["start_ns"].min()
    into_step_ns = starts_ns - recording.step_times.set_index("step")["start_ns"]
    assert into_step_ns.dropna().between(0, 10**9).all()


@pytest.mark.parametrize("lost", [0, 1])
@with_ray
def test_the_rest_goes_on_when_a_nodes_collector_is_killed(cluster, ask, path, lost):
    """Rank 0 gives the counts, so its loss also hands those over."""
    node = cluster.nodes[lost]
    with planted_by_ray(cluster, path) as attach, traffic(ask) as replies:
        cli.wait_until(lambda: len(replies) >= 3)
        (collector,) = node.processes(COLLECTOR)
        collector.kill()
        attach.wait_for(f"note: {node.name} was lost, and the other nodes go on")
        answered = len(replies)
        cli.wait_until(lambda: len(replies) >= answered + 3)
    assert ask(ask="hooks")["hooks"] == 0

    report, recording = cli.report(path), specprof.load(path)
    assert_counts_are_exact(report, replies)
    assert [each["lost"] for each in report["nodes"]][lost] == "its collector died"
    assert report["nodes"][1 - lost]["lost"] is None
    assert report["transfer_is_upper_bound"]
    printed = " ".join(attach.stdout.split())
    assert f"{node.name} was lost at step" in " ".join(report["notices"])
    assert printed.startswith(f"Helping: {report['verdict']['answer']['helping']}")
    assert re.search(r"was lost at step|has \d+ notes?", printed)
    assert "raylet" not in attach.stderr
    assert set(recording.rank_steps["rank"].tail(10)) == {1 - lost}
    assert len(recording.step_times) >= report["steps"] - 2


@with_ray
def test_every_probe_unhooks_when_the_driver_is_killed(cluster, ask, path):
    ranks = [node.processes("planted.py")[0].pid for node in cluster.nodes]
    with planted_by_ray(cluster, path) as attach:
        before = ask(tokens=40)
        assert ask(ask="hooks")["hooks"] > 0
        assert all(map(holds_probe, ranks))
        cli.wait_until(lambda: len(specprof.load(path).steps))
        attach.inner.send_signal(signal.SIGKILL)
        attach.process.wait()
    cli.wait_until(lambda: not any(map(holds_probe, ranks)))
    cli.wait_until(lambda: not any(node.processes(COLLECTOR) for node in cluster.nodes))
    assert ask(ask="hooks")["hooks"] == 0
    assert ask(tokens=40) == before
    assert cli.report(path)["steps"] > 0


def test_each_nodes_own_recording_merges_with_the_others(cluster, ask, path, tmp_path):
    parts, later = [tmp_path / "a.specprof", tmp_path / "b.specprof"], tmp_path / "later.specprof"
    with cluster.nodes[0].attached(parts[0], *cluster.nodes[0].planted_pid):
        replies = [ask(**SLOW_RANK)]
        with cluster.nodes[1].attached(parts[1], *cluster.nodes[1].planted_pid):
            replies += [ask(**SLOW_RANK) for _ in range(2)]
        replies.append(ask(**SLOW_RANK))
    with cluster.nodes[1].attached(later, *cluster.nodes[1].planted_pid):
        for _ in range(3):
            ask(**SLOW_RANK)

    alone = cli.report(parts[0])
    assert (alone["missing_ranks"], alone["transfer_is_upper_bound"]) == ([1], True)
    assert alone["budget_ms"]["transfer"] > 0.8 * DELAY_MS
    assert any("lacks rank 1, so transfer is an upper bound" in n for n in alone["notices"])
    cli.assert_user_error(cli.run("merge", parts[0], later, "-o", path), "different runs")
    assert cli.run("merge", *parts, "-o", path).returncode == 0
    report = assert_slow_rank_is_named(path)
    assert_counts_are_exact(report, replies)
    quarter = report["steps"] // 4
    assert specprof.load(path).step_times["step"].tolist() == list(range(quarter, 3 * quarter))


@with_ray
def test_several_servers_are_listed_and_one_can_be_chosen_for_a_burst(cluster, ask, path):
    with cluster.planted_server() as ask_second:
        result = cli.run("attach", *BY_RAY, "-o", path, command=cluster.nodes[0].specprof)
        assert result.returncode == 2
        choices = [line.split()[:4] for line in result.stderr.splitlines() if "--pid" in line]
        assert "2 servers run in the cluster" in result.stderr
        assert result.stderr.count("transformers on node-a, node-b") == len(choices) == 2
        assert not path.exists()

        newer = max(choices, key=lambda words: int(words[3]))
        with cluster.nodes[1].attached(path, *BY_RAY, *newer, "--kernels", 5) as attach:
            assert ask(ask="hooks")["hooks"] == 0
            replies = [ask_second(tokens=60)]
            attach.wait_for("burst: 5 steps measured")
    assert_counts_are_exact(cli.report(path), replies)
    recording = specprof.load(path)
    assert set(recording.traced_calls["rank"]) == {0, 1}
    assert not recording.traced_sums["ranks_missing"].any()
