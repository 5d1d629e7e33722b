"""Writing a recording while it can be read, and keeping it within its size."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.recording.blocks import into_blocks
from specprof.recording.stores import FileStore, Place, Store
from specprof.records import TABLES, TRACE_TABLES, WINDOW_TABLES

UNLIMITED_BYTES = 2**63
# An hour of 8 ranks makes hundreds of millions of single rows. Older ones remain as sums.
KEPT_COLLECTIVES, KEPT_CONTINUOUS_ROWS = 2_000_000, 500_000
# Each table of single calls gets a row for this many bytes, so that it leaves room for steps.
BYTES_A_SINGLE_ROW = 40
SINGLE_TRACE_TABLES = ("kernels", "traced_calls")
# A little goes at a time: the file stays nearly full, and no commit holds up the recorder.
PARTS, MOST_STEPS_AT_ONCE = 20, 2000


class BlockEnd(NamedTuple):
    """Where a block ends, in a table that keeps only its latest rows."""

    block_id: int
    last_step: int
    rows_so_far: int  # that the table has ever had


class Writer:
    def __init__(self, place: Place, kept_collectives: int = KEPT_COLLECTIVES) -> None:
        """A path stands for a new file there, of any size."""
        self.store = store = FileStore(place) if isinstance(place, Path) else place
        self._kept_collectives = kept_collectives
        self._facts: Facts | None = None
        self._cap = Cap(store.max_bytes or UNLIMITED_BYTES)
        self._block_ends: dict[str, deque[BlockEnd]] = {}

    def append(self, tables: Tables, facts: Facts) -> None:
        """Commit new rows, all or none. The same commit drops as many old ones as it must."""
        if facts != self._facts or any(tables.values()):
            self._cap, self._block_ends = self.store.commit(lambda: self._change(tables, facts))
            self._facts = facts
        self.store.flush()

    def close(self) -> None:
        self.store.close()

    def _change(self, tables: Tables, facts: Facts) -> tuple[Cap, dict[str, deque[BlockEnd]]]:
        """It changes only the store, and returns what to remember if the commit holds."""
        store = self.store
        cap, tables = self._cap.admit(tables, facts)
        kept_rows = self._kept_rows(facts)
        block_ends = {table: self._block_ends.get(table, deque()).copy() for table in kept_rows}
        for table, arrays in tables.items():
            for block in into_blocks(np.concatenate(arrays)) if arrays else ():
                block_id = store.insert(table, block)
                if (ends := block_ends.get(table)) is not None:
                    rows_so_far = block.row_count + (ends[-1].rows_so_far if ends else 0)
                    ends.append(BlockEnd(block_id, block.last_step, rows_so_far))
                    while rows_so_far - ends[0].rows_so_far >= kept_rows[table]:
                        oldest = ends.popleft()
                        store.delete(table, oldest.block_id, oldest.last_step)
        if facts != self._facts:
            store.set_facts(cap.told_in(facts))
        if (cap := cap.trim(store, facts)) != self._cap:
            store.set_facts(cap.told_in(facts))
        return cap, block_ends

    def _kept_rows(self, facts: Facts) -> dict[str, int]:
        """For each table that would otherwise outgrow all the rest."""
        kept = {"collectives": self._kept_collectives}
        if facts.has_continuous_kernels:
            kept |= dict.fromkeys(SINGLE_TRACE_TABLES, KEPT_CONTINUOUS_ROWS)
        return {table: min(rows, self._cap.most_single_rows) for table, rows in kept.items()}


@dataclass(frozen=True)
class Cap:
    """Which rows go when a recording may not grow past a size.

    Its methods give a new one, which the caller keeps only if its commit holds.
    """

    max_bytes: int
    trimmed: int = 0  # steps, or windows where the source has those
    burst: range = range(0)
    lacks_kernels: bool = False

    @property
    def most_single_rows(self) -> int:
        return self.max_bytes // BYTES_A_SINGLE_ROW

    def admit(self, tables: Tables, facts: Facts) -> tuple[Cap, Tables]:
        """Notes a burst's steps, and leaves out its single kernels if they would crowd the rest."""
        steps = [rows[:, 0] for name in TRACE_TABLES for rows in tables.get(name, ())]
        if not steps or facts.has_continuous_kernels:
            return self, tables
        numbers = np.concatenate(steps)
        numbers = numbers[numbers >= 0]
        burst = range(int(numbers.min()), int(numbers.max()) + 1) if len(numbers) else self.burst
        kept = {
            name: arrays
            for name, arrays in tables.items()
            if name not in SINGLE_TRACE_TABLES or sum(map(len, arrays)) <= self.most_single_rows
        }
        lacks_kernels = self.lacks_kernels or len(kept) < len(tables)
        return replace(self, burst=burst, lacks_kernels=lacks_kernels), kept

    def trim(self, store: Store, facts: Facts) -> Cap:
        """The newest block always stays. So do a burst's sums, from which later steps estimate."""
        key, first = "windows" if facts.has_windows else "steps", self.trimmed
        while store.used_bytes() > self.max_bytes:
            newest = store.newest_step(key)
            stride = min((newest - first) // PARTS, MOST_STEPS_AT_ONCE)
            end = store.end_of_block(key, first + max(stride, 0))
            if end >= newest:
                break
            first = end + 1
            for table in WINDOW_TABLES if facts.has_windows else _step_tables(facts):
                store.delete_before(table, first, self._spared(store, table))
        return replace(self, trimmed=first)

    def told_in(self, facts: Facts) -> Facts:
        size, notices = f"{self.max_bytes / 1e6:,.6g} MB", []
        if self.trimmed:
            what = "windows" if facts.has_windows else "steps"
            facts = facts.updated({f"trimmed_{what}": self.trimmed})
            notices.append(f"the oldest {self.trimmed:,} {what} were left out to stay under {size}")
        if self.lacks_kernels:
            notices.append(f"the burst's single kernels were left out to stay under {size}")
        return replace(facts, notices=[*notices, *facts.notices])

    def _spared(self, store: Store, table: str) -> range:
        if table != "steps" or not self.burst:
            return range(0)
        return range(self.burst.start, store.end_of_block(table, self.burst[-1]) + 1)


def _step_tables(facts: Facts) -> list[str]:
    lasting = set(WINDOW_TABLES)
    if not facts.has_continuous_kernels:
        lasting |= set(TRACE_TABLES) - {"kernels"}
    return [table for table in TABLES if table not in lasting]
