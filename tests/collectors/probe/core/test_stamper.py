import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from specprof.collectors.probe.core.loading import python_core
from specprof.collectors.probe.ring import BURST_ORDERS, COPIES, COUNTS, FACTS, TIMING
from specprof.collectors.probe.step_records import MOST_WORDS_A_STEP, UNSTATED
from specprof.records import ABSENT, ALL_PARTS, Part, Phase, StepKind
from tests.collectors.probe.core.bench import Bench
from tests.collectors.probe.core.walk import compare


def test_a_step_has_its_times_phases_replays_and_collectives(bench, clock):
    stamper = bench.stamper
    stamper.unhooked = Part.SAMPLE
    assert stamper.enter(Phase.DRAFT) is False
    stamper.begin(41)
    clock.now_ns = 1010
    assert (stamper.enter(Phase.DRAFT), stamper.enter(Phase.VERIFY)) == (True, False)
    stamper.count_replay()
    stamper.count_replay()
    clock.now_ns = 1030
    stamper.leave()
    stamper.enter(Phase.VERIFY)
    stamper.count_replay()
    bench.lanes.lane.collectives.extend([5, 6])
    clock.now_ns = 2 * 10**9
    stamper.begin(42)
    stamper.idle()
    first, second = bench.records()
    assert vars(first) == {
        "record": TIMING,
        "key": 41,
        "thread": 0,
        "start_ns": 1000,
        "end_ns": 2 * 10**9,
        "measured": ALL_PARTS & ~Part.SAMPLE,
        "probe_ns": 0,
        "is_on_gpu": 0,
        "burst_step": ABSENT,
        "tap_step": ABSENT,
        "stated_graph_mode": UNSTATED,
        "verify_replays": 1,
        "draft_replays": 2,
        "span_words": 6,
        "collective_words": 2,
        "rest": [Phase.DRAFT, 1010, 20, Phase.VERIFY, 1030, 2 * 10**9 - 1030, 5, 6],
    }
    assert (second.key, second.rest, second.draft_replays, bench.heard) == (42, [], 0, [])


def test_the_clock_is_pythons_monotonic_one(bench):
    before_ns = time.monotonic_ns()
    bench.stamper.begin()
    bench.stamper.idle()
    [step] = bench.records()
    assert before_ns <= step.start_ns <= step.end_ns <= time.monotonic_ns()


def test_a_discarded_or_torn_step_is_not_sent(bench):
    bench.stamper.begin(1)
    bench.stamper.discard()
    bench.stamper.begin(2)
    bench.lanes.lane.is_torn = True
    bench.stamper.begin(3)
    bench.stamper.idle()
    assert ([step.key for step in bench.records()], bench.heard) == ([3], ["recover"])


def test_a_result_has_the_time_of_the_one_before_unless_the_server_rested(bench, clock):
    bench.stamper.count(1, StepKind.MIXED, 2, 3, 4, range(7))
    clock.now_ns = 1500
    bench.stamper.send_copies(2, [9])
    bench.stamper.idle()
    bench.stamper.send_copies(3)
    counts, *_ = records = bench.records()
    assert (counts.kind, counts.batch, counts.tokens, counts.context_tokens) == (2, 2, 3, 4)
    assert [(r.record, r.key, r.at_ns, r.previous_at_ns, r.rest) for r in records] == [
        (COUNTS, 1, 1000, ABSENT, [*range(7)]),
        (COPIES, 2, 1500, 1000, [1, 9]),
        (COPIES, 3, 1500, ABSENT, []),
    ]


@pytest.mark.parametrize(
    ("rows", "prefills", "kinds"),
    [(20, 0, [StepKind.DECODE]), (0, 2, [StepKind.PREFILL]), (1, 2, [StepKind.MIXED]), (0, 0, [])],
)
def test_what_was_added_makes_one_result(bench, rows, prefills, kinds):
    bench.stamper.begin_adding_next()
    bench.lanes.lane.add_row([3] * 7 * rows)
    bench.lanes.lane.added_prefills = prefills
    bench.stamper.count_added()
    bench.stamper.count_added()
    expected = [(1, kind, rows + prefills, [3] * 7 * rows) for kind in kinds]
    assert [(r.key, r.kind, r.batch, r.rest) for r in bench.records()] == expected
    assert bench.heard == ["nested"]


def test_an_order_for_a_burst_brings_in_the_observer_until_it_is_settled(bench):
    bench.ring.words[BURST_ORDERS] = 1
    bench.stamper.begin()
    bench.stamper.enter(Phase.VERIFY)
    bench.stamper.idle()
    bench.stamper.settled_burst_orders = 1
    bench.stamper.begin()
    bench.stamper.idle()
    assert bench.heard == ["before_step", "edge 2", "edge 0", "end_step", "rest"]
    assert len(bench.records()) == 2


def test_the_observers_own_time_may_belong_to_no_step(bench, clock):
    def before_step(lane):
        clock.now_ns += 500
        return True

    bench.stamper.begin()
    bench.before_step, bench.stamper.is_observed = before_step, True
    bench.stamper.begin()
    bench.stamper.idle()
    assert [(r.start_ns, r.end_ns) for r in bench.records()] == [(1000, 1000), (1500, 1500)]


def test_a_step_that_never_ends_stops_growing(core):
    bench = Bench(core, 1 << 21)
    bench.stamper.begin()
    for _ in range(MOST_WORDS_A_STEP // 3 + 10):
        bench.stamper.enter(1)
        bench.stamper.leave()
    bench.stamper.idle()
    [step] = bench.records()
    assert (step.measured, step.span_words, len(step.rest)) == (0, 200_001, 200_001)


def test_each_thread_has_its_own_lane_and_none_inherits_one(bench):
    bench.stamper.begin(0)
    for key in (1, 2):
        with ThreadPoolExecutor(1) as other:
            assert not other.submit(bench.stamper.enter, Phase.DRAFT).result()
            other.submit(bench.stamper.begin, key).result()
            other.submit(bench.stamper.begin, 9).result()  # it ends with this step open
    bench.stamper.idle()
    assert [(step.key, step.thread) for step in bench.records()] == [(1, 1), (2, 2), (0, 0)]


@pytest.mark.lengthy
def test_both_cores_make_the_same_of_random_calls(in_c, clock):
    logs = [compare(in_c, python_core(), clock, seed) for seed in range(20)]
    seen = {
        entry[0] if isinstance(entry, tuple) else entry
        for log in logs
        for entry in log
        if not isinstance(entry, int)
    }
    assert {FACTS, COUNTS, COPIES, TIMING, "recover", "drop_step", "end_step", "nested"} <= seen
    assert {"elapsed_ms", "events failed with LookupError"} <= seen
    assert all(sum(log[at] for log in logs) for at in (-2, -1)), "no ring was ever full"
