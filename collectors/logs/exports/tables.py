"""A log in CSV, with a row for each line."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from specprof.collectors.logs.chunks import LONGEST_LINE
from specprof.collectors.logs.exports.records import layout_of, log_record
from specprof.collectors.logs.origins import origin_in_fields

MOST_TITLE_ROWS, LONGEST_HEADER, LONGEST_NAME = 20, 4000, 80


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    end: int  # in the text


def find_header(text: str) -> Header | None:
    """A row near the top that names the column of the log's lines, or else of their origin."""
    end = 0
    for line in text.split("\n", MOST_TITLE_ROWS)[:-1]:
        end += len(line) + 1
        for delimiter in "\t;,|" if len(line) <= LONGEST_HEADER else "":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip() for cell in cells]
            is_row = len(names) > 1 and all(_may_be_name(name) for name in names)
            if is_row and (layout_of(tuple(names)).messages or _names_an_origin(names)):
                return Header(names, delimiter, end)
    return None


def lines_in_table(header: Header, pieces: Iterable[str]) -> Iterator[str]:
    """`pieces` are whole lines, from the one after the header."""
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    names, (column, *_) = header.names, layout_of(tuple(header.names)).messages or (None,)
    lines = chain.from_iterable(io.StringIO(piece, newline="\n") for piece in pieces)
    for cells in csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True):
        at = names.index(column) if column else _longest(cells)
        # A line that was not put in quotes has fallen apart at its own commas.
        end = at + 1 + max(len(cells) - len(names), 0)
        message = header.delimiter.join(cells[at:end] or cells)
        others = zip(names[:at] + names[at + 1 :], cells[:at] + cells[end:], strict=False)
        yield log_record({**{name: cell.strip() for name, cell in others}, "log": message}) or ""


def _may_be_name(cell: str) -> bool:
    return len(cell) <= LONGEST_NAME and cell.count(" ") < 4 and not set(cell) & set(':="{')


def _names_an_origin(names: list[str]) -> bool:
    return bool(origin_in_fields((name, "any") for name in names))


def _longest(cells: list[str]) -> int:
    return max(range(len(cells)), key=lambda at: len(cells[at]), default=0)
