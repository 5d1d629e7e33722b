"""Lines that a server prints again and again, turned into windows a chunk at a time."""

from __future__ import annotations

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.collectors.logs.merging import AT, COLUMNS
from specprof.collectors.logs.runs import Run, Runs
from specprof.collectors.logs.shape import Column

Mask = NDArray[np.bool_]
CONTEXT_LINES = 256  # of the chunk before, which a window may depend on
DISORDER_S = 5  # replicas' lines may be this far out of order
SILENCE_S = 30  # a restart takes longer
NEW_YEAR_S, MIDNIGHT_S = 300 * 86400, 23 * 3600


class Windows(NamedTuple):
    lines: NDArray[np.intp]  # the first line of each
    values: dict[str, Column]  # by column of the `windows` table
    starts_run: Mask
    speculates: Mask
    shares: Column | None = None  # of each window's drafts, for each position
    keep: Callable[[Run, slice], None] | None = None  # gives a run what else these windows hold


class Engine(Protocol):
    """A module that knows what one engine's lines mean."""

    NAME: str

    def windows(self, lines: pd.DataFrame) -> Windows:
        """The columns are the lines' fields, and `starts`, which counts the known restarts."""

    def finish(self, run: Run) -> None:
        """Once the run's start-up lines are known: say what is absent or estimated."""


class Server:
    def __init__(self, engine: Engine, runs: Runs) -> None:
        self._engine, self._runs = engine, runs
        self._context: pd.DataFrame | None = None
        self._run: Run | None = None
        self._done_place = -1.0
        self._last_label = ""

    def take(self, lines: pd.DataFrame, starts: list[int], label: Callable[[int], str]) -> None:
        """`starts` are the places of start-up lines."""
        if self._context is not None:
            lines = pd.concat([self._context, lines], ignore_index=True)
        lines["starts"] = _starts_so_far(lines, starts)
        kinds = lines["kind"].to_numpy()
        is_context = np.arange(len(lines)) >= len(lines) - CONTEXT_LINES
        for kind in pd.unique(kinds):  # however rare it is
            is_context[np.flatnonzero(kinds == kind)[-2:]] = True
        self._context = lines[is_context]
        self._read(lines, label, is_last=False)

    def finish(self) -> None:
        if self._context is not None:
            self._read(self._context, lambda place: "", is_last=True)

    def _read(self, lines: pd.DataFrame, label: Callable[[int], str], is_last: bool) -> None:
        with np.errstate(all="ignore"):
            windows = self._engine.windows(lines)
        places, times_s = (lines[name].to_numpy()[windows.lines] for name in ("place", "time_s"))
        # The last window waits, since the rest of its lines may be in the next chunk.
        first, end = np.searchsorted(places, self._done_place, "right"), len(places) - (not is_last)
        starts = lines["starts"].to_numpy()[windows.lines]
        starts_run = windows.starts_run | differs(starts, previous(starts))

        origins = lines["origin"].to_numpy()
        table = np.full((len(places), len(COLUMNS)), np.nan)
        for name, values in {"merged": 1, "at_ns": times_s * 1e9, **windows.values}.items():
            table[:, AT[name]] = values
        edges = [first, *(np.flatnonzero(starts_run[first + 1 : end]) + first + 1).tolist(), end]
        stretches = list(pairwise(edges if first < end else ()))
        # The first may go on with a run that has started.
        del stretches[1 : 1 + self._runs.surplus(len(stretches) - 1)]
        for a, b in stretches:
            if starts_run[a] or self._run is None or self._run.is_left_out:
                place, origin = int(places[a]), origins[0]
                name = label(place) or self._last_label
                run = Run(self._engine.NAME, origin, name, place, place, self._run is not None)
                self._run = self._runs.start(run)
            self._add(self._run, table[a:b].copy(), windows, slice(a, b))
            self._run.last_place, self._done_place = int(places[b - 1]), places[b - 1]
        if len(places):
            self._last_label = label(int(places[-1])) or self._last_label

    def _add(self, run: Run, table: Column, windows: Windows, own: slice) -> None:
        run.add_table(table)
        run.speculates |= bool(windows.speculates[own].any())
        if windows.keep:
            windows.keep(run, own)
        if windows.shares is None:
            return
        known = ~np.isnan(windows.shares[own, :1]).all(axis=1)
        if known.any():
            shares, drafts = windows.shares[own][known], np.fmax(table[known, AT["drafts"]], 1)
            shares = np.nan_to_num(shares[:, : int((~np.isnan(shares)).sum(axis=1).max())])
            run.add_positions((drafts[:, None] * shares).sum(axis=0), float(drafts.sum()))


def _starts_so_far(lines: pd.DataFrame, start_up_places: list[int]) -> Column:
    """The start-up lines before each line, and the times that a clock has gone back."""
    times_s, uptimes_s = lines["time_s"].to_numpy(), lines["uptime_s"].to_numpy()
    back_s = previous(times_s) - times_s
    wraps_s = np.where(lines["has_date"].to_numpy(), NEW_YEAR_S, MIDNIGHT_S)
    is_back = ((back_s > DISORDER_S) & (back_s < wraps_s)) | (uptimes_s < last_known(uptimes_s))
    return np.asarray(np.cumsum(is_back) + np.searchsorted(start_up_places, lines["place"]), float)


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


def differs(values: Column, others: Column) -> Mask:
    """False where either is NaN."""
    return (values < others) | (values > others)


def is_steady(running: Column, before: Column) -> Mask:
    """Whether a count of requests at a window's end can stand for the whole of it."""
    return np.asarray((running > 0) & (abs(running - before) <= 0.15 * running))
