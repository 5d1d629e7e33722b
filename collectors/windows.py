"""A window: what a log line, a reply or two polls say about many steps at once."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specprof.model.facts import Facts
from specprof.model.tables import Rows, Tables
from specprof.records import ABSENT, WINDOW_TABLES

PPM = 1_000_000
NS_PER_MS = 1e6
LARGEST = 2**62  # a value beyond this, or below zero, is nonsense and counts as absent


class DrafterCounts(NamedTuple):
    drafter: int  # a position in the run's `Facts.drafters`
    calls: int
    draft_ns: int | None
    drafts: int
    drafted: int
    accepted: int


@dataclass(slots=True)
class Window:
    """None is absent. Counts are totals over the window, and times are means for a decode step."""

    run: int = 0
    replica: int | None = None
    merged: int = 1  # like windows that were added up
    is_total: bool = False  # it counts the whole run, so the others only add times
    at_ns: float | None = None  # its end, on any clock that the run shares
    running: float | None = None  # requests
    waiting: float | None = None
    kv_permille: float | None = None
    context_tokens: float | None = None  # over the batch
    graph_mode: int | None = None
    holds_prefill: bool = False  # so `step_ns` may be too high
    steps: float | None = None  # the engine's, where it counts them
    request_steps: float | None = None
    assumed_request_steps: float | None = None  # a weight, where they are not counted
    drafts: float | None = None
    drafted: float | None = None
    accepted: float | None = None
    delivered: float | None = None
    accept_length_ppm: float | None = None  # as printed, where it has no counts
    step_ns: float | None = None  # only where no idle time is in it
    draft_ns: float | None = None
    verify_ns: float | None = None
    sample_ns: float | None = None
    by_position: Sequence[float] = ()  # shares of `drafts`
    drafters: Sequence[DrafterCounts] = ()

    @property
    def speculates(self) -> bool:
        return bool(self.drafts or self.drafted or self.accepted or self.accept_length_ppm)


def window_tables(windows: Iterable[Window], first_number: int = 0) -> Tables:
    rows: dict[str, list[Sequence[float | None]]] = {name: [] for name in WINDOW_TABLES}
    for number, window in enumerate(windows, first_number):
        values = (getattr(window, name) for name in WINDOW_TABLES["windows"][1:])
        rows["windows"].append((number, *values))
        rows["window_positions"] += [
            (number, position, share * PPM, window.drafts or 1)
            for position, share in enumerate(window.by_position)
        ]
        rows["window_drafters"] += [(number, *counts) for counts in window.drafters]
    return {name: [stored(np.array(table, float))] for name, table in rows.items() if table}


def stored(table: NDArray[np.float64]) -> Rows:
    """As whole numbers, in which NaN and nonsense are ABSENT."""
    return np.where((table >= 0) & (table < LARGEST), table.round(), ABSENT).astype(np.int64)


def facts_of_runs(runs: Sequence[Facts], speculative: Sequence[bool]) -> Facts:
    """Those of the last speculative run, or else of the last. Each run has its own `run`."""
    chosen = [facts for facts, drafts in zip(runs, speculative, strict=True) if drafts] or runs
    return replace(chosen[-1], runs=list(runs) if len(runs) > 1 else [])
