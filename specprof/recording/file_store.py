"""The blocks of a file that is being written, as a size cap sees them."""

from __future__ import annotations

import sqlite3

SPARE_BYTES = 16_384  # for the facts that then say what went
MOST_LOG_BYTES = 4_000_000  # what the -wal file shrinks to after a long read made it grow


class FileStore:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db
        self._page_bytes = self._number("PRAGMA page_size")
        db.execute("PRAGMA secure_delete = OFF")  # some builds write each freed page once more
        db.execute(f"PRAGMA journal_size_limit = {MOST_LOG_BYTES}")

    def used_bytes(self) -> int:
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        return pages * self._page_bytes + SPARE_BYTES

    def newest(self, table: str) -> int:
        return self._number(f"SELECT coalesce(max(last_step), 0) FROM {table}")

    def end_of_block(self, table: str, step: int) -> int:
        query = f"SELECT coalesce(min(last_step), ?) FROM {table} WHERE last_step >= ?"
        return self._number(query, step, step)

    def delete_before(self, table: str, step: int, spared: range) -> None:
        query = f"DELETE FROM {table} WHERE last_step < ? AND (last_step < ? OR last_step >= ?)"
        self._db.execute(query, (step, spared.start, spared.stop))

    def shrink_to(self, max_bytes: int) -> None:
        """Free pages under that size stay, for the next rows."""
        excess = self._number("PRAGMA page_count") - max_bytes // self._page_bytes
        for _ in range(min(excess, self._number("PRAGMA freelist_count"))):
            # One page a call: some versions of Python run only the first step of this pragma.
            self._db.execute("PRAGMA incremental_vacuum(1)").fetchall()

    def _number(self, query: str, *values: int) -> int:
        return int(self._db.execute(query, values).fetchone()[0])
