"""Writing a recording while it can be read."""

from __future__ import annotations

import json
import sqlite3
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np

from specprof import files
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.tables import Rows, Tables
from specprof.recording.blocks import APPLICATION_ID, FORMAT_VERSION, MOST_ROWS, pack
from specprof.recording.cap import KEPT_COLLECTIVES, Cap, kept_single_rows
from specprof.recording.file_store import FileStore
from specprof.recording.reserve import Reserve
from specprof.records import TABLES

# After a crash people copy the main file alone, so each commit is copied from the log into it.
# That waits for the disk: a slow one gets this share of the time, or else one copy in this long.
CHECKPOINT_SHARE, LONGEST_CHECKPOINT_INTERVAL_S = 0.05, 1.0
BUSY_TIMEOUT_S = 2.0
MAKE_ROOM = "Free some space, or give -o a file on a local disk."


class Writer:
    def __init__(
        self,
        path: Path,
        overwrite: bool = False,
        kept_collectives: int = KEPT_COLLECTIVES,
        reserves_space: bool = False,
        max_bytes: int | None = None,
        is_published: bool = True,
    ) -> None:
        """With `reserves_space`, a full disk costs no row, and sets `problem`.

        With `max_bytes`, each commit also drops as many of the oldest steps as it must.
        Unless `is_published`, rows go to a temporary database, which has no name and ends with
        the process, and `path` is left alone until `publish` or `save`.
        """
        self.path = path
        self.problem = ""  # why the caller should now write its last rows, and close
        self._facts: Facts | None = None
        self._cap = None if max_bytes is None else Cap(max_bytes)
        self._kept_collectives = kept_collectives
        # Of tables that keep only their latest rows: each block's id, last step and size.
        # An id alone can come again, once the cap has emptied the table.
        self._blocks: dict[str, deque[tuple[int | None, int, int]]] = {}
        self._row_counts: Counter[str] = Counter()
        self._next_checkpoint_at = 0.0
        self._overwrite, self._reserves_space = overwrite, reserves_space
        self._reserve: Reserve | None = None
        self._is_published, self._held = False, ExitStack()
        with self._explained():
            self._db = _connect("")
            _create_tables(self._db, can_shrink=max_bytes is not None)
            self._store = FileStore(self._db)
        if is_published:
            self.publish()

    def save(self, journal_mode: str = "DELETE") -> None:
        """Put what has been written at `path`, all of it or none."""
        with files.drafted(self.path, self._overwrite) as draft:
            try:
                with closing(_connect(draft.absolute())) as file:
                    file.execute("PRAGMA journal_mode = OFF")  # nobody sees it until it is whole
                    self._db.backup(file)
                    file.execute(f"PRAGMA journal_mode = {journal_mode}")
            except sqlite3.Error as error:
                raise SpecprofError(f"cannot create {self.path}: {error}. {MAKE_ROOM}") from None

    def publish(self) -> None:
        """Save, and go on writing at `path`."""
        self.save(journal_mode="WAL")
        self._is_published = True
        with self._explained(), closing(self._db):
            self._db = _connect(self.path.absolute())
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._store = FileStore(self._db)
        files.mark_as_being_recorded(self.path, self._held)
        self._reserve = Reserve(self.path.parent) if self._reserves_space else None

    def append(self, tables: Tables, facts: Facts) -> None:
        """Commit new rows, all or none."""
        # Writes may fit into pages that the file has already, and would find that out only later.
        if self._reserve is not None and self._reserve.is_all_that_is_left:
            self._reserve.release()
            self.problem = f"cannot write {self.path}: the disk is full"
        with self._explained():
            if facts != self._facts or any(tables.values()):
                self._using_reserve(lambda: self._commit(tables, facts))
            if (began := time.monotonic()) >= self._next_checkpoint_at:
                self._using_reserve(lambda: self._db.execute("PRAGMA wal_checkpoint(PASSIVE)"))
                interval_s = (time.monotonic() - began) / CHECKPOINT_SHARE
                self._next_checkpoint_at = began + min(interval_s, LONGEST_CHECKPOINT_INTERVAL_S)

    def close(self) -> None:
        """Leave a single file. If a reader prevents that, the file is whole all the same."""
        if self._reserve is not None:
            self._reserve.release()
        deadline = time.monotonic() + BUSY_TIMEOUT_S
        while time.monotonic() < deadline:
            with suppress(sqlite3.Error):
                self._db.execute("PRAGMA wal_checkpoint(PASSIVE)")
                self._db.execute("PRAGMA journal_mode = DELETE")
                break
            time.sleep(0.05)
        self._db.close()
        self._held.close()

    def _using_reserve(self, write: Callable[[], object]) -> None:
        try:
            write()
        except sqlite3.OperationalError as error:
            if self._reserve is None or not self._reserve.release():
                raise
            self.problem = f"cannot write {self.path}: {error}"
            write()

    def _commit(self, tables: Tables, facts: Facts) -> None:
        cap, tables = (None, tables) if self._cap is None else self._cap.admit(tables, facts)
        kept_rows = kept_single_rows(facts, cap, self._kept_collectives)
        with self._transaction():
            for name, arrays in tables.items():
                if arrays:
                    self._insert(name, np.concatenate(arrays), kept_rows.get(name))
            if facts != self._facts:
                self._write_facts(facts if cap is None else cap.told_in(facts))
            if cap is not None:
                cap = cap.trim(self._store, facts)
                if cap != self._cap:
                    self._write_facts(cap.told_in(facts))
                self._store.shrink_to(cap.max_bytes)
        self._facts, self._cap = facts, cap

    def _write_facts(self, facts: Facts) -> None:
        values = [(name, json.dumps(value)) for name, value in facts.as_stored().items()]
        self._db.executemany("REPLACE INTO facts VALUES (?, ?)", values)

    def _insert(self, name: str, rows: Rows, kept_rows: int | None) -> None:
        for start in range(0, len(rows), MOST_ROWS):
            block = rows[start : start + MOST_ROWS]
            values = (int(block[:, 0].max()), pack(block))
            cursor = self._db.execute(f"INSERT INTO {name} VALUES (NULL, ?, ?)", values)
            if kept_rows is not None:
                blocks = self._blocks.setdefault(name, deque())
                blocks.append((cursor.lastrowid, values[0], len(block)))
                self._row_counts[name] += len(block)
                self._keep_latest(name, kept_rows)

    def _keep_latest(self, name: str, kept_rows: int) -> None:
        blocks = self._blocks[name]
        while self._row_counts[name] - blocks[0][2] >= kept_rows:
            *block, size = blocks.popleft()
            self._db.execute(f"DELETE FROM {name} WHERE id = ? AND last_step = ?", block)
            self._row_counts[name] -= size

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        before = {name: own.copy() for name, own in self._blocks.items()}, self._row_counts.copy()
        self._db.execute("BEGIN")
        try:
            with self._db:
                yield
        except sqlite3.Error:
            self._db.rollback()
            self._blocks, self._row_counts = before
            raise

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            advice = f"What was written before is kept. {MAKE_ROOM}"
            if not self._is_published:
                advice = "It is put together in the temporary folder: free space, or set TMPDIR."
            raise SpecprofError(f"cannot write {self.path}: {error}. {advice}") from None


def _connect(path: Path | str) -> sqlite3.Connection:
    return sqlite3.connect(
        path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
    )


def _create_tables(db: sqlite3.Connection, can_shrink: bool) -> None:
    db.execute("PRAGMA journal_mode = MEMORY")
    if can_shrink:
        db.execute("PRAGMA auto_vacuum = INCREMENTAL")
    db.execute("BEGIN")
    db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
    db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    db.execute("CREATE TABLE facts (name TEXT PRIMARY KEY, json TEXT) WITHOUT ROWID")
    db.execute("CREATE TABLE columns (table_name TEXT, names TEXT)")
    for name, columns in TABLES.items():
        layout = "id INTEGER PRIMARY KEY, last_step INTEGER, data BLOB"
        db.execute("INSERT INTO columns VALUES (?, ?)", (name, ",".join(columns)))
        db.execute(f"CREATE TABLE {name} ({layout})")
        db.execute(f"CREATE INDEX {name}_by_step ON {name} (last_step)")
    db.execute("COMMIT")
