"""Garbage that has the shape of a record shows only in its numbers."""

from __future__ import annotations

import numpy as np

from specprof.recording.blocks import Rows
from specprof.recording.limits import possible_rows
from specprof.records import TABLES

Tables = dict[str, list[Rows]]
TOO_MANY_TO_CHECK = ("spans", "collectives")  # their sums are checked, and a reader checks them all


def first_impossible_step(tables: Tables) -> int | None:
    steps = []
    for name, arrays in tables.items():
        if arrays and name not in TOO_MANY_TO_CHECK:
            rows = np.concatenate(arrays)
            is_possible = possible_rows(name, dict(zip(TABLES[name], rows.T, strict=True)))
            steps += rows[~is_possible, 0].tolist()
    return min(steps, default=None)


def before_step(tables: Tables, step: int) -> Tables:
    cut = {name: [rows[rows[:, 0] < step] for rows in arrays] for name, arrays in tables.items()}
    return {name: list(filter(len, arrays)) for name, arrays in cut.items()}
