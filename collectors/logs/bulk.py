"""Lines that come by the million, read as columns. Most lines need nothing from this module.

A Python function for each line would take several times as long as all the rest of reading a log.
So a `BulkFormat` gets thousands of one server's lines at once, as an array for each value, and
returns its windows likewise. NaN stands for what a line lacks: arithmetic passes it on, and any
comparison with it is false, so `~(a > b)` means "not known to be greater".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specprof.collectors.logs.merging import COLUMNS
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import LogRun, Notes
from specprof.collectors.windows import Window

Column = NDArray[np.float64]
Mask = NDArray[np.bool_]
RowNumbers = NDArray[np.intp]

SHARED_COLUMNS = ("line", "has_date", "time_s", "uptime_s", "replica", "stage")
TAKEN_NAMES = {*SHARED_COLUMNS, "place", "starts"} - {"replica"}  # which a line may state itself
SILENCE_S = 30  # a restart takes longer
NOT_IN_LINES = "these lines do not have it; use `specprof attach`"


class LineColumns:
    """Consecutive lines of one server. `lines[name]` has a value for each, by these names:

    a group's   its number, or its text or None. `shares` has a column for each draft position
    line        which of the format's lines it is, as a position among them
    place       how many known lines of the text come before it
    time_s, has_date, uptime_s, replica, stage    from its prefix
    starts      how often the server is known to have started before it
    """

    def __init__(self, kinds: Sequence[Line], columns: dict[str, NDArray[Any]]) -> None:
        self._kinds, self._columns = kinds, columns

    def __len__(self) -> int:
        return len(self["line"])

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._columns[name]

    def __setitem__(self, name: str, column: NDArray[Any]) -> None:
        self._columns[name] = column

    def are(self, line: Line) -> Mask:
        return np.asarray(self["line"] == self._kinds.index(line))

    def at(self, rows: RowNumbers | Mask) -> LineColumns:
        return LineColumns(self._kinds, {name: own[rows] for name, own in self._columns.items()})

    def after(self, earlier: LineColumns) -> LineColumns:
        joined = {name: _joined(earlier[name], own) for name, own in self._columns.items()}
        return LineColumns(self._kinds, joined)


class WindowColumns(NamedTuple):
    first_rows: RowNumbers  # the line with which each begins
    values: dict[str, NDArray[Any]]  # by the fields of `Window`
    starts_run: Mask
    speculates: Mask
    shares: Column | None = None  # of each window's drafts, for each position
    keep: Callable[[LogRun, slice], None] | None = None  # gives a run what else these windows hold


class BulkFormat(NamedTuple):
    lines: tuple[Line, ...]
    # The last lines of one call come again in the next, so a window can look back.
    windows: Callable[[LineColumns], WindowColumns]
    # Called for each run once its start-up lines are known, to say what is absent or estimated.
    finish: Callable[[LogRun], None]


def previous(values: Column, among: Column | None = None) -> Column:
    """Each value's predecessor, or that among the rows which have the same value of `among`."""
    before = np.full(len(values), np.nan)
    if among is None or np.isnan(among).all():
        before[1:] = values[:-1]
        return before
    groups = np.nan_to_num(among, nan=-1)
    order = np.argsort(groups, kind="stable")
    is_same = groups[order[1:]] == groups[order[:-1]]
    before[order[1:][is_same]] = values[order[:-1][is_same]]
    return before


def filled(values: Column) -> Column:
    """With the nearest earlier value in place of each NaN."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def last_known(values: Column) -> Column:
    """The nearest earlier value that is not NaN."""
    return previous(filled(values))


def only_where(holds: Mask, values: Column) -> Column:
    return np.where(holds, values, np.nan)


def differs(values: Column, others: Column) -> Mask:
    """False where either is NaN."""
    return (values < others) | (values > others)


def is_steady(running: Column, before: Column) -> Mask:
    """Whether a count of requests at a window's end can stand for the whole of it."""
    return np.asarray((running > 0) & (abs(running - before) <= 0.15 * running))


def line_by_line(line: Line, read: Callable[[Values, Notes], Window | None]) -> BulkFormat:
    """The format behind `EngineLog.statistics`, which calls a plain function for each line."""

    def windows(lines: LineColumns) -> WindowColumns:
        rows, found, notes = [], [], []
        for row in range(len(lines)):
            values, own = {name: _plain(lines[name][row]) for name in line.groups}, Notes()
            is_whole = all(values[name] is not None for name in line.needs)
            if is_whole and (window := read(values, own)):
                rows.append(row)
                found.append(window)
                notes.append(own)
        columns = {name: np.array([getattr(w, name) for w in found], float) for name in COLUMNS}
        for name, from_prefix in (("at_ns", lines["time_s"] * 1e9), ("replica", lines["replica"])):
            columns[name] = np.where(np.isnan(columns[name]), from_prefix[rows], columns[name])
        shares = np.array(list(zip_longest(*(w.by_position for w in found))), float).T
        return WindowColumns(
            np.array(rows, np.intp),
            columns,
            starts_run=np.zeros(len(rows), bool),
            speculates=np.array([window.speculates for window in found], bool),
            shares=shares if shares.size else None,
            keep=lambda run, own: run.add_notes(*notes[own]),
        )

    return BulkFormat((line,), windows, lambda run: run.explain_absent(NOT_IN_LINES))


def _plain(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value[~np.isnan(value)].tolist() or None
    if not isinstance(value, float):
        return value
    if np.isnan(value):
        return None
    return int(value) if value.is_integer() else float(value)


def _joined(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    if first.shape[1:] == second.shape[1:]:
        return np.concatenate([first, second])
    shares = np.full((len(first) + len(second), max(first.shape[1], second.shape[1])), np.nan)
    shares[: len(first), : first.shape[1]], shares[len(first) :, : second.shape[1]] = first, second
    return shares
