"""The runs of a log: each is one server from one start, with its windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from specprof.collectors.logs.merging import COLUMNS, Table, merged
from specprof.collectors.windows import DrafterCounts, Window
from specprof.model.untrusted import MOST_ITEMS

VALUES_OF = attrgetter(*COLUMNS)
MOST_RUNS = MOST_ITEMS
MOST_WINDOWS = 40_000  # of all runs; beyond that, like ones are merged


class Statistics(NamedTuple):
    """The running totals of one of llama.cpp's drafters, with NaN for what is not printed."""

    requests: float
    calls: float
    drafts: float
    drafted: float
    accepted: float
    draft_ms: float
    shares: list[float]


@dataclass(eq=False)
class Run:
    """Places count the known lines of the source."""

    engine: str | None
    origin: float
    label: str
    first_place: int
    last_place: int
    is_restart: bool = False  # the same server has an earlier run
    speculates: bool = False
    is_left_out: bool = False
    facts: dict[str, Any] = field(default_factory=dict)  # for Facts.updated
    absent: dict[str, str] = field(default_factory=dict)
    estimated: dict[str, str] = field(default_factory=dict)
    notices: dict[str, None] = field(default_factory=dict)  # each once, in order
    drafters: Sequence[DrafterCounts] = ()
    chains: dict[int, dict[str, Statistics]] = field(default_factory=dict)  # each slot's latest
    counts_by_slot: bool = False
    drafts_by_position: Table = field(default_factory=lambda: np.zeros(0))
    positioned_drafts: float = 0
    _tables: list[Table] = field(default_factory=list)
    _single: list[tuple[float | None, ...]] = field(default_factory=list)
    size: int = 0

    def add(self, window: Window) -> None:
        self._single.append(VALUES_OF(window))
        self.size += 1

    def add_table(self, table: Table) -> None:
        self._tables.append(table)
        self.size += len(table)

    def add_positions(self, drafts_by_position: Table, drafts: float) -> None:
        if (more := len(drafts_by_position) - len(self.drafts_by_position)) > 0:
            self.drafts_by_position = np.append(self.drafts_by_position, np.zeros(more))
        self.drafts_by_position[: len(drafts_by_position)] += drafts_by_position
        self.positioned_drafts += drafts

    def table(self) -> Table:
        """A row for each window, with NaN for what is absent."""
        self.pack()
        if len(self._tables) != 1:
            self._tables = [np.concatenate([np.zeros((0, len(COLUMNS))), *self._tables])]
        return self._tables[0]

    def pack(self) -> None:
        if self._single:
            self._tables.append(np.array(self._single, float))
            self._single = []

    def replace_table(self, table: Table) -> None:
        self._tables, self._single, self.size = [table], [], len(table)


class Runs:
    def __init__(self) -> None:
        self.kept: list[Run] = []
        self.left_out = 0

    def start(self, run: Run) -> Run:
        self.kept.append(run)
        return run

    def surplus(self, runs: int) -> int:
        """Of so many that are about to start, how many are left out at once."""
        self.left_out += (surplus := max(runs - MOST_RUNS, 0))
        return surplus

    def bound(self) -> None:
        """Keep the memory bounded, however long the log is."""
        if len(self.kept) > MOST_RUNS:
            self.kept.sort(key=lambda run: run.last_place)
            self.left_out += len(self.kept) - MOST_RUNS
            for run in self.kept[:-MOST_RUNS]:
                run.is_left_out = True
                run.replace_table(np.zeros((0, len(COLUMNS))))
            del self.kept[:-MOST_RUNS]
        for run in self.kept:
            run.pack()
        if sum(run.size for run in self.kept) > MOST_WINDOWS:
            for run in self.kept:
                run.replace_table(merged(run.table()))
