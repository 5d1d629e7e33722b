"""Matching one step's records across processes."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from specprof.collectors.assembly.assembler import Assembler
from specprof.collectors.assembly.step_rows import timing_rows
from specprof.collectors.channel.device_times import DeviceTimeline
from specprof.collectors.channel.messages import COLLECTIVE, decode_counts, decode_facts
from specprof.collectors.channel.timings import decode_timing
from specprof.recording.limits import impossible_steps
from specprof.records import ABSENT, ALL_PARTS, TABLES
from tests.support.recordings import MS, Step


def assemble(events, ranks=2):
    """Events are (rank, timing), with None as the rank of counts."""
    assembler = Assembler()
    assembler.rank_count = ranks
    for rank, record in events:
        if rank is None:
            assembler.add_counts(record)
        else:
            assembler.add_timing(rank, record)
    assembler.finish()
    return {
        name: pd.DataFrame(np.concatenate(rows), columns=TABLES[name])
        for name, rows in assembler.take().items()
    }


def events_of(number, key):
    step, start_ns = Step(verify_ms=9 + number), (number + 1) * 100 * MS
    timings = [(rank, step.timing(key, start_ns, rank)) for rank in range(2)]
    return [(None, step.counts(key, start_ns)), *timings]


def assert_times_belong_to_their_steps(tables, steps):
    times = tables["step_times"].sort_values("step")
    assert times["step"].tolist() == steps
    assert (times["verify_ns"] // MS).tolist() == [9 + step for step in steps]


@given(st.permutations([0, 1, 2] * 6))
def test_processes_may_run_ahead_of_each_other(order):
    queues = list(map(list, zip(*(events_of(n, key=n) for n in range(6)), strict=True)))
    tables = assemble([queues[source].pop(0) for source in order])
    assert_times_belong_to_their_steps(tables, list(range(6)))


def test_a_step_that_a_rank_missed_is_counted_but_not_timed_even_when_keys_repeat():
    events = [event for n in range(4) for event in events_of(n, key=7)]
    del events[2]
    tables = assemble(events)
    assert len(tables["steps"]) == 4
    assert_times_belong_to_their_steps(tables, [1, 2, 3])


def test_calls_that_differ_between_ranks_give_no_transfer_time():
    counts, first, (rank, timing) = events_of(0, key=0)
    tables = assemble([counts, first, (rank, timing._replace(collectives=timing.collectives[1:]))])
    assert tables["step_times"]["collectives_ns"].tolist() == [ABSENT]
    assert "collective_sums" not in tables


@pytest.mark.parametrize("measured", [ALL_PARTS, 0], ids=["by its ranks", "by its result"])
@pytest.mark.parametrize(
    ("scheduler_ns", "ranks_ns", "expected_ns"),
    [
        (400, (600, 1000), 1200),
        (400, (), 400),
        (400, (ABSENT, ABSENT), 400),
        (400, (ABSENT, 1000), 1400),
        (ABSENT, (600, 1000), 800),
        (0, (0, 0), 0),
        (ABSENT, (ABSENT, ABSENT), ABSENT),
    ],
)
def test_the_probes_time_is_the_schedulers_and_a_mean_ranks(
    measured, scheduler_ns, ranks_ns, expected_ns
):
    step = Step(measured=measured, scheduler_probe_ns=scheduler_ns, rank_probe_ns=ranks_ns)
    timings = [(rank, step.timing(0, MS, rank)) for rank in range(len(ranks_ns))]
    tables = assemble([(None, step.counts(0, MS)), *timings], len(ranks_ns))
    assert tables["step_times"]["probe_ns"].tolist() == [expected_ns]


@pytest.mark.parametrize(("probe_ns", "impossible"), [(ABSENT, []), (-7, [0]), (2**60, [0])])
def test_a_time_that_no_probe_could_have_taken_is_garbage(probe_ns, impossible):
    rows = timing_rows(0, Step(scheduler_probe_ns=probe_ns).counts(0, MS), {}, True)
    assert impossible_steps({name: [each] for name, each in rows}) == impossible


def test_transfer_is_the_shortest_within_each_group():
    step = Step(calls=1)
    events = [(None, step.counts(0, MS))]
    for rank, (group, duration_ns) in enumerate([(1, 100), (1, 300), (2, 1000), (2, 5000)]):
        timing = step.timing(0, MS, rank)
        timing.collectives[0, [COLLECTIVE["group"], COLLECTIVE["duration_ns"]]] = group, duration_ns
        events.append((rank, timing))
    (sums,) = assemble(events, ranks=4)["collective_sums"].to_dict("records")
    assert (sums["calls"], sums["total_ns"], sums["transfer_ns"]) == (1, 1600, 550)


@pytest.mark.parametrize(
    "decode", [decode_counts, lambda body: decode_timing(body, DeviceTimeline()), decode_facts]
)
@given(st.binary(max_size=200))
def test_garbage_decodes_or_is_a_value_error(decode, body):
    try:
        assert decode(body) is not None
    except ValueError:
        return
