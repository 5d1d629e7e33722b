"""The event clock on a simulated asynchronous device. Time is simulated too, so figures are exact.

Everything from the hooks to the report is the real code.
"""

import os
import sys
import threading
from collections import Counter
from contextlib import contextmanager
from types import SimpleNamespace

import psutil
import pytest

from specprof.analysis.report import analyse
from specprof.collectors.assembler import Assembler
from specprof.collectors.link import Link
from specprof.collectors.messages import Counts, Timing
from specprof.collectors.probe import device_clock, ring, tracker
from specprof.collectors.probe.declare import Collective, Timed, Watch
from specprof.collectors.probe.hooks import Hooks
from specprof.recording.facts import Facts
from specprof.recording.reader import Recording
from specprof.recording.writer import Writer
from specprof.records import Op, Phase, StepKind
from specprof.reports.text import as_text

MS = 1_000_000
STEPS = 60


class Gpu:
    """Stands in for `torch.cuda`. It runs what the host launches in order, later."""

    def __init__(self):
        self.now_ns = self.busy_until_ns = 10**12
        self.is_capturing = False
        self.calls, self.thread = Counter(), threading.get_ident()
        self.reserved_bytes = [2**30]
        gpu = self

        class Event:
            def __init__(self, enable_timing):
                assert enable_timing
                gpu.calls["created"] += 1

            def record(self, stream):
                gpu.check()
                self.fires_at_ns = max(gpu.now_ns, gpu.busy_until_ns)

            def query(self):
                gpu.check()
                return self.fires_at_ns <= gpu.now_ns

            def elapsed_time(self, end):
                if not (self.query() and end.query()):
                    raise RuntimeError("Both events must be completed")
                return (end.fires_at_ns - self.fires_at_ns) / MS

        class CUDAGraph:
            def replay(self, work_ms):
                gpu.launch(work_ms)

        self.Event, self.CUDAGraph = Event, CUDAGraph

    def check(self):
        self.calls["forbidden"] += self.is_capturing or threading.get_ident() != self.thread

    def host(self, ms):
        self.now_ns += round(ms * MS)

    def launch(self, work_ms):
        self.busy_until_ns = max(self.now_ns, self.busy_until_ns) + round(work_ms * MS)

    def wait_until(self, at_ns):
        self.now_ns = max(self.now_ns, at_ns)

    def is_initialized(self):
        return True

    def is_current_stream_capturing(self):
        return self.is_capturing

    def current_device(self):
        return 0

    def current_stream(self, index):
        return index

    def device_count(self):
        return len(self.reserved_bytes)

    def memory_reserved(self, index):
        return self.reserved_bytes[index]

    def get_device_properties(self, index):
        return SimpleNamespace(uuid="0a1b")


class Server:
    """2 ms of drafting in two graphs, 20 ms of verifying in `graphs`, 1 ms of sampling."""

    def __init__(self, gpu, host_ms=0.0, graphs=1, launch_ms=0.0, overlaps=False):
        self.gpu, self.number, self.in_flight = gpu, 0, []
        self.host_ms, self.graphs, self.launch_ms, self.overlaps = (
            host_ms,
            graphs,
            launch_ms,
            overlaps,
        )

    def draft(self):
        for _ in range(2):
            self.gpu.CUDAGraph().replay(1)

    def verify(self):
        for _ in range(self.graphs):
            self.gpu.CUDAGraph().replay(20 / self.graphs)
        for _ in range(0 if self.graphs else 20):
            self.gpu.host(self.launch_ms)
            self.gpu.launch(1)

    def sample(self):
        self.gpu.launch(1)

    def all_reduce(self):
        pass

    def launch(self):
        self.number += 1
        self.draft()
        self.verify()
        self.all_reduce()
        self.sample()
        self.in_flight.append((self.number, self.gpu.busy_until_ns))

    def take_result(self):
        number, ready_at_ns = self.in_flight.pop(0)
        self.gpu.wait_until(ready_at_ns)
        return number

    def rest(self):
        pass

    def serve(self, steps=STEPS):
        for _ in range(steps):
            self.gpu.host(self.host_ms)
            self.launch()
            if len(self.in_flight) > self.overlaps:
                self.take_result()
        while self.in_flight:
            self.take_result()
        self.rest()


@pytest.fixture
def gpu(monkeypatch):
    gpu = Gpu()
    monkeypatch.setitem(sys.modules, "torch.cuda", gpu)
    monkeypatch.delitem(sys.modules, "torch.compiler", raising=False)
    for module in (tracker, device_clock):
        monkeypatch.setattr(module, "monotonic_ns", lambda: gpu.now_ns)
    yield gpu
    assert not gpu.calls["forbidden"]


@contextmanager
def recorded(server, path, ranks=1):
    fd = os.memfd_create("ring")
    os.ftruncate(fd, ring.RING_OFFSET + 2**20)
    link, steps = Link(psutil.Process(), fd), tracker.Tracker(ring.Ring(fd))
    hooks = Hooks(steps)

    def count(number, _):
        steps.count(number, StepKind.DECODE, 1, 3, 10, (1, 10, 0, 2, 2, 1, 2))

    steps.describe(device="cuda", method="graphs", rank=0, ranks=ranks)
    hooks.install(
        [
            Watch(server, "launch", lambda: steps.begin(server.number + 1)),
            Watch(server, "take_result", after=count),
            Watch(server, "rest", steps.idle),
            *(Timed(server, p.name.lower(), p) for p in (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE)),
            *[Collective(server, "all_reduce", Op.ALL_REDUCE, lambda *_: (1, 2, 8, False))]
            * (ranks > 1),
        ]
    )
    steps.active = True
    result = SimpleNamespace()
    yield result
    assert hooks.stop_note is None
    hooks.stop("")

    assembler, facts, writer = Assembler(), Facts(), Writer(path)
    assembler.rank_count = 1
    for message in link.receive():
        if isinstance(message, Counts):
            assembler.add_counts(message)
        elif isinstance(message, Timing):
            assembler.add_timing(0, message)
        else:
            reasons = dict.fromkeys(message.pop("absent", ()), message.get("notice"))
            facts = facts.updated({**message, "absent": reasons | facts.absent})
    assembler.finish()
    writer.append(assembler.take(), facts)
    writer.close()
    link.close()
    result.recording, result.gpu = Recording(path), link.gpu
    result.times = result.recording.step_times


def parts_ms(times):
    """The different (step, draft, verify, sample) that were seen."""
    columns = times[["step_ns", "draft_ns", "verify_ns", "sample_ns"]].astype(float) / MS
    return set(map(tuple, columns.round(6).to_numpy().tolist()))


def test_gpu_bound_phases_take_the_devices_time_though_their_launch_takes_none(gpu, path):
    server = Server(gpu, host_ms=0.5)
    with recorded(server, path) as run:
        server.serve()
    assert len(run.times) == STEPS
    assert parts_ms(run.times[1:]) == {(23.5, 2, 20, 1)}
    assert set(run.times.clock) == set(run.recording.rank_steps.clock) == {"device"}
    assert set(zip(run.times.graph_mode, run.times.draft_replays, strict=True)) == {("full", 2)}
    assert analyse(run.recording).budget.parts_ms["host"] == pytest.approx(0.5, abs=0.01)
    assert run.gpu == "0a1b"
    assert gpu.calls["created"] <= 7  # one step's, and the last of the step before


def test_host_bound_time_is_the_gap_between_phases(gpu, path):
    server = Server(gpu, host_ms=40)
    with recorded(server, path) as run:
        server.serve()
    assert parts_ms(run.times[1:]) == {(63, 2, 20, 1)}
    assert analyse(run.recording).what_if["host"].gain > 2


@pytest.mark.parametrize(("host_ms", "step_ms"), [(15, 23), (30, 30)])
def test_a_stall_that_overlap_hides_costs_nothing(gpu, path, host_ms, step_ms):
    server = Server(gpu, host_ms=host_ms, overlaps=True)
    with recorded(server, path) as run:
        server.serve()
    assert len(run.times) == STEPS
    assert parts_ms(run.times[1:]) == {(step_ms, 2, 20, 1)}
    assert (run.times.start_ns.diff()[1:] == run.times.step_ns[:-1].to_numpy()).all()


@pytest.mark.parametrize(("graphs", "mode"), [(0, "eager"), (1, "full"), (10, "piecewise")])
def test_each_step_has_its_graph_mode(gpu, path, graphs, mode):
    server = Server(gpu, graphs=graphs)
    with recorded(server, path) as run:
        server.serve(5)
    assert set(run.times.graph_mode) == {mode}


def test_an_eager_phase_includes_the_devices_wait_for_its_launches(gpu, path):
    server = Server(gpu, graphs=0, launch_ms=3)
    with recorded(server, path) as run:
        server.serve()
    assert parts_ms(run.times) == {(62, 2, 59, 1)}
    assert "launch-bound" in as_text(analyse(run.recording))


def test_no_event_is_touched_during_a_capture(gpu, path):
    server = Server(gpu, overlaps=True)
    with recorded(server, path) as run:
        server.serve(3)
        server.launch()
        gpu.is_capturing = True
        server.serve(2)
        gpu.is_capturing = False
        server.serve(3)
    assert len(run.recording.steps) == 9
    assert (run.times.clock == "device").tolist() == [True] * 4 + [False] * 2 + [True] * 3
    assert run.times.verify_ns[4:6].isna().all()


def test_idle_time_belongs_to_no_step(gpu, path):
    server = Server(gpu)
    with recorded(server, path) as run:
        server.serve(3)
        gpu.host(500)
        server.serve(3)
    assert parts_ms(run.times) == {(23, 2, 20, 1)}


def test_a_device_that_never_answers_is_not_waited_for_and_events_stay_few(gpu, path):
    server = Server(gpu, overlaps=True)
    with recorded(server, path):
        gpu.launch(10**6)
        for _ in range(1000):
            server.launch()
        assert gpu.now_ns == 10**12
    assert gpu.calls["created"] < 7 * device_clock.MOST_STEPS_UNREAD


def test_the_launch_of_a_collective_is_never_shown_as_its_time(gpu, path):
    server = Server(gpu)
    with recorded(server, path, ranks=2) as run:
        server.serve()
    report = analyse(run.recording)
    assert run.recording.collectives.empty
    assert report.budget.parts_ms["transfer"] is None
    assert "--kernels" in report.not_measured["collectives"]


@pytest.mark.parametrize("trouble", ["events fail", "another GPU holds the model"])
def test_without_a_working_clock_steps_go_by_their_results(gpu, path, trouble):
    server = Server(gpu, host_ms=1)
    if trouble == "events fail":
        gpu.Event.record = None
    else:
        gpu.reserved_bytes = [0, 2**30]
    with recorded(server, path) as run:
        server.serve()
    assert set(run.times.clock) == {"results"}
    assert set(run.times.step_ns[1:]) == {24 * MS}
    assert run.times.verify_ns.isna().all()
    expected = "CUDA events failed" if trouble == "events fail" else "current GPU"
    assert expected in run.recording.facts.absent["verify"]
