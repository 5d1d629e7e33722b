"""What is known so far of the step that a thread is in."""

from __future__ import annotations

import _thread
import itertools
from typing import Any

from specprof.records import ABSENT, GraphMode, Phase

# A member of an enumeration is slow to look up, so those of every step are kept as numbers.
HOST, DRAFT, VERIFY, SAMPLE = map(int, (Phase.HOST, Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE))
# A full graph may have a small one ahead of it, for its metadata. Piecewise, each layer has one.
GRAPH_MODE_BY_REPLAYS = (GraphMode.EAGER, GraphMode.FULL, GraphMode.FULL, GraphMode.PIECEWISE)


class Lane:
    """The open step of one thread."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.last_result_ns = ABSENT
        self.notes: dict[str, Any] = {}  # the adapter's own
        self.clear()

    def clear(self) -> None:
        self.is_open = False
        self.is_torn = False  # by an exception, and not cleaned up yet
        self.key = 0
        self.start_ns = 0
        self.measured = 0
        self.phase = HOST
        self.phase_start_ns = 0
        self.in_collective = False
        self.spans: list[int] = []
        self.collectives: list[int] = []
        self.unawaited: list[tuple[int, ...]] = []
        self.marks: list[Any] = []  # on a GPU, an event at each end of each span
        self.replays: list[int] = []  # the phase of each CUDA graph that was replayed
        self.unseen_draft_replays = 0  # that bypass the hook, as an adapter knows
        self.stated_graph_mode: int | None = None  # by an adapter that knows better
        self.burst_step = self.tap_step = ABSENT
        self.edges: list[int] = []  # while the tap is on, its last launch at each mark

    def graph_use(self) -> tuple[int, int]:
        """The target's graph mode, and the replays while drafting."""
        mode = self.stated_graph_mode
        if mode is None:
            passes = self.spans[::3].count(VERIFY)
            mode = GRAPH_MODE_BY_REPLAYS[min(self.replays.count(VERIFY), 3)] if passes else ABSENT
        return mode, self.replays.count(DRAFT) + self.unseen_draft_replays


class Lanes(_thread._local):
    def __init__(self, numbers: itertools.count[int]) -> None:
        self.lane = Lane(next(numbers))
