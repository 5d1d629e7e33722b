"""JSON of any size, such as a month's export on one line, read with little of it in memory."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import Any

import ijson

from specprof.collectors.logs.scanning.exports.records import (
    MOST_NUMBERS,
    flattened,
    layout_of,
    lines_of,
    origin_of,
)

NOT_FINITE = re.compile(r'(?<=": )(?:-?Infinity|NaN)(?=[,}\s])')  # Python writes these
DEEPEST = 100  # far below Python's limit of recursion


class BrokenJson(Exception):
    def __init__(self, is_cut: bool) -> None:
        self.is_cut = is_cut


def lines_in_json(blocks: Iterable[str]) -> Iterator[str]:
    """Raises BrokenJson after the lines of all the records that came whole before the fault."""
    tree = _Tree()
    pieces = (NOT_FINITE.sub("null", block).encode(errors="replace") for block in blocks if block)
    try:
        events = ijson.basic_parse(ijson.from_iter(pieces), multiple_values=True, use_float=True)
        for event, value in events:
            if lines := tree.take(event, value):
                yield from lines
    except (ijson.JSONError, UnicodeDecodeError) as error:
        yield from tree.lines_of_finished_items()
        raise BrokenJson(is_cut="premature EOF" in str(error)) from None


class _Tree:
    """The value that is being read. A long list gives up its items as it grows."""

    def __init__(self) -> None:
        self._open: list[Any] = []  # lists and records, from the outermost
        self._names: list[str] = []  # for each, the field that is being read

    def take(self, event: str, value: Any) -> Iterator[str] | None:
        if event == "map_key":
            self._names[-1] = value
            return None
        if event in ("start_map", "start_array"):
            if len(self._open) >= DEEPEST:
                raise ijson.JSONError("nested too deeply")
            self._open.append({} if event == "start_map" else [])
            self._names.append("")
            return None
        if event in ("end_map", "end_array"):
            value = self._open.pop()
            self._names.pop()
        if not self._open:
            return lines_of(value)
        if isinstance(parent := self._open[-1], dict):
            parent[self._names[-1]] = value
            return None
        parent.append(value)
        return self.lines_of_finished_items() if len(parent) > MOST_NUMBERS else None

    def lines_of_finished_items(self) -> Iterator[str]:
        origin, is_private = "", False
        for value, name in zip(self._open, self._names, strict=True):
            if isinstance(value, dict):
                origin = origin_of(flattened(value)) or origin
                is_private |= name in layout_of((*value, name)).private
                continue
            if not is_private:
                yield from lines_of(value, origin)
            value.clear()
