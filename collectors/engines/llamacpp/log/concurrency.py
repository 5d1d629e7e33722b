"""How many requests shared each request's steps. llama.cpp's log times each as if it ran alone."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

Span = tuple[float, float]  # in seconds


def batches_by_time(
    requests: Sequence[tuple[int | None, Span | None]],
) -> list[tuple[float, bool] | None]:
    """From each one's slot and span: its batch, and whether another one joined it meanwhile.

    The mean is harmonic, so the requests' times over their batches add up to the busy time.
    """
    spans: list[Span | None] = []
    free_since_s: dict[int | None, float] = {}
    for slot, span in requests:
        if span:  # a slot holds one request at a time
            span, free_since_s[slot] = (
                (max(span[0], free_since_s.get(slot, span[0])), span[1]),
                span[1],
            )
        spans.append(span if span and span[1] > span[0] else None)
    begins, ends = (Counter(span[side] for span in spans if span) for side in (0, 1))

    # At each time: a lone request's share of the time so far, and the requests begun before it.
    so_far: dict[float, tuple[float, int]] = {}
    share_s = last_s = 0.0
    begun = running = 0
    for time_s in sorted({*begins, *ends}):
        share_s += (time_s - last_s) / running if running else 0
        so_far[time_s], last_s = (share_s, begun), time_s
        begun, running = begun + begins[time_s], running + begins[time_s] - ends[time_s]

    def batch(begin_s: float, end_s: float) -> tuple[float, bool]:
        (first_s, before), (last_s, by_its_end) = so_far[begin_s], so_far[end_s]
        was_joined = by_its_end > before + begins[begin_s]
        return round((end_s - begin_s) / (last_s - first_s or end_s - begin_s), 3), was_joined

    return [batch(*span) if span else None for span in spans]


class SlotOrder:
    """The same for a log without times, where ends and launches took turns while a request ran."""

    def __init__(self) -> None:
        self._seen: set[int] = set()
        self._busy_at_first = 0  # the slots that ended before any launch of theirs
        self._busy = self._launches = self._pile_ups = 0  # the first leaves those out
        self._was_launch = False  # the last line that changed a slot
        self._at_launch: dict[int, tuple[int, int, int]] = {}  # those three, of each busy slot

    def launch(self, slot: int) -> None:
        self._launches += 1
        self._pile_ups += self._was_launch
        if slot not in self._at_launch:
            self._busy, self._was_launch = self._busy + 1, True
        self._at_launch[slot] = self._busy, self._launches, self._pile_ups
        self._seen.add(slot)

    def end(self, slot: int) -> tuple[int | None, bool]:
        """For `batch`, and whether another request was launched while this one ran."""
        at_launch, is_first = self._at_launch.pop(slot, None), slot not in self._seen
        self._seen.add(slot)
        self._busy_at_first += is_first
        if at_launch or is_first:
            self._busy, self._was_launch = self._busy - 1, False
        if at_launch is None:
            return None, False
        busy, launches, pile_ups = at_launch
        is_steady = busy == self._busy + 1 and pile_ups == self._pile_ups
        return busy if is_steady else None, self._launches > launches

    def batch(self, from_end: int | None) -> int | None:
        """Ask late, since a slot shows only at its end that it was busy when the log began."""
        return None if from_end is None else from_end + self._busy_at_first
