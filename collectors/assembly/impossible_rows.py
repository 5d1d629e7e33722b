"""Garbage that has the shape of a record shows only in its numbers."""

from __future__ import annotations

import numpy as np

from specprof.model.tables import Tables
from specprof.recording.limits import possible_rows
from specprof.records import TABLES

TOO_MANY_TO_CHECK = ("spans", "collectives")  # their sums are checked, and a reader checks them all


def impossible_steps(tables: Tables) -> list[int]:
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
