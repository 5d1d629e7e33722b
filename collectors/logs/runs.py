"""The runs of a log: each is one server from one start, with its windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from specprof.collectors.logs.merging import AT, COLUMNS, Table, merged
from specprof.collectors.windows import DrafterCounts, Window, stored, window_tables
from specprof.model.tables import Tables
from specprof.model.untrusted import MOST_ITEMS

VALUES_OF = attrgetter(*COLUMNS)
MOST_RUNS = MOST_ITEMS
MOST_WINDOWS = 40_000  # of all runs; beyond that, like ones are merged
MOST_POSITIONS = 64  # of a draft


@dataclass(eq=False, kw_only=True)
class Notes:
    """What a log says of a run, besides its windows. All of it is checked before it is stored."""

    facts: dict[str, Any] = field(default_factory=dict)  # by the fields of `Facts`
    settings: dict[str, Any] = field(default_factory=dict)  # over those among the facts
    warnings: dict[str, str] = field(default_factory=dict)  # by the cause of their finding
    absent: dict[str, str] = field(default_factory=dict)  # why, by the report's key
    estimated: dict[str, str] = field(default_factory=dict)  # from what, likewise
    notices: list[str] = field(default_factory=list)

    def add_notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)

    def add_notes(self, *others: Notes) -> None:
        for other in others:
            self.facts |= other.facts
            self.settings |= other.settings
            self.warnings |= other.warnings
            self.absent |= other.absent
            self.estimated |= other.estimated
            for text in other.notices:
                self.add_notice(text)

    def explain_absent(self, why: str) -> None:
        """For the main figures, should one be absent and have no better reason."""
        for key in ("step_ms", "tokens_per_step", "accept_length"):
            self.absent.setdefault(key, why)


@dataclass(eq=False)
class LogRun(Notes):
    """Places count the known lines of the text. In its windows, NaN is absent."""

    engine: str | None
    origin: str
    label: str
    first_place: int
    last_place: int
    is_restart: bool = False  # the same server has an earlier run
    speculates: bool = False
    is_left_out: bool = False
    drafters: Sequence[DrafterCounts] = ()
    state: Any = None  # what its `BulkFormat` keeps until it finishes the run
    drafts_by_position: Table = field(default_factory=lambda: np.zeros(0))
    size: int = 0  # in windows
    _positioned_drafts: float = 0
    _tables: list[Table] = field(default_factory=list)
    _single: list[tuple[float | None, ...]] = field(default_factory=list)

    @property
    def shows_no_drafts(self) -> bool:
        return not self.speculates and bool((self.column("accepted") == 0).any())

    def overlaps(self, other: LogRun) -> bool:
        return (
            (other.engine, other.origin) == (self.engine, self.origin)
            and other.first_place <= self.last_place + 1
            and self.first_place <= other.last_place + 1
        )

    def add(self, window: Window) -> None:
        self._single.append(VALUES_OF(window))
        self.size += 1
        if window.by_position and window.drafts:
            self.add_positions(np.multiply(window.by_position, window.drafts), window.drafts)

    def add_table(self, table: Table) -> None:
        self._tables.append(table)
        self.size += len(table)

    def add_positions(self, drafts_by_position: Table, drafts: float) -> None:
        if (more := len(drafts_by_position) - len(self.drafts_by_position)) > 0:
            self.drafts_by_position = np.append(self.drafts_by_position, np.zeros(more))
        self.drafts_by_position[: len(drafts_by_position)] += drafts_by_position
        self._positioned_drafts += drafts

    def column(self, name: str) -> Table:
        """One field of `Window`, for all its windows. Writing to it changes them."""
        return self._table()[:, AT[name]]

    def keep_only(self, windows: NDArray[np.bool_] | slice) -> None:
        self._replace(self._table()[windows].copy())

    def merge_like_windows(self) -> None:
        self._replace(merged(self._table()))

    def pack(self) -> None:
        """Windows that were added one by one take less memory as a table."""
        if self._single:
            self._tables.append(np.array(self._single, float))
            self._single = []

    def recorded_tables(self) -> Tables:
        """Numbered from window 0. The last window carries the whole run's shares and drafters."""
        table = self._table()
        table[:, AT["is_total"]] = np.nan_to_num(table[:, AT["is_total"]])
        rows = stored(table)
        shares = self.drafts_by_position / max(self._positioned_drafts, 1)
        last = Window(
            drafts=self._positioned_drafts, by_position=shares.tolist(), drafters=self.drafters
        )
        tables = window_tables([last], len(rows) - 1) if len(rows) else {}
        return tables | {"windows": [np.column_stack([np.arange(len(rows)), rows])]}

    def _table(self) -> Table:
        self.pack()
        if len(self._tables) != 1:
            self._tables = [np.concatenate([np.zeros((0, len(COLUMNS))), *self._tables])]
        return self._tables[0]

    def _replace(self, table: Table) -> None:
        self._tables, self.size = [table], len(table)


class Runs:
    """The latest runs of one format, in bounded memory."""

    def __init__(self) -> None:
        self.kept: list[LogRun] = []
        self.left_out = 0

    def start(self, run: LogRun) -> LogRun:
        self.kept.append(run)
        return run

    def surplus(self, runs: int) -> int:
        """Of so many that are about to start, how many are left out at once."""
        self.left_out += (surplus := max(runs - MOST_RUNS, 0))
        return surplus

    def bound(self) -> None:
        if len(self.kept) > MOST_RUNS:
            self.kept.sort(key=lambda run: run.last_place)
            self.left_out += len(self.kept) - MOST_RUNS
            for run in self.kept[:-MOST_RUNS]:
                run.is_left_out = True
                run.keep_only(slice(0))
            del self.kept[:-MOST_RUNS]
        for run in self.kept:
            run.pack()
        if sum(run.size for run in self.kept) > MOST_WINDOWS:
            for run in self.kept:
                run.merge_like_windows()
