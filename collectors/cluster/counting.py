"""Taking each step's counts once, from whichever rank still reports them."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Collection

from specprof.collectors.channel.base import Channel
from specprof.collectors.channel.messages import Counts

KEPT_STEPS = 65_536  # more than pass while a node is silent, or the recorder stalls
KEPT_BEFORE_NS = 2_000_000_000  # of another rank's counts, before the last that was taken


class ReplicaCounts:
    """Of one replica. In most engines every rank counts, so another can take over."""

    def __init__(self) -> None:
        self._source: Channel | None = None
        self._last: Counts | None = None
        self._waiting: defaultdict[Channel, deque[Counts]] = defaultdict(
            lambda: deque(maxlen=KEPT_STEPS)
        )
        self._is_taking_over = False

    def add(self, channel: Channel, counts: Counts) -> None:
        self._waiting[channel].append(counts)

    def take(self, living: Collection[Channel]) -> list[Counts]:
        taken = self._take_from_source()
        if self._source not in living:
            ready = [channel for channel in self._waiting if channel in living]
            self._source = min(ready, key=lambda channel: channel.rank or 0, default=None)
            self._is_taking_over = self._last is not None
            taken += self._take_from_source()
        for waiting in self._waiting.values():
            while self._last and waiting and waiting[0].at_ns < self._last.at_ns - KEPT_BEFORE_NS:
                waiting.popleft()
        return taken

    def _take_from_source(self) -> list[Counts]:
        if self._source is None:
            return []
        taken = list(self._waiting[self._source])
        self._waiting[self._source].clear()
        if self._is_taking_over and self._last is not None:
            taken = _after(self._last, taken)
        if taken:
            self._last, self._is_taking_over = taken[-1], False
        return taken


def _after(last: Counts, theirs: list[Counts]) -> list[Counts]:
    """Two ranks count one step at slightly different times, so find it by its content."""

    def content(counts: Counts) -> tuple[int, ...]:
        return counts.key, counts.kind, counts.tokens, counts.context_tokens

    same = [at for at, counts in enumerate(theirs) if content(counts) == content(last)]
    if not same:
        return [counts for counts in theirs if counts.at_ns > last.at_ns]
    return theirs[min(same, key=lambda at: abs(theirs[at].at_ns - last.at_ns)) + 1 :]
