"""The start and end of a kernel burst, in a real torch process on the CPU."""

import signal

import psutil
import pytest

import specprof
from specprof.adapter import Signature
from specprof.collectors.attach.adapter_file import read_adapter
from specprof.collectors.attach.local import LocalCollector
from specprof.collectors.discovery.servers import Server
from specprof.collectors.inject import payload
from specprof.model.commands import CommandStage, KernelBurst
from specprof.model.state import State
from tests.support import cli
from tests.support.graphs import attached, graph_server
from tests.support.machine import needs_injector
from tests.support.terminal import in_terminal
from tests.support.toy import SERVERS, Probed

pytestmark = [needs_injector, pytest.mark.slow]


@pytest.fixture(scope="module")
def temporary(tmp_path_factory):
    return tmp_path_factory.mktemp("server-tmp")


@pytest.fixture(scope="module")
def server(temporary):
    with graph_server("cpu", TMPDIR=str(temporary)) as server:
        yield server


def run_until_profiling(server):
    """It takes no rest, so that the burst goes on."""
    cli.wait_until(lambda: server.ask(run=1, rests=False)["profiling"])


def wait_until_left_alone(server):
    cli.wait_until(lambda: not any(server.ask()[name] for name in ("profiling", "hooked")), 10)


def test_it_names_its_risks_first_and_ends_by_its_step_count(server, path, temporary):
    plain = server.ask(run=40)["accepted"]
    with attached(server, path, "--kernels", 5) as attach:
        attach.wait_for("burst: profiling")
        reply = server.ask(run=40)
        attach.wait_for("burst: 5", "burst: not")
    assert "burst: 5 steps measured; it stalled the server for" in attach.stderr
    assert (reply["accepted"], reply["profiling"]) == (plain, False)
    first_line = attach.stderr.splitlines()[0]
    assert all(risk in first_line for risk in ("stalls", "stay slower", "second burst"))
    recording = specprof.load(path)
    assert recording.steps["accepted"].sum() == plain
    # Five steps to compare with, the burst with its spare steps, and the one that waits for it.
    assert recording.step_times["profiled"].tolist() == [0] * 5 + [1] * 9 + [0] * 26
    assert recording.facts.burst["stall_ms"] > 0
    assert cli.report(path)["timed_steps"] == 31
    assert not list(temporary.glob("specprof*"))


def test_detaching_ends_it_and_keeps_the_steps_so_far(server, path):
    with attached(server, path, "--kernels", 100):
        run_until_profiling(server)
        server.ask(run=7, rests=False)
    burst = specprof.load(path).facts.burst
    assert (burst["steps"], burst["ended"]) == (6, "specprof ended it")  # the 7th never ended
    wait_until_left_alone(server)


@pytest.mark.parametrize("is_busy", [False, True], ids=["idle", "busy"])
def test_it_ends_when_specprof_is_killed(server, path, is_busy):
    with attached(server, path, "--kernels", 200) as attach:
        run_until_profiling(server)
        attach.process.send_signal(signal.SIGKILL)
        attach.process.wait()
        if is_busy:
            assert not server.ask(run=100, stall_s=0.01, rests=False)["profiling"]
        wait_until_left_alone(server)


def test_it_ends_by_its_deadline_on_a_server_that_takes_no_more_steps(server, monkeypatch):
    modules, name = payload.common_modules(), "specprof.collectors.probe.burst.profiling"
    monkeypatch.setitem(modules, name, modules[name].replace("BURST_S = 30.0", "BURST_S = 1.0"))
    monkeypatch.setattr(payload, "packed_bytecode", lambda names: "")
    own = read_adapter(SERVERS / "graph_adapter.py")
    with Probed(server.pid, payload.Adapter(own.source, own.file)) as probed:
        probed.attachment.give(KernelBurst(100))
        probed.wait_for(State.RECORDING)
        server.ask(run=15, rests=False)
        cli.wait_until(lambda: probed.poll() and probed.attachment.statuses[0].has_run)
        assert server.ask() == {"profiling": False, "hooked": True}
    assert probed.attachment.facts.burst["ended"] == "its 1 s were over"


@pytest.mark.parametrize(("warm_up", "profiled"), [(None, 10), (6, 5)], ids=["running", "warming"])
def test_it_is_refused_beside_the_servers_own_profiler(server, path, warm_up, profiled):
    server.ask(profiler="start", warm_up=warm_up)
    with attached(server, path, "--kernels", 2) as attach:
        attach.wait_for("burst: profiling")
        server.ask(run=10)
        attach.wait_for("burst: not measured: another profiler is running")
    assert server.ask(profiler="stop")["own_matmuls"] == profiled * 15
    assert cli.report(path)["timed_steps"] == 10


@pytest.mark.parametrize("where", [{}, {"from_endpoint": True}], ids=["same thread", "another"])
def test_it_makes_way_for_a_profiler_that_the_server_starts(server, path, where):
    with attached(server, path, "--kernels", 200):
        run_until_profiling(server)
        server.ask(run=3, rests=False)
        server.ask(profiler="start", run=4, stall_s=0.01, **where)
        # torch records only the thread that started its profiler.
        assert server.ask(profiler="stop", **where)["own_matmuls"] == (0 if where else 4 * 15)
    assert specprof.load(path).facts.burst["ended"] == "the server started its own profiler"


@pytest.mark.parametrize("flags", [["--block"], ["--block", "--thread"]], ids=" ".join)
@pytest.mark.alone
def test_it_stops_before_a_thread_that_may_block_or_end_rests(path, flags):
    with graph_server("cpu", *flags) as server:
        with attached(server, path, "--kernels", 100, until=("armed", "recording")) as attach:
            server.ask()
            attach.wait_for("burst: profiling")
            server.ask(run=6)
            server.ask(run=6)  # it would start near the end of these, so it waits for the next
            assert not server.ask(run=20)["profiling"]
        burst = specprof.load(path).facts.burst
    assert (burst["steps"], burst["ended"]) == (19, "the server went idle")


@pytest.mark.alone
def test_a_replica_without_requests_does_not_void_the_others_burst(server):
    own = read_adapter(SERVERS / "graph_adapter.py")
    with graph_server("cpu", "replica1") as quiet:
        processes = [psutil.Process(each.pid) for each in (server, quiet)]
        both = Server("graphs", processes, Signature(rank_title=r".* replica(?P<replica>\d)"))
        attachment = LocalCollector(both, payload.Adapter(own.source, own.file))
        attachment.give(KernelBurst(3))
        cli.wait_until(
            lambda: (
                attachment.poll() is None or attachment.statuses[0].stage is CommandStage.RUNNING
            )
        )
        server.ask(run=12)
        cli.wait_until(lambda: attachment.poll() is None or attachment.statuses[0].has_run)
        attachment.detach()
    assert (attachment.facts.replicas, attachment.facts.burst["steps"]) == (2, 3)


def test_without_steps_it_is_not_measured(server, path):
    with attached(server, path, "--kernels", 5) as attach:
        attach.wait_for("burst: profiling")
    assert "took no step" in specprof.load(path).facts.burst["problem"]


@pytest.mark.alone
def test_the_dashboards_key_asks_first(server, path):
    arguments = (
        "attach",
        "--pid",
        server.pid,
        "--adapter",
        SERVERS / "graph_adapter.py",
        "-o",
        path,
    )
    with in_terminal(*arguments) as terminal:
        terminal.wait_for("Kernel burst")
        terminal.press("k")
        terminal.wait_for("stalls", "stay slower", "second burst")
        terminal.press("n")
        terminal.wait_for("Kernel burst")
        assert not server.ask(run=15)["profiling"]
        terminal.press("k")
        terminal.wait_for("y: yes")
        terminal.press("y")
        terminal.wait_for("burst: profiling 20 steps")
        server.ask(run=40)
        cli.wait_until(lambda: specprof.load(path).facts.burst.get("steps") == 20)
        terminal.press("q")
        terminal.wait_for("saved")
