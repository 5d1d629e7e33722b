"""The C core's shortcuts past the checks on a user's adapter. The Python core has none."""

import random

import numpy as np
import pytest

from specprof.collectors.probe.core.loading import python_core
from specprof.collectors.probe.mistakes import Mistake
from specprof.collectors.probe.step_records import LARGEST_COUNT
from specprof.collectors.probe.user_adapter.steps import CheckedTracker
from tests.collectors.probe.core.bench import new_ring

ODD = [
    *(-2, -1, 0, 1, 2, 3, 4, 5, 6, LARGEST_COUNT - 1, LARGEST_COUNT, LARGEST_COUNT + 1),
    *(2**63 - 1, -(2**63), 2**64, True, None, 1.0, "1", np.int64(2)),
]
ROWS = [[7, 50, -1, 4, 3, 2, 3], [-7, 0, 9, *[LARGEST_COUNT - 1] * 3, LARGEST_COUNT]]


def spoiled(values, draw):
    values = list(values)
    for _ in range(draw.randrange(3) if values else 0):
        values[draw.randrange(len(values))] = draw.choice(ODD)
    return values


def add(tracker, draw, shortcut):
    _, context, _, drafted, _, accepted, delivered = draw.choice(ROWS)
    request, delivered = draw.choice([7, "seven"]), draw.choice([delivered, None])
    values = spoiled([request, context, drafted, 1, accepted, delivered], draw)
    tracker.stamper.begin_adding(1)
    if shortcut:
        if not tracker.stamper.add_if_plain(*values):
            return False
    else:
        names = ("request", "context_tokens", "drafted", "padding", "accepted", "delivered")
        tracker.add_request(**dict(zip(names, values, strict=True)))
    tracker.stamper.count_added()
    return True


def count(tracker, draw, shortcut):
    rows = spoiled([n for row in draw.choices(ROWS, k=draw.randrange(3)) for n in row], draw)
    rows = draw.choice([rows, rows, tuple(rows), rows[1:]])
    values = [*spoiled([1, 0, 2, 10, 100], draw), rows]
    return tracker.stamper.count_if_plain(*values) if shortcut else tracker.count(*values)


@pytest.mark.lengthy
@pytest.mark.parametrize("report", [add, count])
def test_a_shortcut_takes_only_what_the_checks_pass_and_sends_the_same(in_c, clock, report):
    rings = new_ring(), new_ring()
    quick, checked = map(CheckedTracker, rings, (in_c, python_core()))
    taken = 0
    for seed in range(3000):
        if report(quick, random.Random(seed), shortcut=True):
            report(checked, random.Random(seed), shortcut=False)
            taken += 1
        for tracker in (quick, checked):
            tracker.discard()
        assert rings[0].read() == rings[1].read(), seed
    assert 300 < taken < 2700


def test_a_request_outside_any_step_is_left_to_the_checks(core):
    with pytest.raises(Mistake, match="only where a Step hook"):
        CheckedTracker(new_ring(), core).add_request(drafted=1, accepted=1, context_tokens=1)
