"""Which part of a recording an export shows."""

from __future__ import annotations

import math
from dataclasses import dataclass

from specprof.model.tables import Rows
from specprof.model.time_range import TimeRange, limits_ns, nothing_there
from specprof.recording.stream import Stream


@dataclass(frozen=True)
class Period:
    origin_ns: int  # the trace's time 0, whatever part is shown
    steps: range  # shown whole
    start_ns: float  # these two select what belongs to no step
    end_ns: float = math.inf

    def holds(self, times_ns: Rows) -> Rows:
        return (times_ns >= self.start_ns) & (times_ns <= self.end_ns)  # type: ignore[return-value]


def find_period(stream: Stream, steps: range, time_range_s: TimeRange | None) -> Period | None:
    """None if nothing in `steps` has a time."""
    if (origin_ns := stream.first_ns(steps)) is None:
        return None
    if time_range_s is None:
        return Period(origin_ns, steps, origin_ns)

    last_ns = stream.last_ns(steps)
    start_ns, end_ns = limits_ns(time_range_s, origin_ns, last_ns)
    numbers: list[int] = []
    for step, starts, ends in stream.step_stretches(steps):
        if len(inside := step[(ends > start_ns) & (starts < end_ns)]):
            numbers += (int(inside.min()), int(inside.max()))
    has_kernels = any(
        ((step < 0) & (starts >= start_ns) & (starts <= end_ns)).any()
        for step, starts, _ in stream.stretches("kernels", steps)
    )
    if not numbers and not has_kernels:
        raise nothing_there(origin_ns, last_ns)
    shown = range(min(numbers), max(numbers) + 1) if numbers else range(0)
    return Period(origin_ns, shown, start_ns, end_ns)
