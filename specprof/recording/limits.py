"""What no server could have recorded. A checksum shows only that a block is as it was written."""

from __future__ import annotations

import functools

import numpy as np
from numpy.typing import NDArray

from specprof.model.tables import Columns, Tables
from specprof.records import ABSENT, TABLES, TRACE_TABLES, WINDOW_TABLES

OPAQUE_COLUMNS = ("request", "group", "thread", "stream", "throttle_reasons", "key")
MOMENT_COLUMNS = ("result_ns", "start_ns", "at_ns")
LATEST_NS, LONGEST_NS = 2**62, 2**52
MOST_ACCEPTED = 2**16  # by one request in one step
LARGEST = {"rank": 2**20, "replica": 2**20, "batch": 2**24, "bytes": 2**52}
LARGEST_COUNT = 2**40
# These have one row for each value of their first column.
KEYED_TABLES = ("steps", "step_times", "trial_steps", "windows")
TOO_MANY_TO_CHECK = ("spans", "collectives")  # their sums are checked, and a reader checks them all


def possible_rows(table: str, columns: Columns) -> NDArray[np.bool_]:
    is_possible = np.ones(len(columns[TABLES[table][0]]), bool)
    for name, (low, high) in _limits(table).items():
        is_possible &= (columns[name] >= low) & (columns[name] <= high)
    return is_possible


def impossible_steps(tables: Tables) -> list[int]:
    """Garbage that has the shape of a probe's record shows only in its numbers."""
    steps = []
    for name, arrays in tables.items():
        if arrays and name not in TOO_MANY_TO_CHECK:
            rows = np.concatenate(arrays)
            is_possible = possible_rows(name, dict(zip(TABLES[name], rows.T, strict=True)))
            steps += rows[~is_possible, 0].tolist()
    return steps


def without_steps(tables: Tables, steps: list[int]) -> Tables:
    """Later ones stay, since an impossible time can sort a step ahead of good ones."""
    return {
        name: list(filter(len, (rows[~np.isin(rows[:, 0], steps)] for rows in arrays)))
        for name, arrays in tables.items()
    }


@functools.cache
def _limits(table: str) -> dict[str, tuple[int, int]]:
    def of(name: str) -> tuple[int, int]:
        if name == TABLES[table][0]:
            return ABSENT if table in TRACE_TABLES else 0, LARGEST_COUNT
        if table in WINDOW_TABLES:  # a server's own totals, which may be anything
            return ABSENT, LATEST_NS
        if name in MOMENT_COLUMNS:
            return -LATEST_NS, LATEST_NS
        if name == "probe_ns":
            return ABSENT, LONGEST_NS
        if name.endswith("_ns"):  # a difference of two clocks can be negative
            return -LONGEST_NS, LONGEST_NS
        if name in ("context_tokens", "generated_tokens"):  # differences of an engine's lengths
            return -LARGEST_COUNT, LARGEST_COUNT
        if table in ("requests", "acceptance") and name != "real_drafted":  # never absent
            return 0, MOST_ACCEPTED if name == "accepted" else LARGEST_COUNT
        return ABSENT, LARGEST.get(name, LARGEST_COUNT)

    return {name: of(name) for name in TABLES[table] if name not in OPAQUE_COLUMNS}
