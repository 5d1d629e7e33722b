"""Lines that come by the million, read as columns. Most lines need nothing from this module.

A Python function for each line would take several times as long as all the rest of reading a log.
So a `BulkFormat` gets thousands of one server's lines at once, as an array for each value, and
returns its windows likewise. NaN stands for what a line lacks: arithmetic passes it on, and any
comparison with it is false, so `~(a > b)` means "not known to be greater".
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.prefix import label_of
from specprof.collectors.logs.runs import AT, COLUMNS, MOST_POSITIONS, LogRun, Notes, Runs
from specprof.collectors.windows import Window

LineValues = NDArray[np.float64]
Mask = NDArray[np.bool_]
RowNumbers = NDArray[np.intp]
PrefixAt = Callable[[int], str]  # by place

SHARED_COLUMNS = ("line", "has_date", "time_s", "uptime_s", "replica", "stage")
TAKEN_NAMES = {*SHARED_COLUMNS, "place", "starts"} - {"replica"}  # which a line may state itself
FROM_LOAD = "the requests running and the throughput in the log"
ROUNDING = 0.0051  # of two decimals
SILENCE_S = 30  # a restart takes longer
CONTEXT_LINES = 256  # of the chunk before, which a window may depend on
DISORDER_S = 5  # replicas' lines may be this far out of order
NEW_YEAR_S, MIDNIGHT_S = 300 * 86400, 23 * 3600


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
    shares: LineValues | None = None  # of each window's drafts, for each position
    keep: Callable[[LogRun, slice], None] | None = None  # gives a run what else these windows hold


class BulkFormat(NamedTuple):
    engine: str | None
    lines: tuple[Line, ...]
    # The last lines of one call come again in the next, so a window can look back.
    windows: Callable[[LineColumns], WindowColumns]
    # Called for each run once its start-up lines are known, to say what is absent or estimated.
    finish: Callable[[LogRun], None]


def previous(values: LineValues, among: LineValues | None = None) -> LineValues:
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


def filled(values: LineValues) -> LineValues:
    """With the nearest earlier value in place of each NaN."""
    return values[np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))]


def last_known(values: LineValues) -> LineValues:
    """The nearest earlier value that is not NaN."""
    return previous(filled(values))


def only_where(holds: Mask, values: LineValues) -> LineValues:
    return np.where(holds, values, np.nan)


def differs(values: LineValues, others: LineValues) -> Mask:
    """False where either is NaN."""
    return (values < others) | (values > others)


def changes(values: LineValues, among: LineValues | None = None) -> Mask:
    return differs(values, previous(values, among))


def switches(is_on: Mask, is_off: Mask) -> Mask:
    """From one state to the other, across any rows that show neither."""
    state = np.select([is_on, is_off], [1, 0], np.nan)
    return differs(state, last_known(state))


def is_steady(running: LineValues, before: LineValues) -> Mask:
    """Whether a count of requests at a window's end can stand for the whole of it."""
    return np.asarray((running > 0) & (abs(running - before) <= 0.15 * running))


def mean_of_ends(running: LineValues, before: LineValues) -> LineValues:
    """Whole, as it is stored, so that a step time made from it gives back the printed tok/s."""
    return np.round((running + before) / 2)


def line_by_line(
    read: Callable[[Values, Notes], Window | None], line: Line, lines: LineColumns
) -> WindowColumns:
    """What is behind `EngineLog.statistics`, which calls a plain function for each line."""
    rows, found, notes = [], [], []
    for row in range(len(lines)):
        values, own = {name: _plain(lines[name][row]) for name in line.groups}, Notes()
        if all(values[name] is not None for name in line.needs) and (window := read(values, own)):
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


class BulkReader:
    """Turns one server's lines of one format into runs, a chunk at a time."""

    def __init__(self, form: BulkFormat, origin: str, runs: Runs) -> None:
        self._format, self._origin, self._runs = form, origin, runs
        self._context: LineColumns | None = None
        self._run: LogRun | None = None
        self._done_place = -1
        self._last_label = ""

    def take(self, lines: LineColumns, start_places: list[int], prefix_at: PrefixAt) -> None:
        if self._context is not None:
            lines = lines.after(self._context)
        lines["starts"] = _starts_so_far(lines, start_places)
        is_context = np.arange(len(lines)) >= len(lines) - CONTEXT_LINES
        for line in self._format.lines:  # however rare it is
            is_context[np.flatnonzero(lines.are(line))[-2:]] = True
        self._context = lines.at(is_context)
        self._read(lines, prefix_at, is_last=False)

    def finish(self) -> None:
        if self._context is not None:
            self._read(self._context, lambda place: "", is_last=True)

    def _read(self, lines: LineColumns, prefix_at: PrefixAt, is_last: bool) -> None:
        with np.errstate(all="ignore"):
            windows = self._format.windows(lines)
        places, times_s, starts = (
            lines[name][windows.first_rows] for name in ("place", "time_s", "starts")
        )
        starts_run = windows.starts_run | changes(starts)
        table = np.full((len(places), len(COLUMNS)), np.nan)
        for name, values in {"merged": 1, "at_ns": times_s * 1e9, **windows.values}.items():
            table[:, AT[name]] = values

        # The last window waits, since the rest of its lines may be in the next chunk.
        end = len(places) if is_last else len(places) - 1
        first = int(np.searchsorted(places, self._done_place, "right"))
        edges = [first, *(np.flatnonzero(starts_run[first + 1 : end]) + first + 1).tolist(), end]
        stretches = list(pairwise(edges)) if first < end else []
        # The first may go on with a run that has started.
        del stretches[1 : 1 + self._runs.surplus(len(stretches) - 1)]
        for a, b in stretches:
            if starts_run[a] or self._run is None or self._run.is_left_out:
                place, is_restart = int(places[a]), self._run is not None
                engine, label = self._format.engine, label_of(prefix_at(place)) or self._last_label
                self._run = LogRun(engine, self._origin, label, place, place, is_restart)
                self._runs.kept.append(self._run)
            _add(self._run, table[a:b].copy(), windows, slice(a, b))
            self._run.last_place = self._done_place = int(places[b - 1])
        if len(places):
            self._last_label = label_of(prefix_at(int(places[-1]))) or self._last_label


def _add(run: LogRun, table: LineValues, windows: WindowColumns, own: slice) -> None:
    run.add_table(table)
    run.speculates |= bool(windows.speculates[own].any())
    if windows.keep:
        windows.keep(run, own)
    if windows.shares is None:
        return
    shares = windows.shares[own, :MOST_POSITIONS]
    is_given = ~np.isnan(shares)
    known, replicas = is_given.any(axis=1), np.nan_to_num(table[:, AT["replica"]])
    shares = np.nan_to_num(shares[:, : is_given.any(axis=0).sum()])
    for replica in np.unique(replicas[known]):
        rows = known & (replicas == replica)
        drafts = np.fmax(table[rows, AT["drafts"]], 1)
        reached = (drafts[:, None] * shares[rows]).sum(axis=0)
        run.add_positions(reached, float(drafts.sum()), int(replica))


def _starts_so_far(lines: LineColumns, start_places: list[int]) -> LineValues:
    """The start-up lines before each line, and the times that a clock has gone back."""
    times_s, uptimes_s = lines["time_s"], lines["uptime_s"]
    back_s = previous(times_s) - times_s
    wraps_s = np.where(lines["has_date"], NEW_YEAR_S, MIDNIGHT_S)
    is_back = ((back_s > DISORDER_S) & (back_s < wraps_s)) | (uptimes_s < last_known(uptimes_s))
    return np.asarray(np.cumsum(is_back) + np.searchsorted(start_places, lines["place"]), float)
