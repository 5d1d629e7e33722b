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
from numpy.typing import NDArray

from specprof.collectors.logs.kinds import PERIODIC, Found
from specprof.collectors.logs.prefix import UNITS_S, Span, read_prefix

Column = NDArray[np.float64]
DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
SHARE = re.compile(r"0\.000")
MOST_POSITIONS = 64
NUMBERS = (
    *("replica", "stage", "running", "waiting", "rate", "prompt_rate", "drafted_rate", "length"),
    *("kv_percent", "kv_share", "hit_percent", "context_tokens", "accepted", "drafted"),
)
FLAGS = ("has_graph", "lacks_graph")
# The shares of the draft positions follow these.
COLUMNS = ("kind", "origin", "server", "time_s", "has_date", "depth", "share_sum", *NUMBERS, *FLAGS)
AT = {name: at for at, name in enumerate(COLUMNS)}
# Of each character of a name, so that different names have different sums.
NAME_WEIGHTS = np.random.default_rng(0).integers(1, 2**32, 512).tolist()


class Shape:
    """`line` has a zero for each digit."""

    def __init__(self, line: str, found: Found) -> None:
        self.found, self._line = found, line
        spans = found.spans if found.kind in PERIODIC else {}
        shares = [match.span() for match in SHARE.finditer(line, *spans.get("shares", (0, 0)))]
        self.constants = np.full(len(COLUMNS) + min(len(shares), MOST_POSITIONS), np.nan)
        self._terms: dict[int, list[tuple[int, float]]] = defaultdict(list)  # offset and weight

        prefix = read_prefix(line, found.start)
        self._add_name(AT["origin"], prefix.origin)
        self._add_name(AT["server"], prefix.origin, prefix.pid)
        for unit, span in prefix.time.items():
            self._add_number(AT["time_s"], span, UNITS_S[unit])
        for name, own in ({"replica": prefix.replica, "stage": prefix.stage} | spans).items():
            if own and name in NUMBERS:
                self._add_number(AT[name], own)
        for position, span in enumerate(shares):
            self._add_number(AT["share_sum"], span)
            if position < MOST_POSITIONS:
                self._add_number(len(COLUMNS) + position, span)
        known = {name: name in spans for name in FLAGS} | {"has_date": "month" in prefix.time}
        for name, value in (known | {"kind": found.kind, "depth": len(shares) or np.nan}).items():
            self.constants[AT[name]] = value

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
        self.constants[column], point = 0, (self._line[: span[1]] + ".").index(".", span[0])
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
