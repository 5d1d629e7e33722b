"""Where the readings of a GPU's events go on the host's clock."""

import pytest

from specprof.collectors.channel.device_times import (
    LARGEST_OVERLAP_NS,
    MOST_THREADS,
    DeviceTimeline,
    Reading,
)

LATER = 10**9


@pytest.fixture
def timeline():
    """The last step of thread 0 ended at 1500."""
    timeline = DeviceTimeline()
    assert timeline.place(0, [1000, 1010], Reading(LATER, False, [0, 500])) == (1000, [1000, 1500])
    return timeline


def test_the_gap_ahead_of_a_step_belongs_to_it(timeline):
    assert timeline.place(0, [1020, 1030], Reading(LATER, True, [40, 300])) == (1500, [1540, 1840])


def test_after_idle_time_a_step_starts_at_its_first_event(timeline):
    assert timeline.place(0, [9000, 9010], Reading(LATER, False, [0, 300])) == (9000, [9000, 9300])


def test_no_event_fires_before_it_is_recorded(timeline):
    assert timeline.place(0, [1020, 1900], Reading(LATER, True, [40, 300])) == (1560, [1600, 1900])


def test_no_event_fires_after_it_is_read(timeline):
    assert timeline.place(0, [1020, 1030], Reading(1800, True, [40, 300])) == (1460, [1500, 1800])


def test_events_that_swap_a_little_are_taken_as_together(timeline):
    reading = Reading(LATER, True, [-LARGEST_OVERLAP_NS, 300])
    assert timeline.place(0, [1020, 1030], reading) == (1500, [1500, 1800])


@pytest.mark.parametrize("trouble", ["phases side by side", "no reading"])
def test_a_step_without_a_place_gives_the_next_no_start(timeline, trouble):
    if trouble == "no reading":
        timeline.skip(0)
    else:
        overlapping = Reading(LATER, True, [40, -LARGEST_OVERLAP_NS - 1])
        assert timeline.place(0, [1020, 1030], overlapping) is None
    assert timeline.place(0, [2000, 2010], Reading(LATER, True, [40, 300])) == (2000, [2000, 2300])


def test_each_thread_follows_its_own_steps(timeline):
    timeline.place(1, [5000, 5010], Reading(LATER, False, [0, 100]))
    assert timeline.place(0, [1020, 1030], Reading(LATER, True, [40, 300])).start_ns == 1500
    assert timeline.place(1, [5020, 5030], Reading(LATER, True, [40, 300])).start_ns == 5100


def test_threads_that_come_and_go_are_forgotten(timeline):
    for thread in range(2 * MOST_THREADS):
        timeline.place(thread, [0, 1], Reading(LATER, False, [0, 1]))
        timeline.skip(-thread)
    assert len(timeline._last_ns) == MOST_THREADS
