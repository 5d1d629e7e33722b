"""The blocks of a recording at one moment, and as many as can be read where it is damaged."""

from __future__ import annotations

import json
import os
import sqlite3
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from specprof.errors import SpecprofError
from specprof.files import SQLITE_MAGIC, is_being_recorded
from specprof.model.facts import Facts
from specprof.model.tables import Columns, Rows, chosen
from specprof.recording.blocks import APPLICATION_ID, FORMAT_VERSION, MOST_ROWS, Block, unpack
from specprof.recording.limits import possible_rows
from specprof.records import ABSENT, OPTIONAL_TABLES, TABLES, columns_in_format
from specprof.redaction import plain_text

HEADER_BYTES = 100
MOST_MISSES = 5000  # consecutive lost blocks after which the rest of a table counts as gone
# Python raises the last two for damaged text and lengths.
DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError, MemoryError)
WRITE_VERSION_AT, WITH_LOG = 18, 2  # in the header. A writer that closes sets it back
UNFINISHED = "the recording was never finished, so its last steps may be missing"
LACKS_LOG = f"{UNFINISHED}. If this is a copy, the original's -wal file may hold them"
MOST_COLUMNS = 64
MOST_ROWS_A_BYTE = 16  # real files hold under one; more is an attempt to exhaust memory
BATCH_ROWS = 32_768


class NotARecording(SpecprofError):
    """The file is of another kind, as far as its first bytes tell."""


def unfinished_notice(facts: Facts) -> str | None:
    return next((text for text in facts.notices if text in (UNFINISHED, LACKS_LOG)), None)


class Snapshot(ABC):
    """Later commits do not change it, and it holds up no writer. Close it after use."""

    path: Path
    size_bytes: int
    format_version = FORMAT_VERSION
    column_names: Mapping[str, Sequence[str]] = TABLES  # of each table, in their stored order
    damaged = False  # as far as it has been read

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def facts(self) -> Facts: ...

    @abstractmethod
    def newest_step(self, table: str = "steps") -> int: ...

    @abstractmethod
    def blocks(self, table: str, first_step: int) -> Iterator[bytes]:
        """Those that end at that step or later. For step 0, all."""

    def batches(
        self, table: str, first_step: int = 0, stop_step: int | None = None
    ) -> Iterator[Columns]:
        """Whole blocks, so with some rows outside the steps. What an older format lacks is absent.

        Unreadable blocks and impossible rows are left out, and set `damaged`.
        """
        expected = columns_in_format(table, self.format_version)
        if not expected or (table in OPTIONAL_TABLES and table not in self.column_names):
            return
        stored = self.column_names.get(table, ())
        if not set(expected) <= set(stored) or len(stored) > MOST_COLUMNS:
            # The format's own order is the best guess, and each block has a checksum.
            self.damaged, stored = True, expected
        step_at = stored.index(expected[0])
        room = 64 * MOST_ROWS + MOST_ROWS_A_BYTE * self.size_bytes
        blocks: list[Rows] = []
        row_count = 0
        for data in self.blocks(table, first_step):
            try:
                block = unpack(data, len(stored))
            except ValueError:
                self.damaged = True
                continue
            blocks.append(block)
            row_count, room = row_count + block.shape[1], room - block.shape[1]
            if room < 0:
                raise self.unreadable("it claims more rows than it could hold")
            if stop_step is not None and (block[step_at] >= stop_step).any():
                break
            if row_count >= BATCH_ROWS:
                yield self._columns(table, stored, blocks)
                blocks, row_count = [], 0
        if row_count:
            yield self._columns(table, stored, blocks)

    def unreadable(self, cause: str) -> SpecprofError:
        return SpecprofError(
            f"{self.path} is damaged, and no step in it can be read ({cause}). It was left "
            "unchanged. If it is a copy, copy it again, with any -wal file beside it."
        )

    def _columns(self, table: str, stored: Sequence[str], blocks: list[Rows]) -> Columns:
        found = dict(zip(stored, np.concatenate(blocks, axis=1), strict=True))
        absent = np.full(sum(block.shape[1] for block in blocks), ABSENT, np.int64)
        columns = {name: found.get(name, absent) for name in TABLES[table]}
        if (is_possible := possible_rows(table, columns)).all():
            return columns
        self.damaged = True
        return chosen(columns, is_possible)


class MemorySnapshot(Snapshot):
    def __init__(
        self, path: Path, facts: Facts, tables: Mapping[str, Sequence[Block]], size_bytes: int
    ) -> None:
        self.path, self._facts, self._tables, self.size_bytes = path, facts, tables, size_bytes

    def close(self) -> None:
        """It holds nothing open."""

    def facts(self) -> Facts:
        return self._facts.cleaned()

    def newest_step(self, table: str = "steps") -> int:
        return max((block.last_step for block in self._tables.get(table, ())), default=0)

    def blocks(self, table: str, first_step: int) -> Iterator[bytes]:
        blocks = self._tables.get(table, ())
        return (block.data for block in blocks if block.last_step >= first_step or not first_step)


class FileSnapshot(Snapshot):
    """One read transaction. It never writes the file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # Closing any descriptor of a file drops this process's locks on it. So while the file
        # may be being written, which leaves a log beside it, only SQLite may open it.
        has_log = os.path.isfile(path) and os.path.exists(f"{os.path.realpath(path)}-wal")
        self._lacks_log = not has_log and self._checked_header()[WRITE_VERSION_AT] == WITH_LOG
        self._was_left_open = has_log or self._lacks_log
        # Asked before the view is taken: a writer that has gone by now has said how it ended.
        self._is_live = has_log and is_being_recorded(path)
        try:
            self._db = self._connect(has_log)
        except DAMAGE as error:
            raise self.unreadable(plain_text(str(error))) from None
        self.size_bytes = path.stat().st_size
        layouts = self._small_table("columns", "table_name, names")
        self.column_names = {table: str(names).split(",") for table, names in layouts}

    def close(self) -> None:
        self._db.close()

    def facts(self) -> Facts:
        stored = {}
        for name, text in self._small_table("facts", "name, json"):
            try:
                stored[name] = json.loads(text)
            except (ValueError, TypeError, RecursionError):
                self.damaged = True
        facts = Facts().updated(stored)
        # A recorder that fails closes the file, but cannot say why it ended.
        is_cut_off = facts.ended is None and (self._was_left_open or facts.started_at is not None)
        if not is_cut_off or self._is_live or unfinished_notice(facts):
            return facts
        return _with_notice(facts, LACKS_LOG if self._lacks_log else UNFINISHED)

    def newest_step(self, table: str = "steps") -> int:
        if not columns_in_format(table, self.format_version):
            return 0
        rows = self._small_table(table, "max(last_step)")
        return rows[0][0] if rows and isinstance(rows[0][0], int) else 0

    def blocks(self, table: str, first_step: int) -> Iterator[bytes]:
        if table not in self._tables:
            self.damaged = True
            return
        where = f"WHERE last_step >= {first_step}" if first_step else ""
        block_id = 0
        try:
            for found_id, data in self._db.execute(f"SELECT id, data FROM {table} {where}"):
                block_id = max(block_id, found_id)
                yield data
        except DAMAGE:
            self.damaged = True
            if block_id or not first_step:
                yield from self._salvage(table, block_id)

    def _salvage(self, table: str, block_id: int) -> Iterator[bytes]:
        """A scan ends at the first bad page. Asking for each block by its id gets past it."""
        misses = 0
        while misses < MOST_MISSES and block_id < 2**62:
            block_id, misses = block_id + 1, misses + 1
            try:
                query = f"SELECT data FROM {table} WHERE id = ?"
                found = self._db.execute(query, (block_id,)).fetchone()
            except DAMAGE:
                continue
            if found:
                misses = 0
                yield found[0]

    def _small_table(self, table: str, columns: str) -> list[Any]:
        try:
            if table in self._tables:
                return self._db.execute(f"SELECT {columns} FROM {table} LIMIT 256").fetchall()
        except DAMAGE:
            pass
        self.damaged = True
        return []

    def _checked_header(self) -> bytes:
        path = self.path
        if os.path.exists(path) and not path.is_file():
            raise SpecprofError(f"{path} is not a regular file. Name a .specprof recording.")
        try:
            with path.open("rb") as file:
                header = file.read(HEADER_BYTES)
        except FileNotFoundError:
            raise SpecprofError(f"{path} does not exist. Check the name.") from None
        except OSError as error:
            raise SpecprofError(f"cannot read {path}: {error.strerror}.") from None
        if not header:
            raise self.unreadable("it is empty")
        if header.startswith(SQLITE_MAGIC[:15]) and (
            len(header) < HEADER_BYTES or not header.startswith(SQLITE_MAGIC)
        ):
            raise self.unreadable("its header is broken")
        if not header.startswith(SQLITE_MAGIC):
            raise NotARecording(
                f"{path} is not a specprof recording, or its start is damaged. "
                "`specprof attach` makes one."
            )
        self._check_format(_word(header, 68), _word(header, 60))
        return header

    def _check_format(self, application_id: int, version: int) -> None:
        if application_id != APPLICATION_ID:
            raise NotARecording(
                f"{self.path} is not a specprof recording. It seems to be some other SQLite "
                "database, or its start is damaged. `specprof attach` makes a recording, and "
                "`nsys export --type sqlite` makes the only other database that specprof reads."
            )
        if version > FORMAT_VERSION:
            raise SpecprofError(
                f"{self.path} has format {version}, and this specprof reads up to "
                f"{FORMAT_VERSION}. Upgrade specprof."
            )

    def _connect(self, has_log: bool) -> sqlite3.Connection:
        try:
            # A file at rest needs no lock and no helper file, so its folder may be read-only.
            return self._open("mode=ro" if has_log else "immutable=1", tolerant=False)
        except DAMAGE:
            self.damaged = True
            return self._open("immutable=1", tolerant=True)

    def _open(self, options: str, tolerant: bool) -> sqlite3.Connection:
        db = sqlite3.connect(f"{self.path.resolve().as_uri()}?{options}", uri=True)
        try:
            db.execute("PRAGMA trusted_schema = OFF")
            db.execute("PRAGMA cell_size_check = ON")
            if tolerant:  # this also makes SQLite accept a file shorter than its header says
                db.execute("PRAGMA writable_schema = ON")
            db.execute("BEGIN")
            marks = (db.execute(f"PRAGMA {mark}") for mark in ("application_id", "user_version"))
            application_id, version = (cursor.fetchone()[0] for cursor in marks)
            self._check_format(application_id, version)
            self.format_version = max(version, 1)
            # A view by one of our names could run for ever.
            query = "SELECT name FROM sqlite_master WHERE sql LIKE 'CREATE TABLE%'"
            self._tables = {name for (name,) in db.execute(query)}
        except BaseException:
            db.close()
            raise
        return db


def _with_notice(facts: Facts, notice: str) -> Facts:
    runs = [_with_notice(run, notice) for run in facts.runs]
    return replace(facts, notices=[notice, *facts.notices], runs=runs)


def _word(header: bytes, offset: int) -> int:
    return int.from_bytes(header[offset : offset + 4], "big")
