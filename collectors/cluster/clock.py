"""A node's monotonic clock against ours, from the round trips of requests."""

from __future__ import annotations

from collections import deque

from specprof.collectors.channel.messages import COLLECTIVE, SPAN, Counts, Timing
from specprof.records import ABSENT

KEPT_TRIPS = 100  # about 10 s, in which clocks drift by a fraction of a round trip


class NodeClock:
    """A request arrives after it was sent, and so does its answer. That bounds the offset."""

    def __init__(self) -> None:
        self.offset_ns = self.error_ns = 0
        self._bounds_ns: deque[tuple[int, int]] = deque(maxlen=KEPT_TRIPS)
        self._is_set = False

    def add_trip(self, asked_ns: int, received_ns: int, sent_ns: int, answered_ns: int) -> None:
        """The second and third times are the node's."""
        self._bounds_ns.append((sent_ns - answered_ns, received_ns - asked_ns))

    def settle(self) -> None:
        """Each change puts a seam between two steps, so an offset stays while it is possible."""
        while (ends := self._ends_ns())[0] > ends[1] and len(self._bounds_ns) > 1:
            self._bounds_ns.popleft()  # the clock has jumped
        low_ns, high_ns = sorted(ends)
        if not (self._is_set and low_ns <= self.offset_ns <= high_ns):
            self.offset_ns, self.error_ns = (low_ns + high_ns) // 2, (high_ns - low_ns) // 2
            self._is_set = True
        # Stated only where it has much improved, since the file is told of each change.
        if 2 * (error_ns := max(self.offset_ns - low_ns, high_ns - self.offset_ns)) < self.error_ns:
            self.error_ns = error_ns

    def _ends_ns(self) -> tuple[int, int]:
        lows_ns, highs_ns = zip(*self._bounds_ns, strict=True)
        return max(lows_ns), min(highs_ns)


def earlier(record: Counts | Timing, by_ns: int) -> Counts | Timing:
    if isinstance(record, Counts):
        previous_ns = ABSENT if record.previous_at_ns == ABSENT else record.previous_at_ns - by_ns
        return record._replace(at_ns=record.at_ns - by_ns, previous_at_ns=previous_ns)
    spans, calls, period = record.spans.copy(), record.collectives.copy(), record.device_period
    spans[:, SPAN["start_ns"]] -= by_ns
    calls[:, COLLECTIVE["start_ns"]] -= by_ns
    return record._replace(
        at_ns=record.at_ns - by_ns,
        start_ns=record.start_ns - by_ns,
        spans=spans,
        collectives=calls,
        device_period=period and (period[0] - by_ns, period[1]),
    )
