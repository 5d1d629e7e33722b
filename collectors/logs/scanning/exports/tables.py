"""A log in CSV, with a row for each line."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from specprof.collectors.logs.origins import origin_in_fields
from specprof.collectors.logs.scanning.chunks import LONGEST_LINE
from specprof.collectors.logs.scanning.exports.records import layout_of, log_record

MOST_TITLE_ROWS, LONGEST_HEADER, LONGEST_NAME = 20, 2**16, 200
TRIED_ROWS = 20


class Header(NamedTuple):
    names: list[str]
    delimiter: str
    end: int  # in the text


def find_header(text: str) -> Header | None:
    """A row near the top that names the column of the log's lines, or else of their origin."""
    end = 0
    for line in text.split("\n", MOST_TITLE_ROWS)[:-1]:
        end, line = end + len(line) + 1, line.replace("\0", "")
        for delimiter in "\t;,|" if len(line) <= LONGEST_HEADER else "":
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
            names = [cell.strip() for cell in cells]
            is_row = len(names) > 1 and all(_may_be_name(name) for name in names)
            if is_row and (layout_of(tuple(names)).messages or _names_an_origin(names)):
                header = Header(names, delimiter, end)
                if _is_borne_out(header, text[end:]):
                    return header
    return None


def lines_in_table(header: Header, pieces: Iterable[str]) -> Iterator[str]:
    """`pieces` are whole lines, from the one after the header."""
    for cells in _rows(header, pieces):
        message, others = _message_and_others(header, cells)
        yield log_record({**others, "log": message}) or ""


def _is_borne_out(header: Header, after: str) -> bool:
    """Prose can look like a header. But a log's lines below it do not fall into its columns."""
    fits = [
        len(cells) == len(header.names)
        or (
            len(cells) > 1
            and not any(map(_has_label, _message_and_others(header, cells)[1].values()))
        )
        for cells in islice(filter(any, _rows(header, [after])), TRIED_ROWS)
    ]
    return 2 * sum(fits) > len(fits)


def _rows(header: Header, pieces: Iterable[str]) -> Iterator[list[str]]:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    # Before Python 3.11, a NUL is an error.
    files = (io.StringIO(piece.replace("\0", ""), newline="\n") for piece in pieces)
    return csv.reader(chain.from_iterable(files), delimiter=header.delimiter, skipinitialspace=True)


def _message_and_others(header: Header, cells: list[str]) -> tuple[str, dict[str, str]]:
    names, columns = header.names, layout_of(tuple(header.names)).messages
    at = names.index(columns[0]) if columns else _longest(cells)
    # A line that was not put in quotes has fallen apart at its own commas.
    end = at + 1 + max(len(cells) - len(names), 0)
    others = zip(names[:at] + names[at + 1 :], cells[:at] + cells[end:], strict=False)
    return header.delimiter.join(cells[at:end] or cells), {n: cell.strip() for n, cell in others}


def _has_label(cell: str) -> bool:
    return ": " in cell or " = " in cell


def _may_be_name(cell: str) -> bool:
    return len(cell) <= LONGEST_NAME and cell.count(" ") < 4 and not set(cell) & set(':="{')


def _names_an_origin(names: list[str]) -> bool:
    return bool(origin_in_fields((name, "any") for name in names))


def _longest(cells: list[str]) -> int:
    return max(range(len(cells)), key=lambda at: len(cells[at]), default=0)
