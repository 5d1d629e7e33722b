"""Placing the readings of a GPU's events on the host's clock."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

LARGEST_OVERLAP_NS = 5000  # events on two streams that are joined can still swap by this much
MOST_THREADS = 1024


class Reading(NamedTuple):
    read_ns: int
    follows_last: bool  # the first gap is since the last event of the thread's step before
    gaps_ns: Sequence[int]  # ahead of each event


class Placed(NamedTuple):
    start_ns: int  # the end of the step before, so that the gap ahead of a step belongs to it
    marks_ns: list[int]


class DeviceTimeline:
    """Of one process."""

    def __init__(self) -> None:
        self._last_ns: dict[int, int | None] = {}  # by thread. None after a step that had no place

    def place(self, thread: int, recorded_ns: Sequence[int], reading: Reading) -> Placed | None:
        """`recorded_ns` has when the host recorded each event."""
        start_ns, gaps_ns = self._last_ns.pop(thread, recorded_ns[0]), reading.gaps_ns
        if start_ns is None or not reading.follows_last:
            start_ns, gaps_ns = recorded_ns[0], [0, *gaps_ns[1:]]
        placed = _placed(start_ns, gaps_ns, recorded_ns, reading.read_ns)
        self._last_ns[thread] = None if placed is None else placed.marks_ns[-1]
        if len(self._last_ns) > MOST_THREADS:
            del self._last_ns[next(iter(self._last_ns))]
        return placed

    def skip(self, thread: int) -> None:
        """A step that has no reading."""
        if thread in self._last_ns:
            self._last_ns[thread] = None


def _placed(
    start_ns: int, gaps_ns: Sequence[int], recorded_ns: Sequence[int], read_ns: int
) -> Placed | None:
    if min(gaps_ns) < -LARGEST_OVERLAP_NS:
        return None  # the phases ran side by side, so they do not add up to a step
    at_ns = start_ns
    times_ns = [at_ns := at_ns + max(gap_ns, 0) for gap_ns in gaps_ns]
    # The clocks drift. An event fires after it is recorded and before it is read; lengths stay.
    late_ns = max(host_ns - each for host_ns, each in zip(recorded_ns, times_ns, strict=True))
    shift_ns = min(max(late_ns, 0), read_ns - times_ns[-1])
    return Placed(start_ns + shift_ns, [each + shift_ns for each in times_ns])
