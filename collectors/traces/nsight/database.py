"""An export's tables as columns of numbers. The file may be anything, and is never written to.

Nsight makes a table only if it has rows for it, and each release has added columns. So a table that
is missing has no rows, and a column that is missing has no values.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from specprof.model.tables import Rows
from specprof.records import LONGEST_KERNEL_NAME

MISSING = -(2**62)  # in place of what is no number. A time can be below zero
OWN_TABLES = ("StringIds", "NVTX_EVENTS", "CUPTI_ACTIVITY_KIND_")
SCHEMA_BYTES = 2**20
ROWS_AT_ONCE = 20_000
DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError)


def is_export(path: Path) -> bool:
    """Even a damaged one. A recording is an SQLite file too."""
    if not path.is_file() or Path(f"{path.resolve()}-wal").exists():  # that is a live recording
        return False
    try:
        with closing(Database(path)) as database:
            return any(table.startswith(OWN_TABLES) for table in database.tables)
    except DAMAGE:
        with path.open("rb") as file:
            start = file.read(SCHEMA_BYTES)
        has_own_table = any(table.encode() in start for table in OWN_TABLES)
        return start.startswith(b"SQLite format") and has_own_table


class Database:
    """Any method may raise one of DAMAGE."""

    def __init__(self, path: Path) -> None:
        # An immutable file needs no lock and no helper file, so its folder may be read-only.
        self._db = sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1&mode=ro", uri=True)
        try:
            self._db.text_factory = lambda text: text.decode(errors="replace")
            self._db.execute("PRAGMA trusted_schema = OFF")
            self._db.execute("PRAGMA cell_size_check = ON")
            # A view by a table's name could run for ever.
            query = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE%'"
            self.tables = {str(name) for (name,) in self._db.execute(query)}
        except BaseException:
            self._db.close()
            raise

    def close(self) -> None:
        self._db.close()

    def columns(self, table: str) -> set[str]:
        if table not in self.tables:
            return set()
        return {row[1] for row in self._db.execute(f"PRAGMA table_info({table})")}

    def numbers(self, table: str, columns: Sequence[str]) -> Iterator[Rows]:
        """Some rows at a time."""
        cursor = self.rows(table, columns)
        while rows := cursor.fetchmany(ROWS_AT_ONCE):
            yield np.array(rows, np.int64)

    def rows(self, table: str, numbers: Sequence[str], text: str | None = None) -> sqlite3.Cursor:
        """Each has those numbers, and then the start of that text, or ""."""
        if not (present := self.columns(table)):
            return self._db.execute("SELECT 1 WHERE 0")
        values: list[Any] = [_as_number(name) if name in present else MISSING for name in numbers]
        if text is not None:
            values.append(_as_text(text) if text in present else "''")
        return self._db.execute(f"SELECT {', '.join(map(str, values))} FROM {table}")


def _as_number(column: str) -> str:
    return (
        f"CASE typeof([{column}]) WHEN 'integer' THEN [{column}] "
        f"WHEN 'real' THEN CAST([{column}] AS INTEGER) ELSE {MISSING} END"
    )


def _as_text(column: str) -> str:
    return f"coalesce(substr(CAST([{column}] AS TEXT), 1, {LONGEST_KERNEL_NAME}), '')"
