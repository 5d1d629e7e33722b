"""The event clock, on torch's own events and graphs. The clock is stopped, so figures are exact."""

import ctypes
import os
from contextlib import contextmanager
from functools import partial
from types import SimpleNamespace

import cuda_simulator as simulator
import psutil
import pytest
import torch

from specprof.analysis.report import analyse
from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.channel.base import LocalChannel
from specprof.collectors.channel.memory import SharedMemory
from specprof.collectors.channel.messages import Counts, Timing
from specprof.collectors.inject.payload import library_image
from specprof.collectors.probe import ring
from specprof.collectors.probe.core import bracket, events, stamper
from specprof.collectors.probe.declare import Collective, Timed, Watch
from specprof.collectors.probe.hooks import Hooks
from specprof.collectors.probe.libraries import load_library
from specprof.collectors.probe.tracker import Tracker
from specprof.model.facts import Facts
from specprof.recording.reader import Recording
from specprof.recording.writer import Writer
from specprof.records import Op, Phase, StepKind
from specprof.reports.json_report import as_json
from tests.on_simulator.support import MS, capturing
from tests.support.reports import full_text

STEPS = 60


def launch(work_ms):
    simulator.launch("work", work_ms * 1000)


def graph_of(work_ms):
    with capturing() as graph:
        launch(work_ms)
    return graph


def events_made():
    return simulator.state()["events"]


class Server:
    """2 ms of drafting in two graphs, 20 ms of verifying in `graphs`, 1 ms of sampling."""

    def __init__(self, host_ms=0.0, graphs=1, launch_ms=0.0, overlaps=False):
        self.host_ms, self.launch_ms, self.overlaps = host_ms, launch_ms, overlaps
        self.number, self.in_flight, self.is_captured = 0, [], False
        self.draft_graphs = [graph_of(1)] * 2
        self.verify_graphs = [graph_of(20 / graphs) for _ in range(graphs)]

    def draft(self):
        for graph in [] if self.is_captured else self.draft_graphs:
            graph.replay()

    def verify(self):
        if self.verify_graphs and not self.is_captured:
            for graph in self.verify_graphs:
                graph.replay()
            return
        for _ in range(20):
            simulator.sleep(self.launch_ms)
            launch(1)

    def sample(self):
        simulator.label(self.number)
        launch(1)
        simulator.label(0)

    def all_reduce(self):
        pass

    def launch(self):
        self.number += 1
        self.draft()
        self.verify()
        self.all_reduce()
        self.sample()
        # Without an event, so that all events are the probe's.
        self.in_flight.append((self.number, simulator.take_truth(self.number).end_ns))

    def take_result(self):
        number, ready_at_ns = self.in_flight.pop(0)
        simulator.sleep((ready_at_ns - simulator.now_ns()) / MS)
        return number

    def rest(self):
        pass

    def serve(self, steps=STEPS):
        for _ in range(steps):
            simulator.sleep(self.host_ms)
            self.launch()
            if len(self.in_flight) > self.overlaps:
                self.take_result()
        while self.in_flight:
            self.take_result()
        self.rest()


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.POINTER(ctypes.c_long))
def simulated_clock_gettime(_, timespec):
    timespec[0], timespec[1] = divmod(simulator.now_ns(), 10**9)
    return 0


@pytest.fixture
def recorded(core, monkeypatch):
    """`recording_of`, with the probe on simulated time."""
    for module in (bracket, stamper, events):
        monkeypatch.setattr(module, "monotonic_ns", simulator.now_ns)
    clock = ctypes.c_void_p.in_dll(load_library(library_image("core")), "core_clock")
    own, clock.value = clock.value, ctypes.cast(simulated_clock_gettime, ctypes.c_void_p).value
    yield partial(recording_of, core)
    clock.value = own


@contextmanager
def recording_of(core, server, path, ranks=1):
    fd = os.memfd_create("ring")
    os.ftruncate(fd, ring.RING_OFFSET + 2**20)
    channel, steps = (
        LocalChannel(SharedMemory(psutil.Process(), fd)),
        Tracker(ring.Ring(fd), core),
    )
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
    steps.stamper.active = True
    result = SimpleNamespace()
    yield result
    assert hooks.stop_note is None
    hooks.stop("")

    assembler, facts, writer = Assembler(), Facts(), Writer(path)
    assembler.rank_count = 1
    channel.receive(messages := [])
    for message in messages:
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
    channel.close()
    result.recording, result.gpu = Recording(path), channel.gpu
    result.times = result.recording.step_times


def parts_ms(times):
    """The different (step, draft, verify, sample) that were seen."""
    columns = times[["step_ns", "draft_ns", "verify_ns", "sample_ns"]].astype(float) / MS
    return set(map(tuple, columns.round(6).to_numpy().tolist()))


def test_gpu_bound_phases_take_the_devices_time_though_their_launch_takes_none(recorded, path):
    server, events_before = Server(host_ms=0.5), events_made()
    with recorded(server, path) as run:
        server.serve()
    assert len(run.times) == STEPS
    assert parts_ms(run.times[1:]) == {(23.5, 2, 20, 1)}
    assert set(run.times.clock) == set(run.recording.rank_steps.clock) == {"device"}
    assert set(zip(run.times.graph_mode, run.times.draft_replays, strict=True)) == {("full", 2)}
    assert analyse(run.recording).budget.parts_ms["host"].value == pytest.approx(0.5, abs=0.01)
    assert run.gpu == str(torch.cuda.get_device_properties(0).uuid)
    assert events_made() - events_before <= 7  # one step's, and the last of the step before


def test_host_bound_time_is_the_gap_between_phases(recorded, path):
    server = Server(host_ms=40)
    with recorded(server, path) as run:
        server.serve()
    assert parts_ms(run.times[1:]) == {(63, 2, 20, 1)}
    assert analyse(run.recording).what_if["host"].gain.value > 2


@pytest.mark.parametrize(("host_ms", "step_ms"), [(15, 23), (30, 30)])
def test_a_stall_that_overlap_hides_costs_nothing(recorded, path, host_ms, step_ms):
    server = Server(host_ms=host_ms, overlaps=True)
    with recorded(server, path) as run:
        server.serve()
    assert len(run.times) == STEPS
    assert parts_ms(run.times[1:]) == {(step_ms, 2, 20, 1)}
    assert (run.times.start_ns.diff()[1:] == run.times.step_ns[:-1].to_numpy()).all()


@pytest.mark.parametrize(
    ("graphs", "mode"), [(0, "eager"), (1, "full"), (2, "full"), (10, "piecewise")]
)
def test_each_step_has_its_graph_mode(recorded, path, graphs, mode):
    server = Server(graphs=graphs)
    with recorded(server, path) as run:
        server.serve(5)
    assert set(run.times.graph_mode) == {mode}


def test_an_eager_phase_includes_the_devices_wait_for_its_launches(recorded, path):
    server = Server(graphs=0, launch_ms=3)
    with recorded(server, path) as run:
        server.serve()
    assert parts_ms(run.times) == {(62, 2, 59, 1)}
    assert "launch-bound" in full_text(analyse(run.recording))


def test_no_event_is_touched_during_a_capture(recorded, path):
    server = Server(overlaps=True)
    with recorded(server, path) as run:
        server.serve(3)
        server.launch()
        with capturing():  # which a query of any event would break
            server.is_captured = True
            server.serve(2)
            server.is_captured = False
        server.serve(3)
    assert len(run.recording.steps) == 9
    # The step in which the capture begins is not timed either.
    assert (run.times.clock == "device").tolist() == [True] * 3 + [False] * 3 + [True] * 3
    assert run.times.verify_ns[3:6].isna().all()


def test_a_capture_wholly_inside_a_phase_is_not_timed_as_that_phase(recorded, path):
    server = Server()
    sample = server.sample
    server.sample = lambda: (server.number == 3 and graph_of(1), sample())
    with recorded(server, path) as run:
        server.serve(5)
    assert run.times.sample_ns.isna().tolist() == [False, False, True, False, False]


def test_idle_time_belongs_to_no_step(recorded, path):
    server = Server()
    with recorded(server, path) as run:
        server.serve(3)
        simulator.sleep(500)
        server.serve(3)
    assert parts_ms(run.times) == {(23, 2, 20, 1)}


def test_a_device_that_never_answers_is_not_waited_for_and_events_stay_few(recorded, path):
    server = Server(overlaps=True)
    events_before, began_ns = events_made(), simulator.now_ns()
    with recorded(server, path):
        launch(10**6)
        for _ in range(1000):
            server.launch()
        assert simulator.now_ns() == began_ns
    assert events_made() - events_before < 7 * events.MOST_STEPS_UNREAD


def test_the_launch_of_a_collective_is_never_shown_as_its_time(recorded, path):
    server = Server()
    with recorded(server, path, ranks=2) as run:
        server.serve()
    report = analyse(run.recording)
    assert run.recording.collectives.empty
    assert report.budget.parts_ms["transfer"].value is None
    assert "--kernels" in as_json(report)["not_measured"]["collectives"]


@pytest.mark.parametrize("trouble", ["events fail", "another GPU holds the model"])
def test_without_a_working_clock_steps_go_by_their_results(recorded, monkeypatch, path, trouble):
    server = Server(host_ms=1)
    if trouble == "events fail":
        broken = type("Event", (torch._C._CudaEventBase,), {"record": None})
        monkeypatch.setattr(torch._C, "_CudaEventBase", broken)
    else:
        torch.empty(2**30, device="cuda:1")  # torch keeps it reserved
    with recorded(server, path) as run:
        server.serve()
    torch.cuda.empty_cache()
    assert set(run.times.clock) == {"results"}
    assert set(run.times.step_ns[1:]) == {24 * MS}
    assert run.times.verify_ns.isna().all()
    expected = "CUDA events failed" if trouble == "events fail" else "current GPU"
    assert expected in run.recording.facts.absent["verify"]
