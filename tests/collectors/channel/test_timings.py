"""Decoding one rank's times of a step."""

import math

import pytest

from specprof.collectors.channel.device_times import DeviceTimeline
from specprof.collectors.channel.timings import decode_timing
from specprof.records import ABSENT, ALL_PARTS, GraphMode, Op, Part, Phase
from tests.support.step_records import MS, SPANS, timing_record

CALLS = [[Op.ALL_REDUCE, 1, 2, 64, 0, Phase.VERIFY, 10 * MS + 2100, 300]]
GAPS_MS = [0, 2, 0.5, 20]


def decoded(**record):
    return decode_timing(timing_record(**record), DeviceTimeline())


def test_on_the_host_a_step_is_as_it_was_stamped():
    timing = decoded(collectives=CALLS, thread=3, burst_step=2)
    assert (timing.key, timing.thread, timing.burst_step, timing.probe_ns) == (7, 3, 2, 900)
    assert (timing.period, timing.device_period) == ((9 * MS, 2 * MS), None)
    assert (timing.spans.tolist(), timing.collectives.tolist()) == (SPANS, CALLS)
    assert (timing.graph_mode, timing.draft_replays, timing.tap_step) == (ABSENT,) * 3


@pytest.mark.parametrize(("measured", "spans"), [(0, 0), (ALL_PARTS & ~Part.COLLECTIVES, 2)])
def test_what_is_not_measured_has_no_rows(measured, spans):
    timing = decoded(collectives=CALLS, measured=measured)
    assert (len(timing.spans), len(timing.collectives)) == (spans, 0)


def test_on_a_gpu_the_events_take_the_place_of_the_stamps():
    timing = decoded(collectives=CALLS, gaps_ms=GAPS_MS, draft_replays=3, tap_step=4)
    assert timing.spans.tolist() == [
        [Phase.DRAFT, 10 * MS, 2 * MS],
        [Phase.VERIFY, 12.5 * MS, 20 * MS],
    ]
    assert (timing.period, timing.measured) == ((10 * MS, 22.5 * MS), ALL_PARTS)
    assert (len(timing.collectives), timing.draft_replays, timing.tap_step) == (0, 3, 4)


@pytest.mark.parametrize("gaps_ms", [[], [0, 2, -1, 20]], ids=["no reading", "side by side"])
def test_on_a_gpu_the_hosts_stamps_are_never_shown(gaps_ms):
    timing = decoded(gaps_ms=gaps_ms)
    assert (timing.measured, len(timing.spans), timing.device_period) == (0, 0, None)


@pytest.mark.parametrize(
    ("record", "mode"),
    [
        ({"verify_replays": 0}, GraphMode.EAGER),
        ({"verify_replays": 1}, GraphMode.FULL),
        ({"verify_replays": 2}, GraphMode.FULL),
        ({"verify_replays": 33}, GraphMode.PIECEWISE),
        ({"stated_graph_mode": GraphMode.PIECEWISE}, GraphMode.PIECEWISE),
        ({"stated_graph_mode": ABSENT}, ABSENT),
        ({"spans": SPANS[:1]}, ABSENT),
    ],
)
def test_the_graph_mode_follows_the_replays_unless_it_is_stated(record, mode):
    assert decoded(gaps_ms=[], **record).graph_mode == mode


@pytest.mark.parametrize(
    "record",
    [
        {"start_ns": 12 * MS},
        {"measured": ALL_PARTS + 1},
        {"span_words": -3},
        {"span_words": 2**63 - 1, "collective_words": 2**63 - 1},
        {"span_words": 5},
        {"verify_replays": -1},
        {"probe_ns": -2},
        {"stated_graph_mode": 77},
        {"spans": [[77, 0, 0]]},
        {"gaps_ms": GAPS_MS[:3]},
        {"gaps_ms": [0, math.nan, 0, 0]},
        {"gaps_ms": [0, math.inf, -math.inf, 0]},
        {"gaps_ms": [0, 1e300, 0, 0]},
        {"gaps_ms": [0, 1], "spans": [[Phase.DRAFT, 2**63 - 1, 2**63 - 1]]},
    ],
    ids=str,
)
def test_what_no_step_can_have_is_an_error(record):
    with pytest.raises(ValueError, match=r"impossible|unknown|reshape"):
        decoded(**record)
