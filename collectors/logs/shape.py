"""Reading many lines at once that differ only in their digits.

A long log has millions of lines, and matching patterns on each would take minutes. But such lines
have their values in the same places. So the patterns are matched once for each shape, and each
value is then a weighted sum of a line's digits.
"""

from __future__ import annotations

import re
import zlib
from collections import defaultdict

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.collectors.logs.kinds import FAMILY_OF, LINES, Family, Found
from specprof.collectors.logs.prefix import UNITS_S, Span, read_prefix

Column = NDArray[np.float64]
DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
SHARE = re.compile(r"0\.000")
DECIMAL_MARK = re.compile("[.,]")
MOST_POSITIONS = 64
FLAGS = frozenset({"has_graph", "lacks_graph", "has_rate"})
SHARED = ("kind", "place", "origin", "server", "replica", "stage", "time_s", "has_date", "uptime_s")


def _columns(family: Family) -> tuple[str, ...]:
    """Its fields, with the length and the sum of `shares`. Each position's share follows these."""
    lines = (LINES[kind] for kind, own in FAMILY_OF.items() if own == family)
    names = (
        name for line in lines for each in (line.start, *line.fields) for name in each.groupindex
    )
    columns = dict.fromkeys((*SHARED, *names))
    return (*columns, "depth") if "shares" in columns else tuple(columns)


COLUMNS = {family: _columns(family) for family in Family}
# Of each character of a name, so that different names have different sums.
NAME_WEIGHTS = np.random.default_rng(0).integers(1, 2**32, 512).tolist()


def shares_of(lines: pd.DataFrame) -> Column:
    """A column for each draft position."""
    names = [name for name in lines.columns if name.startswith("position_")]
    return np.column_stack([np.empty((len(lines), 0)), *(lines[name].to_numpy() for name in names)])


class Shape:
    """`line` has a zero for each digit."""

    def __init__(self, line: str, found: Found) -> None:
        self.found, self._line = found, line
        family = FAMILY_OF.get(found.kind)
        spans, columns = ({}, SHARED) if family is None else (found.spans, COLUMNS[family])
        at = {name: column for column, name in enumerate(columns)}
        shares = [match.span() for match in SHARE.finditer(line, *spans.get("shares", (0, 0)))]
        self.constants = np.full(len(columns) + min(len(shares), MOST_POSITIONS), np.nan)
        self._terms: dict[int, list[tuple[int, float]]] = defaultdict(list)  # offset and weight

        prefix = read_prefix(line, found.start)
        self.constants[[at["kind"], at["has_date"]]] = found.kind, "month" in prefix.time
        self._add_name(at["origin"], prefix.origin)
        self._add_name(at["server"], prefix.origin, prefix.pid)
        for name, time in (("time_s", prefix.time), ("uptime_s", prefix.uptime)):
            for unit, span in time.items():
                self._add_number(at[name], span, UNITS_S[unit])
        for name, own in ({"replica": prefix.replica, "stage": prefix.stage} | spans).items():
            if name in FLAGS:
                self.constants[at[name]] = True
            elif name == "name":
                self._add_name(at[name], own)
            elif own and name != "shares":
                self._add_number(at[name], own)
        for position, span in enumerate(shares):
            self.constants[at["depth"]] = position + 1
            self._add_number(at["shares"], span)
            if position < MOST_POSITIONS:
                self._add_number(len(columns) + position, span)

        terms = np.array([term for own in self._terms.values() for term in own]).reshape(-1, 2)
        self._offsets, self._weights = terms[:, 0].astype(np.intp), terms[:, 1].copy()
        self._columns = np.array(list(self._terms), np.intp)
        self._first_terms = np.cumsum([0, *map(len, self._terms.values())])[:-1]
        del self._terms

    def values(self, text: NDArray[np.uint8], starts: NDArray[np.int64]) -> Column:
        """A row for each line of this shape, with NaN for what it lacks."""
        values = np.empty((len(starts), len(self.constants)))
        values[:] = self.constants
        if len(self._columns):
            terms = (text.take(starts[:, None] + self._offsets) - ord("0")) * self._weights
            values[:, self._columns] += np.add.reduceat(terms, self._first_terms, axis=1)
        return values

    def _add_number(self, column: int, span: Span, unit: float = 1) -> None:
        point = span[0] + len(DECIMAL_MARK.split(self._line[slice(*span)])[0])
        self.constants[column] = 0
        self._terms[column] += [
            (at, unit * 10.0 ** (point - at - (at < point))) for at in range(*span) if at != point
        ]

    def _add_name(self, column: int, *parts: Span | None) -> None:
        texts = [span and self._line[slice(*span)] for span in parts]
        self.constants[column] = zlib.crc32(repr(texts).encode())
        offsets = [at for span in parts if span for at in range(*span)]
        for at, weight in zip(offsets, NAME_WEIGHTS, strict=False):
            if self._line[at] == "0":
                self._terms[column].append((at, weight))
