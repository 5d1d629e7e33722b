"""The known lines of a chunk as a frame of numbers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise, repeat
from typing import Any

import numpy as np
import pandas as pd
from ahocorasick_rs import BytesAhoCorasick
from numpy.typing import NDArray

from specprof.collectors.logs.kinds import HINTS, Kind, fields_of, starts_in
from specprof.collectors.logs.prefix import label
from specprof.collectors.logs.repair import repaired
from specprof.collectors.logs.shape import COLUMNS, DIGITS_AS_ZERO, Shape

PASTE_BYTES = 2**19  # so little is repaired whether or not it seems to need it
MOST_SHAPES, MOST_SHAPE_BYTES = 10_000, 4 * 2**20  # that are remembered
HINT_FINDER = BytesAhoCorasick([hint.encode() for hint in HINTS])


class Scanned:
    """`frame` has a row for each known line, by its `place` in the whole source."""

    def __init__(
        self, frame: pd.DataFrame, data: bytes, starts: NDArray[np.int64], shapes: NDArray[Any]
    ) -> None:
        self.frame, self._data, self._starts, self._shapes = frame, data, starts, shapes
        self._first_place = int(frame["place"].iloc[0])

    def values(self, rows: NDArray[np.intp]) -> Iterator[dict[str, str]]:
        is_ascii = self._data.isascii()
        text = self._data.decode("latin-1") if len(rows) else ""
        for start, shape in zip(self._starts[rows].tolist(), self._shapes[rows], strict=True):
            values = {
                name: text[start + a : start + b] for name, (a, b) in shape.found.spans.items()
            }
            if not is_ascii:
                values = {
                    n: v.encode("latin-1").decode(errors="replace") for n, v in values.items()
                }
            yield values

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
            for mask in _with_hints(distinct.difference(self._shapes)):
                self._learn(mask)
        known = distinct.intersection(self._shapes)
        shapes = {mask: shape for mask in known if (shape := self._shapes[mask])}
        return self._read(data, masks, shapes) if shapes else None

    def _forget(self) -> None:
        self._shapes: dict[bytes, Shape | None] = {}
        self._broken: set[bytes] = set()  # which may go on in the next line
        self._crowded: set[bytes] = set()  # which hold several

    def _mended(self, data: bytes, masks: list[bytes], distinct: set[bytes]) -> bytes:
        """Repairs are slow, so a long log gets only those that it needs."""
        if len(data) < PASTE_BYTES or not self._broken.isdisjoint(distinct):
            return _repaired(data)
        for mask in _with_hints(distinct.difference(self._shapes)):
            self._learn(mask)
            if mask in self._broken:
                return _repaired(data)
        if self._crowded.isdisjoint(distinct):
            return data
        lines = zip(data.split(b"\n"), masks, strict=True)
        return b"\n".join(
            _repaired(line) if mask in self._crowded else line for line, mask in lines
        )

    def _learn(self, mask: bytes) -> None:
        line = mask.decode("latin-1")  # a character for each byte
        starts, self._shapes[mask] = starts_in(line), None
        if not starts:
            return
        found = fields_of(*starts[0], len(line))
        if found.kind != Kind.LLAMA_PROMPT:
            self._shapes[mask] = Shape(line, found)
        if not (found if len(starts) == 1 else fields_of(*starts[-1], len(line))).is_whole:
            self._broken.add(mask)
        elif len(starts) > 1:
            self._crowded.add(mask)

    def _read(self, data: bytes, masks: list[bytes], by_mask: dict[bytes, Shape]) -> Scanned:
        shapes, numbers = list(by_mask.values()), {mask: at for at, mask in enumerate(by_mask)}
        of_line = np.fromiter(map(numbers.get, masks, repeat(-1)), np.int32, len(masks))
        lengths = np.fromiter(map(len, masks), np.int32, len(masks)) + 1
        starts, of_line = (np.cumsum(lengths) - lengths)[of_line >= 0], of_line[of_line >= 0]

        width = max(len(shape.constants) for shape in shapes)
        values = np.full((len(starts), width + 1), np.nan)
        digits, order = np.frombuffer(data, np.uint8), np.argsort(of_line, kind="stable")
        ends = np.cumsum(np.bincount(of_line)).tolist()
        for shape, (first, end) in zip(shapes, pairwise([0, *ends]), strict=True):
            rows = order[first:end]
            values[rows, : len(shape.constants)] = shape.values(digits, starts[rows])
        values[:, width] = self._place + np.arange(len(starts))
        self._place += len(starts)
        names = [*COLUMNS, *(f"share_{at}" for at in range(width - len(COLUMNS))), "place"]
        frame = pd.DataFrame(values, columns=names, copy=False)
        return Scanned(frame, data, starts, np.array(shapes, object)[of_line])


def _repaired(data: bytes) -> bytes:
    return repaired(data.decode(errors="replace")).encode(errors="replace")


def _with_hints(masks: set[bytes]) -> Iterator[bytes]:
    joined, end = b"\n" + b"\n".join(masks) + b"\n", 0
    for _, at, _ in HINT_FINDER.find_matches_as_indexes(joined):
        if at > end:
            end = joined.find(b"\n", at)
            yield joined[joined.rfind(b"\n", 0, at) + 1 : end]
