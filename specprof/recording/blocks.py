"""Rows of integers as compact, checksummed bytes."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from specprof.model.tables import Rows

APPLICATION_ID = int.from_bytes(b"SPRF", "big")
FORMAT_VERSION = 6
MOST_ROWS = 65536
WIDTHS_BYTES = (0, 1, 2, 4, 8)


class Block(NamedTuple):
    last_step: int  # or window: the largest value of the table's first column
    row_count: int
    data: bytes


def into_blocks(rows: Rows) -> Iterator[Block]:
    for start in range(0, len(rows), MOST_ROWS):
        part = rows[start : start + MOST_ROWS]
        yield Block(int(part[:, 0].max()), len(part), pack(part))


def pack(rows: Rows) -> bytes:
    """Each column is stored as offsets from its minimum, in the fewest bytes that hold them."""
    columns = np.ascontiguousarray(rows.T)
    bases = columns.min(axis=1)
    offsets = (columns - bases[:, None]).view(np.uint64)
    widths = [next(w for w in WIDTHS_BYTES if top < 256**w) for top in offsets.max(axis=1).tolist()]
    parts = [len(rows).to_bytes(4, "little"), bytes(widths), bases.astype("<i8").tobytes()]
    parts += [c.astype(f"<u{w}").tobytes() for c, w in zip(offsets, widths, strict=True) if w]
    return zlib.compress(b"".join(parts), 1)


def unpack(data: bytes, column_count: int) -> Rows:
    """The block as one array a column. Any damage is a ValueError."""
    at = 4 + 9 * column_count
    try:
        stream = zlib.decompressobj()
        raw = stream.decompress(data, at + 8 * MOST_ROWS * column_count + 1)
    except (zlib.error, TypeError) as error:
        raise ValueError("the block does not decompress") from error
    row_count, widths = int.from_bytes(raw[:4], "little"), raw[4 : 4 + column_count]
    whole = stream.eof and row_count <= MOST_ROWS and len(raw) == at + row_count * sum(widths)
    if not whole or not set(widths) <= set(WIDTHS_BYTES):
        raise ValueError("the block has the wrong size")
    columns = np.zeros((column_count, row_count), np.int64)
    for column, width in zip(columns, widths, strict=True):
        if width:
            column[:] = np.frombuffer(raw, f"<u{width}", row_count, at)
            at += width * row_count
    columns += np.frombuffer(raw, "<i8", column_count, 4 + column_count)[:, None]
    return columns
