"""The lines that one server prints again and again, turned into runs a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from specprof.collectors.logs.bulk import (
    BulkFormat,
    Column,
    LineColumns,
    WindowColumns,
    differs,
    last_known,
    previous,
)
from specprof.collectors.logs.merging import AT, COLUMNS
from specprof.collectors.logs.prefix import label_of
from specprof.collectors.logs.runs import MOST_POSITIONS, LogRun, Runs

CONTEXT_LINES = 256  # of the chunk before, which a window may depend on
DISORDER_S = 5  # replicas' lines may be this far out of order
NEW_YEAR_S, MIDNIGHT_S = 300 * 86400, 23 * 3600

PrefixAt = Callable[[int], str]  # by place


class PeriodicReader:
    def __init__(self, engine: str | None, form: BulkFormat, origin: str, runs: Runs) -> None:
        self._engine, self._format, self._origin, self._runs = engine, form, origin, runs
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
        starts_run = windows.starts_run | differs(starts, previous(starts))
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
                label = label_of(prefix_at(place)) or self._last_label
                run = LogRun(self._engine, self._origin, label, place, place, is_restart)
                self._run = self._runs.start(run)
            _add(self._run, table[a:b].copy(), windows, slice(a, b))
            self._run.last_place = self._done_place = int(places[b - 1])
        if len(places):
            self._last_label = label_of(prefix_at(int(places[-1]))) or self._last_label


def _add(run: LogRun, table: Column, windows: WindowColumns, own: slice) -> None:
    run.add_table(table)
    run.speculates |= bool(windows.speculates[own].any())
    if windows.keep:
        windows.keep(run, own)
    if windows.shares is None:
        return
    shares = windows.shares[own, :MOST_POSITIONS]
    is_given = ~np.isnan(shares)
    if (known := is_given.any(axis=1)).any():
        shares = np.nan_to_num(shares[known, : is_given.any(axis=0).sum()])
        drafts = np.fmax(table[known, AT["drafts"]], 1)
        run.add_positions((drafts[:, None] * shares).sum(axis=0), float(drafts.sum()))


def _starts_so_far(lines: LineColumns, start_places: list[int]) -> Column:
    """The start-up lines before each line, and the times that a clock has gone back."""
    times_s, uptimes_s = lines["time_s"], lines["uptime_s"]
    back_s = previous(times_s) - times_s
    wraps_s = np.where(lines["has_date"], NEW_YEAR_S, MIDNIGHT_S)
    is_back = ((back_s > DISORDER_S) & (back_s < wraps_s)) | (uptimes_s < last_known(uptimes_s))
    return np.asarray(np.cumsum(is_back) + np.searchsorted(start_places, lines["place"]), float)
