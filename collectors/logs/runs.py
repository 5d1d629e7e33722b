"""The runs of a log: each is one server from one start, with its windows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from operator import attrgetter
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.collectors.windows import PPM, DrafterCounts, Window, stored, window_tables
from specprof.model.tables import Tables
from specprof.model.untrusted import MOST_ITEMS
from specprof.records import WINDOW_TABLES

Table = NDArray[np.float64]
COLUMNS = WINDOW_TABLES["windows"][1:]
AT = {name: at for at, name in enumerate(COLUMNS)}
VALUES_OF = attrgetter(*COLUMNS)
MOST_RUNS = MOST_ITEMS
MOST_POSITIONS = 64  # of a draft

MOST_WINDOWS = 40_000  # of all runs; beyond that, like ones are merged
LATEST, MOST_GROUPS = 200, 500  # the latest windows stay as they are
SUMS = (
    *("merged", "steps", "request_steps", "assumed_request_steps"),
    *("drafts", "drafted", "accepted", "delivered"),
)
SAME = ("is_total", "holds_prefill", "graph_mode", "replica")
SIMILAR = {"running": 4, "step_ns": 4, "context_tokens": 1, "kv_permille": 3}  # cells an octave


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
    # By replica: the drafts, and then those that were accepted as far as each position.
    _reached: dict[int, Table] = field(default_factory=dict)
    _tables: list[Table] = field(default_factory=list)
    _single: list[tuple[float | None, ...]] = field(default_factory=list)

    @property
    def size(self) -> int:
        """In windows."""
        return sum(map(len, self._tables)) + len(self._single)

    @property
    def positions(self) -> int:
        """Of a draft, as far as the lines list them."""
        return max(map(len, self._reached.values()), default=1) - 1

    @property
    def replicas(self) -> set[int]:
        numbers = self.column("replica")
        return set(np.unique(numbers[numbers >= 0].round()).astype(int).tolist())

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
        if window.by_position and window.drafts:
            self.add_positions(np.multiply(window.by_position, window.drafts), window.drafts)

    def add_table(self, table: Table) -> None:
        self._tables.append(table)

    def add_positions(self, drafts_by_position: Table, drafts: float, replica: int = 0) -> None:
        _add_up(self._reached, replica, np.append(drafts, drafts_by_position))

    def join(self, other: LogRun) -> None:
        """Take in other replicas of the same server."""
        table = np.concatenate([self._table(), other._table()])
        self._tables = [table[np.argsort(np.nan_to_num(table[:, AT["at_ns"]]), kind="stable")]]
        self._reached |= other._reached
        self.last_place = max(self.last_place, other.last_place)
        self.speculates |= other.speculates
        self.add_notes(other)

    def column(self, name: str) -> Table:
        """One field of `Window`, for all its windows. Writing to it changes them."""
        return self._table()[:, AT[name]]

    def keep_only(self, windows: NDArray[np.bool_] | slice) -> None:
        self._tables = [self._table()[windows].copy()]

    def merge_like_windows(self) -> None:
        self._tables = [_merged(self._table())]

    def pack(self) -> None:
        """Windows that were added one by one take less memory as a table."""
        if self._single:
            self._tables.append(np.array(self._single, float))
            self._single = []

    def recorded_tables(self) -> Tables:
        """Numbered from 0. A replica's last window has its shares, and the run's its drafters."""
        table = self._table()
        table[:, AT["is_total"]] = np.nan_to_num(table[:, AT["is_total"]])
        rows = stored(table)
        last_rows = {replica: row for row, replica in enumerate(rows[:, AT["replica"]].tolist())}
        by_row: dict[int, Table] = {}
        for replica, reached in self._reached.items():
            _add_up(by_row, last_rows.get(replica, len(rows) - 1), reached)
        tables = window_tables([Window(drafters=self.drafters)], len(rows) - 1) if len(rows) else {}
        positions = [
            (row, position, count / max(drafts, 1) * PPM, drafts or 1)
            for row, (drafts, *counts) in sorted(by_row.items())
            for position, count in enumerate(counts)
        ]
        if positions and len(rows):
            tables["window_positions"] = [stored(np.array(positions, float))]
        return tables | {"windows": [np.column_stack([np.arange(len(rows)), rows])]}

    def _table(self) -> Table:
        self.pack()
        if len(self._tables) != 1:
            self._tables = [np.concatenate([np.zeros((0, len(COLUMNS))), *self._tables])]
        return self._tables[0]


class Runs:
    """The latest runs of one format, in bounded memory."""

    def __init__(self) -> None:
        self.kept: list[LogRun] = []
        self.left_out = 0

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


def _add_up(sums: dict[int, Table], key: int, values: Table) -> None:
    sums[key] = np.array(list(zip_longest(sums.get(key, ()), values, fillvalue=0))).sum(axis=1)


def _merged(table: Table) -> Table:
    """With its like windows added up. Totals and pooled means stay as they were."""
    if len(table) <= LATEST + MOST_GROUPS:
        return table
    older = np.asfortranarray(table[:-LATEST])
    group, count = _groups(older)
    request_steps = np.fmax(older[:, AT["request_steps"]], older[:, AT["assumed_request_steps"]])
    request_steps = np.fmax(request_steps, older[:, AT["merged"]] / 1000)
    steps = request_steps / np.fmax(older[:, AT["running"]], 1)
    result = np.empty((count, len(COLUMNS)))
    totals = [np.bincount(group, weights) for weights in (request_steps, steps)]
    for name, at in AT.items():
        if name in SUMS:
            result[:, at] = np.bincount(group, older[:, at])
        elif name == "accept_length_ppm":
            result[:, at] = np.bincount(group, older[:, at] * request_steps) / totals[0]
        else:
            result[:, at] = np.bincount(group, older[:, at] * steps) / totals[1]
    result[:, [AT[name] for name in SAME]] = result[:, [AT[name] for name in SAME]].round()
    result[:, AT["at_ns"]] = np.nan
    return np.concatenate([result, table[-LATEST:]])


def _groups(table: Table) -> tuple[NDArray[np.intp], int]:
    """Windows of a group lack the same values, and have about the same load and step time."""
    weights = np.random.default_rng(0).integers(1, 2**40, len(COLUMNS) * 2).astype(float)
    lacks = np.isnan(table)
    lacks[:, AT["at_ns"]] = False
    kind = (table[:, AT["drafts"]] == 0).astype(float)
    for at in np.flatnonzero(lacks.any(axis=0) & ~lacks.all(axis=0)):
        kind += lacks[:, at] * weights[at]
    for fineness in (1, 0.5, 0.25, 0):
        key = kind.copy()
        for name in SAME[: None if fineness else -1]:
            key += np.nan_to_num(table[:, AT[name]]) * weights[len(COLUMNS) + AT[name]]
        for name, cells in SIMILAR.items():
            cell = np.round(np.log2(np.fmax(table[:, AT[name]], 1)) * cells * fineness)
            key += cell * weights[len(COLUMNS) + AT[name]]
        group, keys = pd.factorize(key)
        if len(keys) <= MOST_GROUPS:
            break
    return group, len(keys)
