"""Which part of a recording an export shows."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from specprof.errors import SpecprofError
from specprof.model.tables import Columns, Rows
from specprof.recording.stream import Stream

NS_PER_S = 1e9

TimeRange = tuple[float | None, float | None]  # seconds; a negative one counts back from the end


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
    firsts = [
        *islice(_stretches(stream, "step_times", steps), 1),
        *islice(_stretches(stream, "rank_steps", steps), 1),
        *_stretches(stream, "kernels", steps),
    ]
    if not firsts:
        return None
    origin_ns = min(int(starts_ns.min()) for _, starts_ns, _ in firsts)
    if time_range_s is None:
        return Period(origin_ns, steps, origin_ns)

    table = "step_times" if any(stream.batches("step_times", steps)) else "rank_steps"
    ends_ns = (int(ends.max()) for _, _, ends in _stretches(stream, table, steps))
    last_ns = max(*(int(ends.max()) for _, _, ends in firsts), max(ends_ns, default=0))
    start_ns, end_ns = limits_ns(time_range_s, origin_ns, last_ns)
    numbers: list[int] = []
    for step, starts, ends in _stretches(stream, table, steps):
        if len(inside := step[(ends > start_ns) & (starts < end_ns)]):
            numbers += (int(inside.min()), int(inside.max()))
    has_kernels = any(
        ((step < 0) & (starts >= start_ns) & (starts <= end_ns)).any() for step, starts, _ in firsts
    )
    if not numbers and not has_kernels:
        raise nothing_there(origin_ns, last_ns)
    shown = range(min(numbers), max(numbers) + 1) if numbers else range(0)
    return Period(origin_ns, shown, start_ns, end_ns)


def limits_ns(time_range_s: TimeRange, first_ns: int, last_ns: int) -> tuple[float, float]:
    def at_ns(seconds: float | None, default_ns: float) -> float:
        if seconds is None:
            return default_ns
        return max((last_ns if seconds < 0 else first_ns) + seconds * NS_PER_S, first_ns)

    start_ns, end_ns = at_ns(time_range_s[0], first_ns), at_ns(time_range_s[1], math.inf)
    if end_ns <= start_ns:
        raise nothing_there(first_ns, last_ns)
    return start_ns, end_ns


def nothing_there(first_ns: int, last_ns: int) -> SpecprofError:
    return SpecprofError(
        f"nothing was recorded in that time range. The recording goes from 0 to "
        f"{(last_ns - first_ns) / NS_PER_S:,.3f} s: change --from and --to."
    )


def _stretches(stream: Stream, table: str, steps: range) -> Iterator[tuple[Rows, Rows, Rows]]:
    """Step numbers, starts and ends."""
    batch: Columns
    for batch in stream.batches(table, steps):
        starts_ns = batch["start_ns"]
        ends_ns = starts_ns + batch["duration_ns" if "duration_ns" in batch else "step_ns"]
        if (is_sound := (starts_ns >= 0) & (ends_ns >= starts_ns)).any():
            yield batch["step"][is_sound], starts_ns[is_sound], ends_ns[is_sound]
