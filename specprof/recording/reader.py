"""A recording as pandas frames."""

from __future__ import annotations

import os
from contextlib import closing
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from specprof.recording.blocks import MOST_ROWS, Rows, unpack
from specprof.recording.database import Database
from specprof.recording.facts import Facts
from specprof.records import ABSENT, ENUM_COLUMNS, NULLABLE_COLUMNS, TABLES

MOST_COLUMNS = 64
MOST_ROWS_A_BYTE = 16  # real files hold under one; more is an attempt to exhaust memory


class Recording:
    """The summaries are read at once; the large tables on first use, up to the same step.

    Where `damaged` is set, the frames hold what could still be read.
    """

    def __init__(self, path: str | os.PathLike[str], last_steps: int | None = None) -> None:
        self.path = Path(path)
        self.damaged = False
        self._last_step: int | None = None
        with closing(Database(self.path)) as database:
            self.facts = Facts().updated(database.facts())
            self._columns = database.column_names()
            self.first_step = 0
            if last_steps is not None:
                self.first_step = max(database.newest_step() + 1 - last_steps, 0)
            self.steps = self._read(database, "steps")
            if self.damaged and self.steps.empty:
                raise database.unreadable("its pages are missing or corrupt")
            self._last_step = -1 if self.steps.empty else int(self.steps["step"].max())
            # Steps are numbered without gaps.
            self.unreadable_steps = max(self._last_step + 1 - self.first_step - len(self.steps), 0)
            self.damaged |= self.unreadable_steps > 0
            self.step_times = self._read(database, "step_times")
            self.collective_sums = self._read(database, "collective_sums")
            self.acceptance = self._read(database, "acceptance")

    @cached_property
    def requests(self) -> pd.DataFrame:
        return self._read_later("requests")

    @cached_property
    def rank_steps(self) -> pd.DataFrame:
        return self._read_later("rank_steps")

    @cached_property
    def spans(self) -> pd.DataFrame:
        return self._read_later("spans")

    @cached_property
    def collectives(self) -> pd.DataFrame:
        return self._read_later("collectives")

    def __repr__(self) -> str:
        return f"<Recording {self.path}: {len(self.steps)} steps; frames {', '.join(TABLES)}>"

    def _read_later(self, table: str) -> pd.DataFrame:
        with closing(Database(self.path)) as database:
            return self._read(database, table)

    def _read(self, database: Database, table: str) -> pd.DataFrame:
        wanted = TABLES[table]
        stored = self._columns.get(table, [])
        if not set(wanted) <= set(stored) or len(stored) > MOST_COLUMNS:
            # This format's own order is the best guess, and each block has a checksum.
            self.damaged, stored = True, list(wanted)
        blocks: list[Rows] = [np.zeros((len(stored), 0), np.int64)]
        room = 64 * MOST_ROWS + MOST_ROWS_A_BYTE * self.path.stat().st_size
        for data in database.blocks(table, self.first_step):
            try:
                blocks.append(unpack(data, len(stored)))
            except ValueError:
                self.damaged = True
                continue
            room -= blocks[-1].shape[1]
            if room < 0:
                raise database.unreadable("it claims more rows than it could hold")
        self.damaged |= database.damaged
        columns = dict(zip(stored, np.concatenate(blocks, axis=1), strict=True))
        keep = columns["step"] >= self.first_step
        if self._last_step is not None:
            keep &= columns["step"] <= self._last_step
        rows = np.flatnonzero(keep)
        rows = rows[np.argsort(columns["step"][rows], kind="stable")]
        return pd.DataFrame({n: _series(n, columns[n][rows]) for n in wanted}, copy=False)


def _series(name: str, values: Rows) -> Any:
    if name in ENUM_COLUMNS:
        labels = pd.Index([member.name.lower() for member in ENUM_COLUMNS[name]])
        codes: Any = np.where((values >= 0) & (values < len(labels)), values, -1)
        return pd.Categorical.from_codes(codes, labels)
    if name in NULLABLE_COLUMNS:
        return pd.arrays.IntegerArray(values, values == ABSENT)
    return values
