"""Rows of integers, on their way into a recording or out of it. `records.TABLES` names them."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from specprof.records import TABLES

Rows = NDArray[np.int64]
Tables = dict[str, list[Rows]]  # by a table's name; the arrays of one table follow each other
Columns = dict[str, Rows]  # one table, by a column's name


def as_rows(table: str, columns: Columns) -> Rows:
    return np.stack([columns[name] for name in TABLES[table]], axis=1)


def joined(table: str, batches: Sequence[Columns]) -> Columns:
    nothing = np.zeros(0, np.int64)
    return {name: np.concatenate([nothing, *(b[name] for b in batches)]) for name in TABLES[table]}


def chosen(columns: Columns, rows: np.ndarray) -> Columns:
    """`rows` is a mask or a list of positions."""
    return {name: values[rows] for name, values in columns.items()}
