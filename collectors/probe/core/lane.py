"""What is known so far of the step that a thread is in."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from specprof.collectors.probe.step_records import UNSTATED
from specprof.records import ABSENT, Phase

# A member of an enumeration is slow to look up, so those of every step are kept as numbers.
HOST, DRAFT, VERIFY, SAMPLE = map(int, (Phase.HOST, Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE))


class Lane:
    """The open step of one thread. It has each of TIMING_FIELDS, by that name."""

    def __init__(self, thread: int) -> None:
        self.thread = thread
        self.last_result_ns = ABSENT
        self.probe_ns = 0  # since this thread's last record
        self.last_mark: list[Any] = []  # on a GPU, the event from which the next step is timed
        self.notes: dict[str, Any] = {}  # the adapter's own
        # What a user's adapter has added during a call of its Step. `clear` leaves it.
        self.is_adding = self.is_added_whole = False
        self.added_rows: list[int] = []
        self.added_prefills = self.added_tokens = self.added_context_tokens = 0
        self.clear()

    def clear(self) -> None:
        self.is_open = False
        self.is_torn = False  # by an exception, and not cleaned up yet
        self.is_observed = False  # the stamper's observer hears of its phases, and of its end
        self.key = self.start_ns = self.end_ns = self.measured = 0
        self.phase, self.phase_start_ns = HOST, 0
        self.spans: list[int] = []
        self.in_collective = False
        self.collectives: list[int] = []
        self.unawaited: list[tuple[int, ...]] = []
        self.is_on_gpu = False
        self.marks: list[Any] = []  # there, an event at each end of each span
        self.replays = self.verify_replays = self.draft_replays = 0  # of CUDA graphs
        self.stated_graph_mode = UNSTATED
        self.burst_step = self.tap_step = ABSENT

    def add_row(self, row: Sequence[int], /) -> None:
        self.added_rows += row

    @property
    def span_words(self) -> int:
        return len(self.spans)

    @property
    def collective_words(self) -> int:
        return len(self.collectives)
