"""Writing a recording that is held in memory."""

from __future__ import annotations

from pathlib import Path

import numpy as np

from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.recording.blocks import MOST_ROWS, pack
from specprof.recording.cap import KEPT_COLLECTIVES, Cap, kept_single_rows
from specprof.recording.memory import HELD, Block, Contents
from specprof.records import TABLES

BLOCK_OVERHEAD_BYTES = 200  # of Python's objects around the data


class MemoryWriter:
    """Takes the place of a Writer. Until the process ends, `path` then reads as a recording."""

    def __init__(self, path: Path, max_bytes: int) -> None:
        self.path, self.problem = path, ""
        self._cap, self._store = Cap(max_bytes), _MemoryStore()

    def append(self, tables: Tables, facts: Facts) -> None:
        store, (cap, tables) = self._store, self._cap.admit(tables, facts)
        for name, arrays in tables.items():
            rows = np.concatenate(arrays) if arrays else np.zeros((0, 1), np.int64)
            for start in range(0, len(rows), MOST_ROWS):
                block = rows[start : start + MOST_ROWS]
                store.add(name, Block(int(block[:, 0].max()), len(block), pack(block)))
        for name, row_count in kept_single_rows(facts, cap, KEPT_COLLECTIVES).items():
            store.keep_latest(name, row_count)
        self._cap = cap.trim(store, facts)
        HELD[self.path] = Contents(self._cap.told_in(facts), dict(store.tables), store.size_bytes)

    def close(self) -> None:
        """It stays readable, for the report."""


class _MemoryStore:
    def __init__(self) -> None:
        self.tables: dict[str, tuple[Block, ...]] = dict.fromkeys(TABLES, ())
        self.size_bytes = 0
        self._row_counts = dict.fromkeys(TABLES, 0)

    def add(self, table: str, block: Block) -> None:
        self.tables[table] += (block,)
        self._count(table, block, 1)

    def keep_latest(self, table: str, rows: int) -> None:
        while (blocks := self.tables[table]) and self._row_counts[table] - blocks[0].rows >= rows:
            self.tables[table] = blocks[1:]
            self._count(table, blocks[0], -1)

    def used_bytes(self) -> int:
        return self.size_bytes

    def newest(self, table: str) -> int:
        return max((block.last_step for block in self.tables[table]), default=0)

    def end_of_block(self, table: str, step: int) -> int:
        return min((b.last_step for b in self.tables[table] if b.last_step >= step), default=step)

    def delete_before(self, table: str, step: int, spared: range) -> None:
        kept = []
        for block in self.tables[table]:
            if block.last_step >= step or block.last_step in spared:
                kept.append(block)
            else:
                self._count(table, block, -1)
        self.tables[table] = tuple(kept)

    def _count(self, table: str, block: Block, sign: int) -> None:
        self.size_bytes += sign * (len(block.data) + BLOCK_OVERHEAD_BYTES)
        self._row_counts[table] += sign * block.rows
