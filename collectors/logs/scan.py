"""The known lines of a chunk as a frame of numbers.

A long log has millions of lines, and matching patterns on each would take minutes. But lines that
differ only in their digits have their values in the same places. So the patterns are matched once
for each such shape, and a matrix product then turns the digits of all its lines into values.
"""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.collectors.logs.kinds import HINTS, PERIODIC, Found, fields_of, starts_in
from specprof.collectors.logs.prefix import UNITS_S, Span, label, read_prefix
from specprof.collectors.logs.repair import repaired

Column = NDArray[np.float64]
DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
PASTE_BYTES = 2**19  # so little is repaired whether or not it seems to need it
MOST_SHAPE_BYTES = 4 * 2**20  # of the lines whose shapes are remembered
MOST_POSITIONS = 64
NUMBERS = (
    *("replica", "stage", "running", "waiting", "rate", "prompt_rate", "drafted_rate", "length"),
    *("kv_percent", "kv_share", "hit_percent", "context_tokens", "accepted", "drafted"),
)
FLAGS = ("has_graph", "lacks_graph")
COLUMNS = ("kind", "origin", "server", "time_s", "has_date", "depth", "share_sum", *NUMBERS, *FLAGS)
AT = {name: at for at, name in enumerate(COLUMNS)}
# Of each character of a name, so that different names have different sums.
NAME_WEIGHTS = np.random.default_rng(0).integers(1, 2**32, 512).tolist()


@dataclass(frozen=True)
class Shape:
    found: Found
    offsets: NDArray[np.intp]  # of the digits that count
    weights: Column  # of each in each column; the shares of the draft positions come last
    constants: Column  # NaN for what the line lacks


class Scanned:
    """`frame` has a row for each known line, by its `place` in the whole source."""

    def __init__(self, frame: pd.DataFrame, lines: list[tuple[int, Shape]], data: bytes) -> None:
        self.frame, self._lines, self._data = frame, lines, data
        self.first_place = int(frame["place"].iloc[0])

    def values(self, place: int) -> dict[str, str]:
        start, shape = self._lines[place - self.first_place]
        return {
            name: self._data[start + first : start + end].decode(errors="replace")
            for name, (first, end) in shape.found.spans.items()
        }

    def label(self, place: int) -> str:
        if place < self.first_place:
            return ""
        start, shape = self._lines[place - self.first_place]
        prefix = self._data[start : start + shape.found.start].decode("latin-1")
        return label(prefix, len(prefix))


class Scanner:
    def __init__(self) -> None:
        self._shapes: dict[bytes, Shape | None] = {}
        self._untidy: set[bytes] = set()
        self._place = 0

    def scan(self, data: bytes) -> Scanned | None:
        if sum(map(len, self._shapes)) > MOST_SHAPE_BYTES:
            self._shapes, self._untidy = {}, set()
        masks = data.translate(DIGITS_AS_ZERO).split(b"\n")
        distinct = set(masks)
        if len(data) < PASTE_BYTES or not self._are_tidy(distinct):
            data = repaired(data.decode(errors="replace")).encode(errors="replace")
            masks = data.translate(DIGITS_AS_ZERO).split(b"\n")
            distinct = set(masks)
            for mask in distinct - self._shapes.keys():
                self._learn(mask)
        shapes = {m: shape for m in distinct & self._shapes.keys() if (shape := self._shapes[m])}
        return self._read(data, masks, shapes) if shapes else None

    def _are_tidy(self, masks: set[bytes]) -> bool:
        for mask in _with_hints(masks - self._shapes.keys()):
            self._learn(mask)
            if mask in self._untidy:
                return False
        return self._untidy.isdisjoint(masks)

    def _learn(self, mask: bytes) -> None:
        line = mask.decode("latin-1")  # a character for each byte
        starts, self._shapes[mask] = starts_in(line), None
        if starts:
            found = fields_of(*starts[0], len(line))
            self._shapes[mask] = _shape(line, found)
            if len(starts) > 1 or not found.is_whole:
                self._untidy.add(mask)

    def _read(self, data: bytes, masks: list[bytes], by_mask: dict[bytes, Shape]) -> Scanned:
        shapes, numbers = list(by_mask.values()), {mask: at for at, mask in enumerate(by_mask)}
        of_line = np.fromiter(map(numbers.get, masks, repeat(-1)), np.int32, len(masks))
        lengths = np.fromiter(map(len, masks), np.int32, len(masks)) + 1
        starts, of_line = (np.cumsum(lengths) - lengths)[of_line >= 0], of_line[of_line >= 0]

        width = max(len(shape.constants) for shape in shapes)
        values, digits = np.full((len(starts), width + 1), np.nan), np.frombuffer(data, np.uint8)
        order = np.argsort(of_line, kind="stable")
        groups = np.split(order, np.cumsum(np.bincount(of_line))[:-1])
        for shape, rows in zip(shapes, groups, strict=True):
            own = (digits[starts[rows, None] + shape.offsets] - ord("0")).astype(float)
            values[rows, : len(shape.constants)] = own @ shape.weights + shape.constants
        values[:, width] = self._place + np.arange(len(starts))
        self._place += len(starts)
        names = [*COLUMNS, *map(share_column, range(width - len(COLUMNS))), "place"]
        lines = list(zip(starts.tolist(), map(shapes.__getitem__, of_line.tolist()), strict=True))
        return Scanned(pd.DataFrame(values, columns=names, copy=False), lines, data)


def share_column(position: int) -> str:
    return f"share_{position}"


def _with_hints(masks: set[bytes]) -> Iterator[bytes]:
    joined, seen = b"\n" + b"\n".join(masks) + b"\n", set()
    for hint in map(str.encode, HINTS):
        end = 0
        while (at := joined.find(hint, end)) >= 0:
            start, end = joined.rfind(b"\n", 0, at) + 1, joined.find(b"\n", at)
            if start not in seen:
                seen.add(start)
                yield joined[start:end]


def _shape(line: str, found: Found) -> Shape:
    spans = found.spans if found.kind in PERIODIC else {}
    shares = [m.span() for m in re.compile(r"0\.000").finditer(line, *spans.get("shares", (0, 0)))]
    constants = np.full(len(COLUMNS) + min(len(shares), MOST_POSITIONS), np.nan)
    weights: dict[int, Column] = {}

    def add(column: int, offset: int, weight: float) -> None:
        weights.setdefault(offset, np.zeros(len(constants)))[column] += weight

    def add_number(column: int, span: Span, unit: float = 1) -> None:
        constants[column], point = 0, (line[: span[1]] + ".").index(".", span[0])
        for at in set(range(*span)) - {point}:
            add(column, at, unit * 10.0 ** (point - at - (at < point)))

    def add_name(column: int, *parts: Span | None) -> None:
        offsets = [at for span in parts if span for at in range(*span)]
        constants[column] = zlib.crc32(repr([s and line[slice(*s)] for s in parts]).encode())
        for at, weight in zip(offsets, NAME_WEIGHTS, strict=False):
            if line[at] == "0":
                add(column, at, weight)

    prefix = read_prefix(line, found.start)
    add_name(AT["origin"], prefix.origin)
    add_name(AT["server"], prefix.origin, prefix.pid)
    for unit, span in prefix.time.items():
        add_number(AT["time_s"], span, UNITS_S[unit])
    for name, own in ({"replica": prefix.replica, "stage": prefix.stage} | spans).items():
        if own and name in NUMBERS:
            add_number(AT[name], own)
    for position, span in enumerate(shares):
        add_number(AT["share_sum"], span)
        if position < MOST_POSITIONS:
            add_number(len(COLUMNS) + position, span)
    flags = {name: name in spans for name in FLAGS} | {"has_date": "month" in prefix.time}
    for name, value in (flags | {"kind": found.kind, "depth": len(shares) or np.nan}).items():
        constants[AT[name]] = value
    matrix = np.array(list(weights.values())).reshape(len(weights), len(constants))
    return Shape(found, np.array(list(weights), np.intp), matrix, constants)
