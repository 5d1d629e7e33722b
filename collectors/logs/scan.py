"""The known lines of a chunk as a table of numbers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, repeat, takewhile
from typing import Any

import numpy as np
import pandas as pd
from ahocorasick_rs import BytesAhoCorasick
from numpy.typing import NDArray

from specprof.collectors.logs.kinds import HINTS, PHRASES, Family, Kind, fields_of, starts_in
from specprof.collectors.logs.prefix import label
from specprof.collectors.logs.repair import repaired
from specprof.collectors.logs.shape import COLUMNS, DIGITS_AS_ZERO, SHARED, Column, Shape

PASTE_BYTES = 2**19  # so little is repaired whether or not it seems to need it
MOST_SINGLE_REPAIRS = 100  # in a chunk; more damage than that is no accident
FOLDS = 20  # the lines that one line may have become
MOST_SHAPES, MOST_SHAPE_BYTES = 10_000, 4 * 2**20  # that are remembered
HINT_FINDER = BytesAhoCorasick([hint.encode() for hint in HINTS])
PHRASE_FINDER = BytesAhoCorasick([PHRASES.get(hint, hint).encode() for hint in HINTS])


class Scanned:
    """`table` has a row for each known line, whose `place` counts those of the whole source."""

    def __init__(
        self, table: Column, data: bytes, starts: NDArray[np.int64], shapes: NDArray[Any]
    ) -> None:
        self._table, self._data, self._starts, self._shapes = table, data, starts, shapes
        self._first_place = int(self.column("place")[0])

    def column(self, name: str) -> Column:
        return self._table[:, SHARED.index(name)]

    def lines(self, family: Family, is_own: NDArray[np.bool_]) -> pd.DataFrame:
        table, names = self._table[is_own], COLUMNS[family]
        positions = [f"position_{at}" for at in range(table.shape[1] - len(names))]
        lines = pd.DataFrame(table, columns=[*names, *positions], copy=False)
        if "name" in names:  # so far a number that stands for it
            codes, _ = pd.factorize(lines["name"].to_numpy())
            numbers, firsts = np.unique(codes, return_index=True)
            each_first = self.values(np.flatnonzero(is_own)[firsts[numbers >= 0]])
            texts = ["".join(values["name"].split()) for values in each_first]
            lines["name"] = pd.Series(np.array([*texts, None], object)[codes], dtype=object)
        return lines

    def values(self, rows: NDArray[np.intp]) -> Iterator[dict[str, str]]:
        for start, shape in zip(self._starts[rows].tolist(), self._shapes[rows], strict=True):
            yield {
                name: self._data[start + a : start + b].decode(errors="replace")
                for name, (a, b) in shape.found.spans.items()
            }

    def label(self, place: int) -> str:
        if (row := place - self._first_place) < 0:
            return ""
        start = int(self._starts[row])
        prefix = self._data[start : start + self._shapes[row].found.start].decode("latin-1")
        return label(prefix, len(prefix))


class Scanner:
    def __init__(self) -> None:
        self._place = 0
        self._forget()

    def scan(self, data: bytes) -> Scanned | None:
        if len(self._shapes) > MOST_SHAPES or sum(map(len, self._shapes)) > MOST_SHAPE_BYTES:
            self._forget()
        masks = data.translate(DIGITS_AS_ZERO).split(b"\n")
        distinct = set(masks)
        if (mended := self._mended(data, masks, distinct)) is not data:
            data, masks = mended, mended.translate(DIGITS_AS_ZERO).split(b"\n")
            distinct = set(masks)
            for mask in _with_hints(distinct.difference(self._shapes), HINT_FINDER):
                self._learn(mask)
        known = distinct.intersection(self._shapes)
        shapes = {mask: shape for mask in known if (shape := self._shapes[mask])}
        return self._read(data, masks, shapes) if shapes else None

    def _forget(self) -> None:
        self._shapes: dict[bytes, Shape | None] = {}
        self._damaged: set[bytes] = set()  # which hold several lines, or may go on in the next

    def _mended(self, data: bytes, masks: list[bytes], distinct: set[bytes]) -> bytes:
        """Repairs are slow, so a long log gets only those that it needs."""
        if len(data) < PASTE_BYTES:
            return _repaired(data)
        for mask in _with_hints(distinct.difference(self._shapes), PHRASE_FINDER):
            self._learn(mask)
        if not (damaged := distinct & self._damaged):
            return data
        rows = [at for at, mask in enumerate(masks) if mask in damaged]
        if len(rows) > MOST_SINGLE_REPAIRS:
            return _repaired(data)
        lines = data.split(b"\n")
        for at in rows:
            rest = takewhile(lambda mask: not self._shapes.get(mask), masks[at + 1 : at + FOLDS])
            end = at + 1 + len(list(rest))
            lines[at:end] = _repaired(b"\n".join(lines[at:end])), *[b""] * (end - at - 1)
        return b"\n".join(lines)

    def _learn(self, mask: bytes) -> None:
        line = mask.decode("latin-1")  # a character for each byte
        starts = [start for start in starts_in(line) if start[0] != Kind.LLAMA_PROMPT]
        self._shapes[mask] = None
        if not starts:
            return
        found = fields_of(*starts[0], len(line))
        self._shapes[mask] = Shape(line, found)
        if len(starts) > 1 or not found.is_whole:
            self._damaged.add(mask)

    def _read(self, data: bytes, masks: list[bytes], by_mask: dict[bytes, Shape]) -> Scanned:
        shapes, numbers = list(by_mask.values()), {mask: at for at, mask in enumerate(by_mask)}
        of_line = np.fromiter(map(numbers.get, masks, repeat(-1)), np.int32, len(masks))
        lengths = np.fromiter(map(len, masks), np.int32, len(masks)) + 1
        starts, of_line = (np.cumsum(lengths) - lengths)[of_line >= 0], of_line[of_line >= 0]

        width = max(len(shape.constants) for shape in shapes)
        values = np.full((len(starts), width), np.nan)
        digits, order = np.frombuffer(data, np.uint8), np.argsort(of_line, kind="stable")
        ends = np.cumsum(np.bincount(of_line)).tolist()
        for shape, (first, end) in zip(shapes, pairwise([0, *ends]), strict=True):
            rows = order[first:end]
            values[rows, : len(shape.constants)] = shape.values(digits, starts[rows])
        values[:, SHARED.index("place")] = self._place + np.arange(len(starts))
        self._place += len(starts)
        return Scanned(values, data, starts, np.array(shapes, object)[of_line])


def _repaired(data: bytes) -> bytes:
    return repaired(data.decode(errors="replace")).encode(errors="replace")


def _with_hints(masks: set[bytes], finder: BytesAhoCorasick) -> Iterator[bytes]:
    joined, end = b"\n" + b"\n".join(masks) + b"\n", 0
    for _, at, _ in finder.find_matches_as_indexes(joined):
        if at > end:
            end = joined.find(b"\n", at)
            yield joined[joined.rfind(b"\n", 0, at) + 1 : end]
