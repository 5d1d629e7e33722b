"""When `--kernels continuous` is refused or stops, and that the server is then left untraced."""

import os
import signal
import time

import psutil
import pytest

import specprof
from tests.support import cli
from tests.support.continuous import (
    CONTINUOUS,
    assert_every_traced_step_is_as_planted,
    is_untraced,
    serving,
    traced_steps,
    wait_for_traced_steps,
)
from tests.support.graphs import attached, graph_server
from tests.support.simulated import in_matrix, needs_simulator, simulated_server

pytestmark = needs_simulator
SOUND = {
    "cupti_taken": 0,
    "cupti_version": 130001,
    "zero_timestamps": 0,
    "dropped_share": 0,
    "wrong_graph_ids": 0,
    "leak_bytes_per_record": 0,
    "lasting_slowdown": 1,
    "flush_ms": 0,
}


@pytest.fixture(scope="module")
def shared_server():
    with simulated_server(2, steps_ahead=6) as server:
        yield server


@pytest.fixture
def server(shared_server):
    yield shared_server
    shared_server.stop()
    shared_server.plant(**SOUND)


def assert_goes_on_untraced(server):
    cli.wait_until(lambda: is_untraced(server), 10)
    first_step = server.stop()
    server.run(10)
    truth = server.truth()
    assert truth.loc[truth["step"] >= first_step, "traced_kernels"].tolist() == [0] * 20


@pytest.mark.parametrize(
    ("planted", "phrase"),
    [
        ({"cupti_taken": 1}, "another profiler holds CUPTI"),
        ({"cupti_version": 130000}, "can deadlock"),
        ({"cupti_version": 140000}, "newer than this specprof"),
    ],
    ids=str,
)
def test_it_is_refused_before_any_window_and_the_recording_goes_on(server, path, planted, phrase):
    server.plant(**planted)
    windows = [rank["windows"] for rank in server.state()]
    with serving(server, path) as attach:
        attach.wait_for("kernels: not measured")
        server.run(25)
    assert phrase in attach.stderr
    assert [rank["windows"] for rank in server.state()] == windows
    report = cli.report(path)
    assert phrase in report["continuous"]["problem"]
    assert report["budget_ms"]["transfer"] is None
    assert report["steps"] >= server.stop() - attach.first_step - 1


@pytest.mark.parametrize(
    ("planted", "phrase"),
    [
        ({"zero_timestamps": 1}, "without valid timestamps"),
        ({"dropped_share": 0.01}, "lost kernel records"),
        ({"wrong_graph_ids": 1}, "Before CUDA 13.1 Update 1"),
    ],
    ids=str,
)
def test_a_fault_on_one_rank_stops_all_and_spoils_no_figure(server, path, planted, phrase):
    with serving(server, path) as attach:
        wait_for_traced_steps(path, 5)
        server.plant(rank=1, **planted)
        attach.wait_for("kernels: stopped")
        assert_goes_on_untraced(server)
    assert phrase in attach.stderr
    assert phrase in cli.run("report", path, "--full").stdout.replace("\n", " ").replace("  ", "")
    assert_every_traced_step_is_as_planted(specprof.load(path), server.truth(), attach.first_step)


@pytest.mark.parametrize(
    ("planted", "phrases"),
    [
        ({"leak_bytes_per_record": 10**5}, ("free memory fell", "without valid timestamps")),
        ({"lasting_slowdown": 1.2}, ("slower than at first",)),
    ],
    ids=str,
)
def test_lasting_harm_stops_it(path, planted, phrases):
    with simulated_server(2, steps_ahead=6, **planted) as server, serving(server, path) as attach:
        attach.wait_for("kernels: stopped", "kernels: not measured")
        assert_goes_on_untraced(server)
    assert any(phrase in attach.stderr for phrase in phrases), attach.stderr


def test_a_flush_that_waits_holds_up_no_step(server, path):
    server.plant(flush_ms=600)
    with serving(server, path) as attach:
        wait_for_traced_steps(path, 10)
    recording = specprof.load(path)
    assert recording.step_times["step_ns"].max() < 300e6
    assert_every_traced_step_is_as_planted(recording, server.truth(), attach.first_step)


@in_matrix
def test_a_link_that_slows_down_meanwhile_does_not_stop_it(server, path):
    with serving(server, path):
        wait_for_traced_steps(path, 20)
        server.plant(transfer_us=750)
        time.sleep(10)  # over two spells
        wait_for_traced_steps(path, traced_steps(path) + 1)
    server.plant(transfer_us=250)


@pytest.mark.parametrize(
    "number", [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=in_matrix)], ids=lambda n: n.name
)
def test_specprof_lost_in_a_window_leaves_the_server_serving_and_untraced(server, tmp_path, number):
    ranks = [psutil.Process(pid) for pid in server.rank_pids]
    footprint = [(rank.num_fds(), rank.num_threads()) for rank in ranks]
    with serving(server, tmp_path / "first") as attach:
        wait_for_traced_steps(tmp_path / "first", 60)
        cli.wait_until(lambda: all(rank["kinds"] for rank in server.state()))
        os.kill(attach.process.pid, number)
        cli.wait_until(lambda: not any(rank["hooked"] for rank in server.state()), 10)
        assert is_untraced(server)
        assert_goes_on_untraced(server)
        attach.process.kill()
        attach.process.wait()
    for rank, (descriptors, threads) in zip(ranks, footprint, strict=True):
        assert rank.num_fds() == descriptors
        assert rank.num_threads() <= threads + 1  # CUPTI's own

    with serving(server, tmp_path / "second") as attach:
        wait_for_traced_steps(tmp_path / "second", 10)
    second = specprof.load(tmp_path / "second")
    assert_every_traced_step_is_as_planted(second, server.truth(), attach.first_step)


def test_the_first_windows_stall_is_told_and_left_out_of_the_step_time(path):
    with simulated_server(2, first_use_stall_ms=400) as server, serving(server, path):
        wait_for_traced_steps(path, 10)
    report = cli.report(path)
    assert 400 <= report["continuous"]["stall_ms"] < 1200
    assert specprof.load(path).step_times.query("profiled == 0")["step_ns"].max() < 300e6


def test_on_a_cpu_it_says_what_it_needs(path):
    with graph_server("cpu") as server, attached(server, path, *CONTINUOUS) as attach:
        attach.wait_for("kernels: timing")
        server.ask(run=50)
        attach.wait_for("kernels: not measured: it needs a GPU")
    assert "has not yet run on a GPU" in attach.stderr.splitlines()[0]
