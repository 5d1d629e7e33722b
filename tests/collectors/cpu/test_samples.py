"""Which thread's wait becomes a sample, and what happens where none can be read."""

import shutil

import numpy as np
import pytest

from specprof.collectors.collector import ServerProcess
from specprof.collectors.cpu import extension
from specprof.collectors.cpu.extension import CpuSamples
from specprof.collectors.cpu.threads import NO_SCHEDSTAT, SHORT_LIVED
from specprof.model.state import State
from specprof.records import ABSENT, TABLES
from tests.support.collector import ScriptedCollector
from tests.support.fake_proc import PID, FakeProc
from tests.support.recordings import MS

A_STEP = {"steps": [np.full((1, len(TABLES["steps"])), 5)]}
IDLE_THREADS = dict.fromkeys(range(PID + 10, PID + 110), (1, 30))


class OneRank(ScriptedCollector):
    processes = (ServerProcess(PID, 3, replica=1),)


@pytest.fixture
def proc(tmp_path):
    return FakeProc(tmp_path)


def polled(proc, polls=(A_STEP,), **options):
    collector = OneRank(polls=polls, **options)
    collector.extend(CpuSamples(interval_s=3600, proc=proc.root))
    assert "cpu_samples" not in collector.poll()
    return collector


def last_row(collector):
    ((row,),) = collector.detach()["cpu_samples"]
    return dict(zip(TABLES["cpu_samples"], row.tolist(), strict=True))


@pytest.mark.parametrize(
    ("threads", "ran_ms", "waited_ms"),
    [
        pytest.param({PID: (901, 20), **IDLE_THREADS}, 900, 20, id="idle threads do not add up"),
        pytest.param({PID: (1, 0), PID + 1: (300, 600)}, 300, 600, id="another thread steps"),
        pytest.param({PID: (801, 100), PID + 1: (500, 400)}, 500, 400, id="a compute thread"),
        pytest.param({PID: (901, 5), PID + 1: (10, 990)}, 900, 5, id="a background thread"),
        pytest.param({PID: (51, 950), PID + 1: (1000, 0)}, 50, 950, id="the main thread"),
        pytest.param({PID: (1, 0)}, 0, 0, id="nothing ran"),
    ],
)
def test_a_sample_is_of_the_working_thread_that_waited_longest(proc, threads, ran_ms, waited_ms):
    collector = polled(proc)
    proc.set_threads(threads)
    row = last_row(collector)
    assert (row["ran_ns"], row["waited_ns"]) == (ran_ms * MS, waited_ms * MS)
    assert (row["step"], row["rank"], row["replica"]) == (5, 3, 1)
    assert (row["throttled_ns"], row["limit_millicores"]) == (ABSENT, ABSENT)
    assert collector.facts.cpu_problem == ""


def test_a_new_thread_with_an_old_id_counts_from_its_start(proc):
    proc.set_threads({PID: (1, 0), PID + 1: (5000, 10)})
    collector = polled(proc)
    proc.set_threads({PID: (1, 0), PID + 1: (200, 700)}, ended_ms=5000)
    assert last_row(collector)["waited_ns"] == 700 * MS


def test_a_sample_has_the_limit_and_its_throttling(proc):
    proc.join(2, "/")
    proc.set_cgroup(2, proc.mount(2), cores=0.5, throttled_ms=100)
    collector = polled(proc)
    proc.set_cgroup(2, proc.mount(2), cores=0.5, throttled_ms=600)
    row = last_row(collector)
    assert (row["throttled_ns"], row["limit_millicores"]) == (500 * MS, 500)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda proc: proc.set_threads({PID: (0, 0)}), NO_SCHEDSTAT),
        (lambda proc: (proc.folder / f"task/{PID}/schedstat").unlink(), NO_SCHEDSTAT),
        (lambda proc: proc.set_threads({PID: (9, 0)}, ended_ms=800), SHORT_LIVED),
        (lambda proc: proc.write(f"{PID}/task/{PID}/schedstat", "what"), "reading the server's"),
        (lambda proc: proc.set_threads({PID: (2**70, 0)}), "reading the server's"),
        (lambda proc: shutil.rmtree(proc.folder), ""),
    ],
)
def test_what_cannot_be_read_gives_a_reason_and_no_row(proc, spoil, problem):
    collector = polled(proc)
    spoil(proc)
    assert collector.detach() == {}
    assert collector.facts.cpu_problem.startswith(problem)
    assert bool(collector.facts.cpu_problem) == bool(problem)


@pytest.mark.parametrize("state", [State.RECORDING, State.LOADING])
def test_a_server_that_took_no_step_gives_no_row(proc, state):
    assert polled(proc, polls=(), state=state).detach() == {}


@pytest.mark.parametrize(("cost_share", "rows"), [(float("inf"), 3), (1e-12, 0)])
def test_costly_samples_are_taken_less_often(proc, monkeypatch, cost_share, rows):
    monkeypatch.setattr(extension, "LARGEST_COST_SHARE", cost_share)
    collector = OneRank(polls=[A_STEP] * 4)
    collector.extend(CpuSamples(interval_s=0, proc=proc.root))
    assert sum("cpu_samples" in collector.poll() for _ in range(4)) == rows
