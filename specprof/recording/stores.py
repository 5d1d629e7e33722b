"""Where a recording's blocks are kept while it is written: in a file, or in memory.

Both stores have the same methods, which `FileStore` explains. One thread writes to a store, and
any may take a snapshot, also after it is closed.
"""

from __future__ import annotations

import itertools
import json
import os
import shutil
import sqlite3
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from enum import Enum, auto
from pathlib import Path
from typing import BinaryIO, TypeVar

from specprof import files
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.recording.blocks import APPLICATION_ID, FORMAT_VERSION, Block
from specprof.recording.snapshot import FileSnapshot, MemorySnapshot, Snapshot
from specprof.records import TABLES

# After a crash people copy the main file alone, so each commit is copied from the log into it.
# That waits for the disk: a slow one gets this share of the time, or else one copy in this long.
CHECKPOINT_SHARE, LONGEST_CHECKPOINT_INTERVAL_S = 0.05, 1.0
BUSY_TIMEOUT_S = 2.0
SPARE_BYTES = 16_384  # under a cap, for the facts that then say what went
MOST_LOG_BYTES = 4_000_000  # what the -wal file shrinks to after a long read made it grow
RESERVE_BYTES = 16 * 2**20  # several seconds of 8 busy ranks
LARGEST_RESERVE_SHARE = 0.5  # of what is free
BLOCK_OVERHEAD_BYTES = 200  # in memory, of Python's objects around the data
MAKE_ROOM = "Free some space, or give -o a file on a local disk."
KEPT_SO_FAR = f"What was written before is kept. {MAKE_ROOM}"
IN_TEMPORARY_FOLDER = "It is put together in the temporary folder: free space, or set TMPDIR."

T = TypeVar("T")


class Appears(Enum):
    """When a file gets its name. Until then its rows go to a temporary one, which has none."""

    AT_ONCE = auto()
    WITH_FIRST_STEP = auto()  # so that a run which records nothing costs no old file
    WHEN_SAVED = auto()


class FileStore:
    def __init__(
        self,
        path: Path,
        overwrite: bool = False,
        max_bytes: int | None = None,
        reserves_space: bool = False,
        appears: Appears = Appears.AT_ONCE,
    ) -> None:
        """With `reserves_space`, a full disk costs no row, and sets `problem`."""
        self.path, self.has_file, self.max_bytes = path, False, max_bytes
        self.problem = ""  # why the caller should now write its last rows, and close
        self._overwrite, self._reserves_space, self._appears = overwrite, reserves_space, appears
        self._facts, self._has_step = Facts(), False
        self._reserve: Reserve | None = None
        self._next_checkpoint_at = 0.0
        self._held = ExitStack()
        with self._explained(IN_TEMPORARY_FOLDER):
            self._db = _connect("")
            _create_tables(self._db, can_shrink=max_bytes is not None)
            self._page_bytes = self._number("PRAGMA page_size")
        if appears is Appears.AT_ONCE:
            self._publish()

    def snapshot(self) -> Snapshot:
        """Without its file it has the facts alone, and never those of an old file at `path`."""
        if self.has_file:
            return FileSnapshot(self.path)
        return MemorySnapshot(self.path, self._facts, {}, 0)

    def commit(self, change: Callable[[], T]) -> T:
        """Readers see all of what `change` does, or none. It may be called a second time."""
        result = self._write(lambda: self._in_transaction(change))
        if self._appears is Appears.WITH_FIRST_STEP and self._has_step and not self.has_file:
            self._publish()
        return result

    def flush(self) -> None:
        """Call it often, also when there is nothing to commit."""
        if (began := time.monotonic()) >= self._next_checkpoint_at:
            self._write(lambda: self._db.execute("PRAGMA wal_checkpoint(PASSIVE)"))
            interval_s = (time.monotonic() - began) / CHECKPOINT_SHARE
            self._next_checkpoint_at = began + min(interval_s, LONGEST_CHECKPOINT_INTERVAL_S)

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

    # The rest is for a `change`.

    def set_facts(self, facts: Facts) -> None:
        self._facts = facts
        values = [(name, json.dumps(value)) for name, value in facts.as_stored().items()]
        self._db.executemany("REPLACE INTO facts VALUES (?, ?)", values)

    def insert(self, table: str, block: Block) -> int:
        """Returns its id. That can come again, once the table has been empty."""
        self._has_step |= table in ("steps", "windows")
        query = f"INSERT INTO {table} VALUES (NULL, ?, ?)"
        return self._db.execute(query, (block.last_step, block.data)).lastrowid or 0

    def delete(self, table: str, block_id: int, last_step: int) -> None:
        query = f"DELETE FROM {table} WHERE id = ? AND last_step = ?"
        self._db.execute(query, (block_id, last_step))

    def delete_before(self, table: str, step: int, spared: range) -> None:
        """The blocks that end before the step, unless they end in `spared`."""
        query = f"DELETE FROM {table} WHERE last_step < ? AND (last_step < ? OR last_step >= ?)"
        self._db.execute(query, (step, spared.start, spared.stop))

    def used_bytes(self) -> int:
        pages = self._number("PRAGMA page_count") - self._number("PRAGMA freelist_count")
        return pages * self._page_bytes + SPARE_BYTES

    def newest_step(self, table: str) -> int:
        return self._number(f"SELECT coalesce(max(last_step), 0) FROM {table}")

    def end_of_block(self, table: str, step: int) -> int:
        """The last step of the block that holds this one."""
        query = f"SELECT coalesce(min(last_step), ?) FROM {table} WHERE last_step >= ?"
        return self._number(query, step, step)

    def _publish(self) -> None:
        """Save, and go on writing at `path`."""
        self.save(journal_mode="WAL")
        with self._explained(KEPT_SO_FAR), closing(self._db):
            self._db = _connect(self.path.absolute())
            self._db.execute("PRAGMA journal_mode = WAL")
            self._db.execute("PRAGMA synchronous = NORMAL")
            self._db.execute(f"PRAGMA journal_size_limit = {MOST_LOG_BYTES}")
        files.mark_as_being_recorded(self.path, self._held)
        self.has_file = True  # only now, or a reader would take it for one that was cut off
        self._reserve = Reserve(self.path.parent) if self._reserves_space else None

    def _write(self, action: Callable[[], T]) -> T:
        """On a full disk, it gives up the reserve and tries again."""
        # Writes may fit into pages that the file has already, and would find that out only later.
        if self._reserve is not None and self._reserve.is_all_that_is_left:
            self._reserve.release()
            self.problem = f"cannot write {self.path}: the disk is full"
        with self._explained(KEPT_SO_FAR if self.has_file else IN_TEMPORARY_FOLDER):
            try:
                return action()
            except sqlite3.OperationalError as error:
                if self._reserve is None or not self._reserve.release():
                    raise
                self.problem = f"cannot write {self.path}: {error}"
                return action()

    def _in_transaction(self, change: Callable[[], T]) -> T:
        self._db.execute("BEGIN")
        try:
            with self._db:
                result = change()
                if self.max_bytes is not None:
                    self._shrink_to(self.max_bytes)
        except sqlite3.Error:
            self._db.rollback()  # where it was the commit that failed
            raise
        return result

    def _shrink_to(self, max_bytes: int) -> None:
        """Free pages under that size stay, for the next rows."""
        excess = self._number("PRAGMA page_count") - max_bytes // self._page_bytes
        for _ in range(min(excess, self._number("PRAGMA freelist_count"))):
            # One page a call: some versions of Python run only the first step of this pragma.
            self._db.execute("PRAGMA incremental_vacuum(1)").fetchall()

    def _number(self, query: str, *values: int) -> int:
        return int(self._db.execute(query, values).fetchone()[0])

    @contextmanager
    def _explained(self, advice: str) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise SpecprofError(f"cannot write {self.path}: {error}. {advice}") from None


class Reserve:
    """Disk space that is set aside, so that a recording can be finished when the disk fills up.

    It is a file without a name, so it goes with the process.
    """

    def __init__(self, folder: Path) -> None:
        self._file: BinaryIO | None = None
        if sys.platform == "linux":
            with suppress(OSError):  # then there is none
                free_bytes = shutil.disk_usage(folder).free
                size_bytes = min(RESERVE_BYTES, int(free_bytes * LARGEST_RESERVE_SHARE))
                self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
                os.posix_fallocate(self._file.fileno(), 0, size_bytes)

    @property
    def is_all_that_is_left(self) -> bool:
        if self._file is None:
            return False
        fd = self._file.fileno()
        # Some file systems always count no free block. There the reserve is empty too.
        return os.fstatvfs(fd).f_bfree == 0 and os.fstat(fd).st_size > 0

    def release(self) -> bool:
        """Whether there was any left."""
        file, self._file = self._file, None
        if file is not None:
            with suppress(OSError):
                file.truncate(0)  # some file systems free a closed file only later
            file.close()
        return file is not None


class MemoryStore:
    """Its snapshots share its blocks. SQLite in memory would have to copy them all for each."""

    has_file, problem = False, ""

    def __init__(self, name: Path, max_bytes: int | None) -> None:
        self.path, self.max_bytes = name, max_bytes  # the name is only for messages
        self._tables: dict[str, dict[int, Block]] = {table: {} for table in TABLES}
        self._ids = itertools.count()
        self._facts, self._size_bytes = Facts(), 0
        self.commit(lambda: None)

    def snapshot(self) -> Snapshot:
        return MemorySnapshot(self.path, *self._committed)

    def commit(self, change: Callable[[], T]) -> T:
        result = change()
        tables = {table: tuple(blocks.values()) for table, blocks in self._tables.items()}
        self._committed = (self._facts, tables, self._size_bytes)  # replaced whole: no lock
        return result

    def flush(self) -> None:
        pass

    def close(self) -> None:
        pass

    def set_facts(self, facts: Facts) -> None:
        self._facts = facts

    def insert(self, table: str, block: Block) -> int:
        self._tables[table][block_id := next(self._ids)] = block
        self._size_bytes += len(block.data) + BLOCK_OVERHEAD_BYTES
        return block_id

    def delete(self, table: str, block_id: int, last_step: int) -> None:
        if block := self._tables[table].pop(block_id, None):
            self._size_bytes -= len(block.data) + BLOCK_OVERHEAD_BYTES

    def delete_before(self, table: str, step: int, spared: range) -> None:
        for block_id, block in list(self._tables[table].items()):
            if block.last_step < step and block.last_step not in spared:
                self.delete(table, block_id, block.last_step)

    def used_bytes(self) -> int:
        return self._size_bytes

    def newest_step(self, table: str) -> int:
        return max((block.last_step for block in self._tables[table].values()), default=0)

    def end_of_block(self, table: str, step: int) -> int:
        ends = (block.last_step for block in self._tables[table].values())
        return min((end for end in ends if end >= step), default=step)


Store = FileStore | MemoryStore
Place = Path | Store  # from which a recording can be read


def snapshot_of(place: Place) -> Snapshot:
    return FileSnapshot(place) if isinstance(place, Path) else place.snapshot()


def _connect(path: Path | str) -> sqlite3.Connection:
    db = sqlite3.connect(
        path, timeout=BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
    )
    db.execute("PRAGMA secure_delete = OFF")  # some builds write each freed page once more
    return db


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
