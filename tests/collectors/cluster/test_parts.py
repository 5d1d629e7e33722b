"""The parts of `attach --ray` that need no Ray: finding one server, clocks, and bad nodes."""

import json
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

import specprof
from specprof.analysis.report import analyse
from specprof.collectors.attach.adapter_file import read_adapter
from specprof.collectors.cluster import node as node_module
from specprof.collectors.cluster import wire
from specprof.collectors.cluster.clock import NodeClock
from specprof.collectors.cluster.collector import ReplicaCounts
from specprof.collectors.cluster.node import SpecprofNode, describe_node
from specprof.collectors.cluster.remote import NodeLost, RemoteNode
from specprof.collectors.cluster.search import attach_in_cluster
from specprof.collectors.cluster.servers import choose, join_parts, read_survey
from specprof.collectors.discovery.grouping import lacks_scheduler
from specprof.collectors.discovery.servers import servers_among
from specprof.collectors.probe.declare import Signature
from specprof.collectors.probe.ring import HOOKED
from specprof.errors import SpecprofError
from specprof.explain.findings.hardware import hardware_findings
from specprof.model.figure import Bound
from specprof.model.state import State
from specprof.recording.writer import Writer
from specprof.samples.traffic import send
from tests.support import cli
from tests.support.machine import needs_injector
from tests.support.recordings import MS, Step
from tests.support.rig import free_port
from tests.support.toy import ADAPTER_FILE, toy_server

RAY_WORKER, ENGINE_CORE = "ray::RayWorkerProc.run", "VLLM::EngineCore"


@contextmanager
def connected(titles, ties):
    """A sleeping process for each title, and a TCP connection for each pair of positions."""
    with ExitStack() as stack:
        ends = [[] for _ in titles]
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        for a, b in ties:
            ends[a].append(stack.enter_context(socket.create_connection(listener.getsockname())))
            ends[b].append(stack.enter_context(listener.accept()[0]))
        processes = []
        for title, own in zip(titles, ends, strict=True):
            options = {"stdin": subprocess.PIPE, "pass_fds": [end.fileno() for end in own]}
            started = stack.enter_context(subprocess.Popen([title], executable="cat", **options))
            processes.append(psutil.Process(started.pid))
        yield processes


class Unreachable:
    def __init__(self, address):
        self.address = address


def cluster_servers(*processes_by_node):
    parts = []
    for at, processes in enumerate(processes_by_node):
        survey = json.loads(json.dumps(describe_node(servers_among(processes))))
        parts += read_survey(RemoteNode(Unreachable(f"n{at}")), survey).parts
    return join_parts(parts)


def pids(servers):
    return sorted([member.pid for member in server.members] for server in servers)


@pytest.mark.process
def test_on_one_machine_ray_workers_go_with_the_scheduler_that_calls_them():
    titles = [RAY_WORKER] * 5 + [ENGINE_CORE] * 2
    others = ["ray::IDLE", "ray::RayWorkerWrapper.__ray_call__", "ray::RayWorkerProc.wait_for_init"]
    ties = [(5, 0), (5, 2), (0, 2), (6, 1), (3, 4), (5, 7), (5, 8), (5, 9)]
    with connected(titles + others, ties) as p:
        servers = servers_among(p)
        assert [s.processes for s in servers] == [[p[5], p[0], p[2]], [p[6], p[1]], [p[3], p[4]]]
        assert [lacks_scheduler(s.signature, s.processes) for s in servers] == [False, False, True]


@pytest.mark.process
def test_two_servers_over_two_nodes_are_listed_and_either_can_be_chosen():
    titles = [ENGINE_CORE, RAY_WORKER, ENGINE_CORE, RAY_WORKER, RAY_WORKER, RAY_WORKER]
    # The last tie hands a KV cache from one server to the other.
    ties = [(0, 1), (0, 4), (1, 4), (2, 3), (2, 5), (3, 5), (1, 3)]
    with connected(titles, ties) as p:
        servers = cluster_servers(p[:4], p[4:])
    assert pids(servers) == [[p[n].pid for n in each] for each in ((0, 1, 4), (2, 3, 5))]
    assert choose(servers, "n1", p[5].pid) is choose(servers, None, p[2].pid) is servers[1]
    with pytest.raises(SpecprofError, match=f"(?s)2 servers.*--node n0 --pid {p[2].pid}.*n0, n1"):
        choose(servers, "n1", None)
    with pytest.raises(SpecprofError, match=f"no server has a process {p[0].pid} on n1"):
        choose(servers, "n1", p[0].pid)


@pytest.mark.process
def test_servers_that_talk_to_each_other_stay_apart_where_their_ranks_are_the_same():
    titles = [f"sglang::scheduler_TP{rank}" for rank in (0, 1, 0, 1)]
    with connected(titles, [(0, 1), (0, 1), (2, 3), (2, 3), (0, 3)]) as p:
        servers = cluster_servers(*([process] for process in p))
    assert pids(servers) == [[p[0].pid, p[1].pid], [p[2].pid, p[3].pid]]


@pytest.mark.process
def test_a_worker_on_another_node_is_of_its_schedulers_replica():
    titles = [f"{ENGINE_CORE}_DP0", f"{ENGINE_CORE}_DP1", RAY_WORKER, RAY_WORKER]
    with connected(titles, [(0, 3), (1, 2), (2, 3)]) as p:
        (server,) = cluster_servers(p[:2], p[2:])
    replicas = {member.pid: number for member, number in server.replicas().items()}
    assert [replicas[process.pid] for process in p] == [0, 1, 1, 0]


@given(
    st.integers(-(10**15), 10**15),
    st.lists(st.tuples(*[st.integers(0, 10**8)] * 3), min_size=1, max_size=20),
)
def test_the_true_offset_is_within_the_stated_error(offset_ns, delays_ns):
    clock, now_ns = NodeClock(), 10**16
    for out_ns, work_ns, back_ns in delays_ns:
        received_ns = now_ns + out_ns + offset_ns
        trip_ns = out_ns + work_ns + back_ns
        clock.add_trip(now_ns, received_ns, received_ns + work_ns, now_ns + trip_ns)
        clock.settle()
        now_ns += trip_ns
        assert abs(clock.offset_ns - offset_ns) <= clock.error_ns + 1


@given(st.binary(max_size=60) | st.none() | st.just("{}"))
def test_any_answer_unpacks_or_is_a_value_error(data):
    assert wire.unpack(wire.pack({"a": 1}, [(2, b"xy")])) == ({"a": 1}, [(2, b"xy")])
    with pytest.raises(ValueError):  # noqa: PT011
        wire.unpack(data)


class InProcess:
    """A real collector, which shows one rank of the server as all that runs on its node."""

    def __init__(self, pid):
        self.address, self.spoil = f"node-of-{pid}", None
        self._pid, self._node, self.released = pid, SpecprofNode(), threading.Event()

    def call(self, verb, request, timeout_s):
        if self.spoil == "silence":
            self.released.wait(0 if verb == "leave" else 60)
            raise NodeLost("it did not answer")
        header, records = wire.unpack(self._node.answer(verb, request))
        if verb == "survey":
            for part in header["parts"]:
                part["members"] = [p for p in part["members"] if p["pid"] == self._pid]
            parts = [part for part in header["parts"] if part["members"]]
            header |= {"parts": parts, "machine": self.address, "host": self.address}
        return wire.pack(header | (self.spoil or {}), records)

    def close(self):
        self._node.answer("leave", "{}")


@contextmanager
def recorded(pids, path, adapter=None, until=State.RECORDING):
    nodes = [InProcess(pid) for pid in pids]
    attachment = attach_in_cluster(nodes, None, pids[0], adapter, wake=False)
    with closing(Writer(path)) as writer:

        def poll_until(condition):
            cli.wait_until(
                lambda: writer.append(attachment.poll(), attachment.facts) or condition()
            )

        try:
            poll_until(lambda: attachment.state in (until, State.RECORDING))
            yield nodes, attachment, poll_until
        finally:
            writer.append(attachment.detach(), attachment.facts)


@pytest.mark.process
@needs_injector
@pytest.mark.parametrize(
    ("spoil", "why"),
    [
        ("silence", "it did not answer"),
        ({"probes": [{"records": "\x1b[2J"}]}, "garbage"),
        ({"samples": [[1]], "sent_ns": -1}, "garbage"),
    ],
)
def test_no_step_is_lost_or_doubled_with_the_node_that_counts(planted, path, spoil, why):
    with recorded(planted.pids, path) as (nodes, attachment, poll_until):
        replies = [send(planted.port, tokens=40)]
        nodes[0].spoil = spoil
        replies += [send(planted.port, tokens=40) for _ in range(2)]
        nodes[0].released.set()
        poll_until(lambda: attachment.facts.nodes[0].lost)
        replies.append(send(planted.port, tokens=40))
        assert attachment.state is State.RECORDING
    cli.wait_until(lambda: not send(planted.port, ask="hooks")["hooks"])
    report = analyse(specprof.load(path))
    assert report.acceptance.drafted.value == sum(reply["drafted"] for reply in replies)
    assert why in report.facts.nodes[0].lost
    assert report.budget.parts_ms["transfer"].bound is Bound.AT_MOST


@pytest.mark.slow
@pytest.mark.process
@needs_injector
def test_no_step_is_lost_if_the_recording_ends_while_the_node_that_counts_is_silent(planted, path):
    with recorded(planted.pids, path) as (nodes, attachment, poll_until):
        replies = [send(planted.port, tokens=40)]
        poll_until(lambda: attachment.newest_step)
        nodes[0].spoil = "silence"
        replies += [send(planted.port, tokens=40) for _ in range(2)]
    nodes[0].released.set()
    cli.wait_until(lambda: not send(planted.port, ask="hooks")["hooks"])
    report = analyse(specprof.load(path))
    assert report.acceptance.drafted.value == sum(reply["drafted"] for reply in replies)


@pytest.mark.process
@needs_injector
def test_steps_that_a_node_dropped_are_still_told_of_once_it_is_lost(planted, path):
    news = {"is_alive": True, "words": [HOOKED, 5, 5], "records": 0, "note": "", "garbage": ""}
    with recorded(planted.pids, path) as (nodes, attachment, poll_until):
        nodes[0].spoil = {"probes": [news]}
        poll_until(lambda: attachment.facts.lost_steps)
        nodes[0].spoil = {"probes": None}
        poll_until(lambda: attachment.facts.nodes[0].lost)
    cli.wait_until(lambda: not send(planted.port, ask="hooks")["hooks"])
    assert specprof.load(path).facts.lost_steps == 5


@pytest.mark.process
@needs_injector
def test_losing_every_node_ends_the_recording(planted, path):
    with recorded(planted.pids, path) as (nodes, attachment, poll_until):
        for node in nodes:
            node.spoil = {"probes": None}
        poll_until(lambda: attachment.has_ended)
    assert "no other node can count" in attachment.cause
    cli.wait_until(lambda: not send(planted.port, ask="hooks")["hooks"])


class MadeUpGpu:
    def __init__(self):
        card = {"index": 3, "name": "Toy GPU", "max_width": 16}
        self.hardware = {"gpus": [card], "rank_gpus": [3], "paths": [[None]]}
        self.stop = lambda: None

    def watch(self, uuids, pids, newest_step):
        self.step = newest_step or 0

    def take_rows(self):
        return [(self.step, node_module.time.monotonic_ns(), 3, 4, 8, 90, *[0] * 5)]


@pytest.mark.process
@needs_injector
def test_each_nodes_gpus_are_sampled_and_named_with_it(planted, path, monkeypatch):
    monkeypatch.setattr(node_module, "GpuSampler", MadeUpGpu)
    with recorded(planted.pids, path) as (nodes, attachment, poll_until):
        send(planted.port, tokens=40)
        poll_until(lambda: attachment.facts.device)
        attachment.facts = replace(attachment.facts, device="cuda")
        poll_until(lambda: all(len(node.samples) > 3 for node in attachment._nodes))
    hardware = analyse(specprof.load(path)).hardware
    assert [(card.node, card.ranks) for card, _ in hardware.gpus] == [
        (node.address, [rank]) for rank, node in enumerate(nodes)
    ]
    assert hardware.pairs == []
    assert (
        f"GPU 3 of {nodes[1].address} (rank 1) runs at x8"
        in hardware_findings(hardware)[0].evidence
    )


@pytest.mark.process
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--ray", "local"], "not a Ray address"),
        (["--ray", ""], "not a Ray address"),
        (["--ray", "http://127.0.0.1:8265"], "not a Ray address"),
        (["--ray", "127.0.0.1:{closed}"], "no Ray answers at"),
        (["--ray", "auto", "--container", "x"], "not both"),
        (["--node", "x"], "--node is for --ray"),
    ],
)
def test_a_wrong_command_says_why(path, arguments, message):
    words = [word.format(closed=free_port()) for word in arguments]
    cli.assert_user_error(cli.run("attach", *words, "-o", path), message)
    assert not path.exists()


@pytest.mark.process
def test_without_ray_it_says_how_to_install_it(path):
    script = "import sys; sys.modules['ray'] = None; from specprof.cli import main; main()"
    result = cli.run("attach", "--ray", "auto", "-o", path, command=[sys.executable, "-c", script])
    cli.assert_user_error(result, "pip install '.[ray]'")


@pytest.mark.process
@needs_injector
def test_an_adapters_signature_finds_its_server_on_a_node(path):
    adapter = read_adapter(ADAPTER_FILE)._replace(signature=Signature(rank_title=r".*/toy\.py"))
    with (
        toy_server("queue") as server,
        recorded([server.pid], path, adapter, State.ARMED) as (_, _, poll_until),
    ):
        server.ask(run=3)
        poll_until(lambda: len(specprof.load(path).steps) == 3)
    assert specprof.load(path).facts.engine == "toy"


class Rank:
    rank = 0


def test_a_long_backlog_of_counts_is_taken_whole_and_other_ranks_hold_few():
    counting, first, second, counts = ReplicaCounts(), Rank(), Rank(), Step().counts(0, 0)
    steps = [counts._replace(key=key, at_ns=key * 5 * MS) for key in range(12_000)]
    for link, own in ((first, steps[:6000]), (second, steps)):
        for each in own:
            counting.add(link, each)
    assert [each.key for each in counting.take([first, second])] == [*range(6000)]
    assert len(counting._waiting[second]) < 6500
    assert [each.key for each in counting.take([second])] == [*range(6000, 12_000)]


@pytest.mark.parametrize("skew_ms", [-2, 2])
@pytest.mark.parametrize("arrived", range(13))
def test_a_rank_that_takes_over_while_it_lags_counts_each_step_once(arrived, skew_ms):
    """The same request comes three times, so each step has two others like it."""
    counting, lost, other, counts = ReplicaCounts(), Rank(), Rank(), Step().counts(0, 0)
    steps = [counts._replace(key=at % 4, at_ns=(1 + at) * 20 * MS) for at in range(12)]
    theirs = [each._replace(at_ns=each.at_ns + skew_ms * MS) for each in steps]
    for channel, own in ((lost, steps[:7]), (other, theirs[:arrived])):
        for each in own:
            counting.add(channel, each)
    taken = counting.take([lost, other]) + counting.take([other])
    for each in theirs[arrived:]:
        counting.add(other, each)
        taken += counting.take([other])
    assert taken == steps[:7] + theirs[7:]


@pytest.mark.parametrize("is_lost_too", [False, True])
@pytest.mark.parametrize("skew_ms", [-35, -15, -2, 2, 15])
@pytest.mark.parametrize("arrived", range(13))
def test_a_hand_over_that_is_cut_short_counts_each_step_once(arrived, skew_ms, is_lost_too):
    """The other rank's records end after `arrived` steps, so it cannot wait for a better match."""
    counting, lost, other, counts = ReplicaCounts(), Rank(), Rank(), Step().counts(0, 0)
    steps = [counts._replace(key=at % 4, at_ns=(2 + at) * 20 * MS) for at in range(12)]
    theirs = [each._replace(at_ns=each.at_ns + skew_ms * MS) for each in steps[:arrived]]
    for channel, own in ((lost, steps[:7]), (other, theirs)):
        for each in own:
            counting.add(channel, each)
    taken = counting.take([lost, other]) + counting.take([other])
    taken += counting.take([]) if is_lost_too else counting.finish([other])
    assert taken == steps[:7] + theirs[7:]
