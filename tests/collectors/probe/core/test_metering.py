"""The probe's account of its own time."""

from types import SimpleNamespace

import pytest

from specprof.collectors.probe import passage
from specprof.collectors.probe.passage import STEPS_APART, PassageTimer
from specprof.collectors.probe.ring import COPIES, TIMING
from specprof.collectors.probe.tracker import Tracker
from specprof.records import Phase
from tests.collectors.probe.core.bench import new_ring


def taking(clock, duration_ns, action=lambda: None):
    def work(*_):
        action()
        clock.now_ns += duration_ns

    return work


def test_each_nanosecond_of_a_hook_is_in_exactly_one_record(bench, clock):
    stamper = bench.stamper
    stamper.passage_ns = 1
    verify = bench.hooked(taking(clock, 10**6), Phase.VERIFY)
    before, after = taking(clock, 20, stamper.begin), lambda: stamper.send_copies(0)
    step = bench.hooked(verify, 0, before, taking(clock, 300, after))
    for _ in range(3):
        step()
    stamper.idle()
    assert [(r.record, r.probe_ns) for r in bench.records()] == [(COPIES, 22), (TIMING, 300)] * 3


def test_the_observers_time_at_the_edges_is_the_probes_and_not_the_phases(bench, clock):
    bench.at_edge, bench.stamper.is_observed = taking(clock, 40), True
    bench.stamper.begin()
    bench.hooked(taking(clock, 500), Phase.DRAFT)()
    bench.stamper.idle()
    [step] = bench.records()
    assert (step.probe_ns, step.rest) == (80, [Phase.DRAFT, 1040, 500])


def test_hooks_that_run_while_the_server_is_idle_are_charged_to_no_step(bench, clock):
    bench.hooked(int, before=taking(clock, 70))()
    bench.stamper.begin()
    bench.stamper.idle()
    assert bench.records()[0].probe_ns == 0


@pytest.fixture
def timed(core, clock, monkeypatch):
    """A tracker whose wrappers take `cost_ns`, and its timer."""
    tracker, guard = Tracker(new_ring(), core), passage.guard
    timed = SimpleNamespace(tracker=tracker, stamper=tracker.stamper, cost_ns=90)

    def slow_guard(*arguments):
        wrapper = guard(*arguments)
        return lambda lane: taking(clock, timed.cost_ns, lambda: wrapper(lane))()

    monkeypatch.setattr(passage, "guard", slow_guard)
    monkeypatch.setattr(passage, "monotonic_ns", lambda: clock.now_ns)
    timed.timer = PassageTimer(tracker)
    return timed


def test_the_passage_is_timed_without_charging_the_step(timed):
    timed.stamper.active, timed.tracker.lane.probe_ns = True, 5
    timed.timer.start()
    assert (timed.stamper.passage_ns, timed.tracker.lane.probe_ns) == (90, 5)


def test_the_passage_follows_the_median_of_samples_that_are_steps_apart(timed):
    timed.stamper.active = True
    timed.timer.start()
    seen = []
    for timed.cost_ns in (400, 410, 10**6):
        for _ in range(STEPS_APART):
            timed.timer.order_sample()
            timed.tracker.begin()
        seen.append(timed.stamper.passage_ns)
    assert (seen, timed.stamper.is_observed) == ([400, 410, 410], False)
