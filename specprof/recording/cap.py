"""Which rows go when a recording may not grow past a size."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.records import TABLES, TRACE_TABLES, WINDOW_TABLES

# An hour of 8 ranks makes hundreds of millions of single rows. Older ones remain as sums.
KEPT_COLLECTIVES, KEPT_CONTINUOUS_ROWS = 2_000_000, 500_000
# Each table of single calls gets a row for this many bytes, so that it leaves room for steps.
BYTES_A_SINGLE_ROW = 40
SINGLE_TRACE_TABLES = ("kernels", "traced_calls")
# A little goes at a time: the file stays nearly full, and no commit holds up the recorder.
PARTS, MOST_STEPS_AT_ONCE = 20, 2000


class Store(Protocol):
    """Blocks of rows, each known by the last step (or window) in it."""

    def used_bytes(self) -> int: ...

    def newest(self, table: str) -> int: ...

    def end_of_block(self, table: str, step: int) -> int:
        """The last step of the block that holds this one."""

    def delete_before(self, table: str, step: int, spared: range) -> None:
        """The blocks that end before the step, unless they end in `spared`."""


@dataclass(frozen=True)
class Cap:
    """Its methods give a new one, which the caller keeps only if its commit holds."""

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
            newest = store.newest(key)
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
            notices.append(f"the oldest {self.trimmed:,} {what} were left out to stay under {size}")
        if self.lacks_kernels:
            notices.append(f"the burst's single kernels were left out to stay under {size}")
        return replace(
            facts,
            notices=[*notices, *facts.notices],
            trimmed_steps=0 if facts.has_windows else self.trimmed,
            trimmed_windows=self.trimmed if facts.has_windows else 0,
        )

    def _spared(self, store: Store, table: str) -> range:
        if table != "steps" or not self.burst:
            return range(0)
        return range(self.burst.start, store.end_of_block(table, self.burst[-1]) + 1)


def kept_single_rows(facts: Facts, cap: Cap | None, collectives: int) -> dict[str, int]:
    """How many of its latest rows each table keeps that would otherwise outgrow all the rest."""
    kept = {"collectives": collectives}
    if facts.has_continuous_kernels:
        kept |= dict.fromkeys(SINGLE_TRACE_TABLES, KEPT_CONTINUOUS_ROWS)
    return {table: min(rows, cap.most_single_rows if cap else rows) for table, rows in kept.items()}


def _step_tables(facts: Facts) -> list[str]:
    lasting = set(WINDOW_TABLES)
    if not facts.has_continuous_kernels:
        lasting |= set(TRACE_TABLES) - {"kernels"}
    return [table for table in TABLES if table not in lasting]
