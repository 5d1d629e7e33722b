"""A file's tables as integer columns, a few blocks at a time."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from specprof.model.tables import Columns, Rows, chosen
from specprof.recording.blocks import MOST_ROWS, unpack
from specprof.recording.database import Database
from specprof.recording.limits import possible_rows
from specprof.records import ABSENT, OPTIONAL_TABLES, TABLES, columns_in_format

MOST_COLUMNS = 64
MOST_ROWS_A_BYTE = 16  # real files hold under one; more is an attempt to exhaust memory
BATCH_ROWS = 32_768


def read_batches(
    database: Database, table: str, first_step: int = 0, stop_step: int | None = None
) -> Iterator[Columns]:
    """Whole blocks, so with some rows outside the steps. What an older format lacks is absent.

    Unreadable blocks and impossible rows are left out, and set `database.damaged`.
    """
    expected = columns_in_format(table, database.format_version)
    if not expected or (table in OPTIONAL_TABLES and table not in database.column_names()):
        return
    stored = database.column_names().get(table, [])
    if not set(expected) <= set(stored) or len(stored) > MOST_COLUMNS:
        # The format's own order is the best guess, and each block has a checksum.
        database.damaged, stored = True, list(expected)
    step_at = stored.index(expected[0])
    room = 64 * MOST_ROWS + MOST_ROWS_A_BYTE * database.size_bytes
    blocks: list[Rows] = []
    row_count = 0
    for data in database.blocks(table, first_step):
        try:
            block = unpack(data, len(stored))
        except ValueError:
            database.damaged = True
            continue
        blocks.append(block)
        row_count, room = row_count + block.shape[1], room - block.shape[1]
        if room < 0:
            raise database.unreadable("it claims more rows than it could hold")
        if stop_step is not None and (block[step_at] >= stop_step).any():
            break
        if row_count >= BATCH_ROWS:
            yield _possible(database, table, _named(table, stored, blocks))
            blocks, row_count = [], 0
    if row_count:
        yield _possible(database, table, _named(table, stored, blocks))


def _named(table: str, stored: list[str], blocks: list[Rows]) -> Columns:
    found = dict(zip(stored, np.concatenate(blocks, axis=1), strict=True))
    absent = np.full(sum(block.shape[1] for block in blocks), ABSENT, np.int64)
    return {name: found.get(name, absent) for name in TABLES[table]}


def _possible(database: Database, table: str, columns: Columns) -> Columns:
    if (is_possible := possible_rows(table, columns)).all():
        return columns
    database.damaged = True
    return chosen(columns, is_possible)
