"""The runs of a log: each is one server from one start, with its windows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import zip_longest
from typing import Any

import numpy as np

from specprof.collectors.logs.merging import with_like_merged
from specprof.collectors.windows import PPM, Window, stored, window_tables
from specprof.model.tables import Tables
from specprof.model.untrusted import MOST_ITEMS

MOST_RUNS = MOST_ITEMS
MOST_POSITIONS = 64  # of a draft
MOST_WINDOWS = 40_000  # of all runs; beyond that, like ones are merged


@dataclass(eq=False, kw_only=True)
class Notes:
    """What a log says of a run, besides its windows. All of it is checked before it is stored."""

    facts: dict[str, Any] = field(default_factory=dict)  # by the fields of `Facts`
    settings: dict[str, Any] = field(default_factory=dict)  # over those among the facts
    warnings: dict[str, str] = field(default_factory=dict)  # by the cause of their finding
    absent: dict[str, str] = field(default_factory=dict)  # why, by the report's key
    estimated: dict[str, str] = field(default_factory=dict)  # from what, likewise
    notices: list[str] = field(default_factory=list)
    # For figures that have no step time, each printed throughput.
    printed_rates: list[float] = field(default_factory=list)

    def add_rate(self, tokens_per_s: float | None) -> None:
        if tokens_per_s and len(self.printed_rates) < MOST_WINDOWS:
            self.printed_rates.append(tokens_per_s)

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
            for tokens_per_s in other.printed_rates:
                self.add_rate(tokens_per_s)

    def explain_absent(self, why: str) -> None:
        """For the main figures, should one be absent and have no better reason."""
        for key in ("step_ms", "tokens_per_step", "accept_length"):
            self.absent.setdefault(key, why)


@dataclass(eq=False)
class LogRun(Notes):
    """Places count the known lines of the text."""

    engine: str | None
    origin: str
    label: str
    first_place: int
    last_place: int
    is_restart: bool = False  # the same server has an earlier run
    speculates: bool = False
    is_left_out: bool = False
    windows: list[Window] = field(default_factory=list)
    finish: Callable[[LogRun], None] | None = None  # as in `Reader`
    state: Any = None  # what its reader keeps until then
    # By replica: the drafts, and then those that were accepted as far as each position.
    _reached: dict[int, list[float]] = field(default_factory=dict)

    @property
    def positions(self) -> int:
        """Of a draft, as far as the lines list them."""
        return max(map(len, self._reached.values()), default=1) - 1

    @property
    def replicas(self) -> set[int]:
        return {int(window.replica) for window in self.windows if window.replica is not None}

    @property
    def shows_no_drafts(self) -> bool:
        return not self.speculates and any(window.accepted == 0 for window in self.windows)

    def overlaps(self, other: LogRun) -> bool:
        return (
            other.engine == self.engine
            and other.origin in (self.origin, "")
            and other.first_place <= self.last_place + 1
            and self.first_place <= other.last_place + 1
        )

    def add(self, window: Window) -> None:
        self.windows.append(window)
        self.speculates = self.speculates or window.speculates
        if window.by_position:
            self.add_positions(window.by_position, window.drafts or 1, window.replica or 0)
            window.by_position = ()

    def add_positions(self, shares: Sequence[float], drafts: float, replica: int = 0) -> None:
        reached = [drafts, *[share * drafts for share in shares[:MOST_POSITIONS]]]
        self._reached[replica] = _added(self._reached.get(replica, ()), reached)

    def join(self, other: LogRun) -> None:
        """Take in other replicas of the same server."""
        self.windows = sorted(self.windows + other.windows, key=lambda window: window.at_ns or 0)
        self._reached |= other._reached
        self.last_place = max(self.last_place, other.last_place)
        self.speculates |= other.speculates
        self.add_notes(other)

    def recorded_tables(self) -> Tables:
        """Numbered from 0. A replica's last window has its shares."""
        last_rows = {window.replica: row for row, window in enumerate(self.windows)}
        by_row: dict[int, list[float]] = {}
        for replica, reached in self._reached.items():
            row = last_rows.get(replica, len(self.windows) - 1)
            by_row[row] = _added(by_row.get(row, ()), reached)
        positions = [
            (row, position, count / max(drafts, 1) * PPM, drafts or 1)
            for row, (drafts, *counts) in sorted(by_row.items())
            for position, count in enumerate(counts)
        ]
        tables = window_tables(self.windows)
        if positions and self.windows:
            tables["window_positions"] = [stored(np.array(positions, float))]
        return tables


class Runs:
    """The latest runs of one format, in bounded memory."""

    def __init__(self) -> None:
        self.kept: list[LogRun] = []
        self.left_out = 0

    def bound(self) -> None:
        if len(self.kept) > MOST_RUNS:
            self.kept.sort(key=lambda run: run.last_place)
            self.left_out += len(self.kept) - MOST_RUNS
            for run in self.kept[:-MOST_RUNS]:
                run.is_left_out, run.windows = True, []
            del self.kept[:-MOST_RUNS]
        if sum(len(run.windows) for run in self.kept) > MOST_WINDOWS:
            for run in self.kept:
                run.windows = with_like_merged(run.windows)


def _added(one: Iterable[float], other: Iterable[float]) -> list[float]:
    return [a + b for a, b in zip_longest(one, other, fillvalue=0.0)]
