"""Finding the known lines of a chunk, and their values, quickly enough for a log of gigabytes.

Matching patterns on each of millions of lines would take minutes. But lines that differ only in
their digits have their values in the same places. So each line's digits are replaced by zeros,
which gives its template, and the patterns are matched once for each template. The numbers of all
its lines are then read at once, from the digits at those places.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise, repeat, takewhile
from typing import Any, NamedTuple

import numpy as np
from ahocorasick_rs import BytesAhoCorasick
from numpy.typing import NDArray

from specprof.collectors.logs.bulk import (
    SHARED_COLUMNS,
    BulkFormat,
    LineColumns,
    LineValues,
    RowNumbers,
)
from specprof.collectors.logs.engine_log import KnownLines, LineMeaning, LineRole
from specprof.collectors.logs.patterns import NUMBER, Line, LineMatch, Span, Values
from specprof.collectors.logs.prefix import UNITS_S, read_prefix
from specprof.collectors.logs.repair import repaired

PASTE_BYTES = 2**19  # so little is repaired whether or not it seems to need it
MOST_SINGLE_REPAIRS = 100  # in a chunk; more damage than that is no accident
FOLDS = 20  # the lines that one line may have become
MOST_TEMPLATES, MOST_BYTES = 10_000, 4 * 2**20  # that are remembered
DIGITS_AS_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
DECIMAL_MARK = re.compile("[.,]")


class LineSource(NamedTuple):
    """Who printed a line, as far as its prefix says."""

    origin: str  # a container, pod, unit or node
    pid: str


NO_SOURCE = LineSource("", "")


class SingleLine(NamedTuple):
    """One that is not of a `BulkFormat`."""

    place: int  # how many known lines of the text come before it
    line: Line
    meaning: LineMeaning
    source: LineSource
    prefix: str
    values: Values


class Scanner:
    def __init__(self, known: KnownLines) -> None:
        self._known, self._place = known, 0
        keywords = {keyword.encode() for line in known.meanings for keyword in line.keywords}
        self._keyword_finder = BytesAhoCorasick([k.translate(DIGITS_AS_ZERO) for k in keywords])
        self._forget()

    def scan(self, data: bytes) -> ScannedChunk:
        if len(self._layouts) > MOST_TEMPLATES or sum(map(len, self._layouts)) > MOST_BYTES:
            self._forget()
        if len(data) < PASTE_BYTES:
            data = self._repaired(data)
        templates = _templates(data)
        distinct = set(templates)
        for template in self._with_keywords(distinct.difference(self._layouts)):
            self._learn(template)
        if len(data) >= PASTE_BYTES and (damaged := distinct & self._damaged):
            data = self._mended(data, templates, damaged)
            templates = _templates(data)
            distinct = set(templates)
        known = distinct.intersection(self._layouts)
        layouts = {template: layout for template in known if (layout := self._layouts[template])}
        chunk = ScannedChunk(data, templates, layouts, self._place)
        self._place += len(chunk)
        return chunk

    def _forget(self) -> None:
        self._layouts: dict[bytes, TemplateLayout | None] = {}  # by template
        self._damaged: set[bytes] = set()  # which hold several lines, or may go on in the next

    def _with_keywords(self, templates: set[bytes]) -> Iterator[bytes]:
        joined, end = b"\n" + b"\n".join(templates) + b"\n", 0
        for _, at, _ in self._keyword_finder.find_matches_as_indexes(joined):
            if at > end:
                end = joined.find(b"\n", at)
                yield joined[joined.rfind(b"\n", 0, at) + 1 : end]

    def _learn(self, template: bytes) -> None:
        text, known = template.decode("latin-1"), self._known  # a character for each byte
        starts = [each for each in known.starts_in(text) if known.role(each[0]) != LineRole.IGNORED]
        self._layouts[template] = None
        if starts:
            line, start = starts[0]
            match = line.match(start, len(text))
            self._layouts[template] = TemplateLayout(text, match, known.meanings[line])
            if len(starts) > 1 or not match.is_whole:
                self._damaged.add(template)

    def _mended(self, data: bytes, templates: list[bytes], damaged: set[bytes]) -> bytes:
        """Repairs are slow, so a long log gets only those that it needs."""
        rows = [at for at, template in enumerate(templates) if template in damaged]
        if len(rows) > MOST_SINGLE_REPAIRS:
            return self._repaired(data)
        lines = data.split(b"\n")
        for at in rows:
            rest = takewhile(lambda t: not self._layouts.get(t), templates[at + 1 : at + FOLDS])
            folds = len(list(rest))
            whole = self._repaired(b"\n".join(lines[at : at + 1 + folds]))
            lines[at : at + 1 + folds] = whole, *repeat(b"", folds)
        return b"\n".join(lines)

    def _repaired(self, data: bytes) -> bytes:
        data = repaired(data.decode(errors="replace"), self._known).encode(errors="replace")
        for template in set(_templates(data)).difference(self._layouts):
            self._learn(template)
        return data


class TemplateLayout:
    """Where the lines of one template have their values."""

    def __init__(self, template: str, match: LineMatch, meaning: LineMeaning) -> None:
        self.match, self.meaning = match, meaning
        self._prefix = prefix = read_prefix(template, match.start)
        # Of the lines that are read one by one, only a warning counts when it is cut.
        self.is_single = not meaning.format and (match.is_whole or meaning.role == LineRole.WARNING)
        if (form := meaning.format) is None:
            return
        numbers = {name: span for name, span in match.spans.items() if name in match.line.numbers}
        self.text_spans = {n: s for n, s in match.spans.items() if n not in (*numbers, "shares")}
        names = filter(None, (prefix.origin, prefix.pid, *self.text_spans.values()))
        digits = [at for span in names for at in range(*span) if template[at] == "0"]
        self._digits_in_names = np.array(digits, np.intp)

        # Each column is a sum of numbers, each in its unit: a time has hours, minutes and seconds.
        spans = {"replica": prefix.replica, "stage": prefix.stage} | numbers
        sums: dict[str | int, list[tuple[Span, float]]] = {
            name: [(span, 1)] for name, span in spans.items() if span
        }
        for name, time in (("time_s", prefix.time), ("uptime_s", prefix.uptime)):
            if time:
                sums[name] = [(span, UNITS_S[unit]) for unit, span in time.items()]
        shares = list(NUMBER.finditer(template, *match.spans.get("shares", (0, 0))))
        sums |= {position: [(share.span(), 1)] for position, share in enumerate(shares)}
        self.positions = len(shares)

        order = _number_columns(form)
        columns = [order.index(n) if isinstance(n, str) else len(order) + n for n in sums]
        self._columns = np.array(columns, np.intp)[:, None]
        terms = [[t for part in parts for t in _digits(template, *part)] for parts in sums.values()]
        self._first_digits = np.cumsum([0, *map(len, terms)])[:-1]
        self._offsets = np.array([at for own in terms for at, _ in own], np.intp)
        self._weights = np.array([weight for own in terms for _, weight in own])
        self._constants = np.array([[form.lines.index(match.line)], ["month" in prefix.time]])

    def source(self, data: bytes, start: int) -> LineSource:
        origin, pid = self._prefix.origin, self._prefix.pid
        if not (origin or pid):
            return NO_SOURCE
        return LineSource(_text_at(data, start, origin), _text_at(data, start, pid))

    def prefix(self, data: bytes, start: int) -> str:
        return data[start : start + self.match.start].decode("latin-1")

    def by_names(self, data: NDArray[np.uint8], starts: RowNumbers) -> list[RowNumbers | slice]:
        """Which of these lines have the same source and texts. Those may differ in digits too."""
        digits = data.take(starts[:, None] + self._digits_in_names)
        if (digits == digits[0]).all():
            return [slice(None)]
        _, names = np.unique(digits.view(f"S{digits.shape[1]}").ravel(), return_inverse=True)
        return list(_rows_by_value(names))

    def fill(
        self, table: LineValues, rows: RowNumbers, data: NDArray[np.uint8], starts: RowNumbers
    ) -> None:
        """`table` holds each of `_number_columns`, and then each position's shares."""
        table[:2, rows] = self._constants
        if len(self._offsets):
            terms = (data.take(starts[:, None] + self._offsets) - ord("0")) * self._weights
            table[self._columns, rows] = np.add.reduceat(terms, self._first_digits, axis=1).T


AlikeRows = tuple[TemplateLayout, RowNumbers]  # they differ only in their numbers


class ScannedChunk:
    """The known lines of a chunk. Each has a row, counted from 0."""

    def __init__(
        self,
        data: bytes,
        templates: list[bytes],
        layouts: dict[bytes, TemplateLayout],
        first_place: int,
    ) -> None:
        self._data, self._bytes = data, np.frombuffer(data, np.uint8)
        self._layouts, self._first_place = list(layouts.values()), first_place
        numbers = {template: number for number, template in enumerate(layouts)}
        of_line = np.fromiter(map(numbers.get, templates, repeat(-1)), np.int32, len(templates))
        lengths = np.fromiter(map(len, templates), np.int32, len(templates)) + 1
        self._starts = (np.cumsum(lengths) - lengths)[of_line >= 0]
        self._layout_numbers = of_line[of_line >= 0]

    def __len__(self) -> int:
        return len(self._starts)

    def prefix(self, place: int) -> str:
        """Empty for a line of an earlier chunk."""
        if (row := place - self._first_place) < 0:
            return ""
        return self._layouts[int(self._layout_numbers[row])].prefix(self._data, self._starts[row])

    def single_lines(self) -> Iterator[SingleLine]:
        is_single = np.array([layout.is_single for layout in self._layouts], bool)
        data, rows = self._data, np.flatnonzero(is_single[self._layout_numbers])
        columns = (self._first_place + rows, self._starts[rows], self._layout_numbers[rows])
        for place, start, number in zip(*(column.tolist() for column in columns), strict=True):
            own = self._layouts[number]
            source, prefix = own.source(data, start), own.prefix(data, start)
            values = own.match.values(data, start)
            yield SingleLine(place, own.match.line, own.meaning, source, prefix, values)

    def bulk_lines(self) -> Iterator[tuple[BulkFormat, LineSource, LineColumns]]:
        parts: dict[tuple[BulkFormat, LineSource], list[AlikeRows]] = defaultdict(list)
        for layout, rows in zip(self._layouts, _rows_by_value(self._layout_numbers), strict=True):
            if form := layout.meaning.format:
                for alike in layout.by_names(self._bytes, self._starts[rows]):
                    source = layout.source(self._data, int(self._starts[rows[alike][0]]))
                    parts[form, source].append((layout, rows[alike]))
        for form, source in sorted(parts, key=lambda own: min(rows[0] for _, rows in parts[own])):
            yield form, source, self._columns(form, parts[form, source])

    def _columns(self, form: BulkFormat, parts: list[AlikeRows]) -> LineColumns:
        all_rows = np.sort(np.concatenate([rows for _, rows in parts]))
        names = _number_columns(form)
        positions = max(layout.positions for layout, _ in parts)
        table = np.full((len(names) + positions, len(all_rows)), np.nan)
        columns: dict[str, NDArray[Any]] = dict(zip(names, table, strict=False))
        columns |= {"place": self._first_place + all_rows, "shares": table[len(names) :].T}
        for name in {name for line in form.lines for name in line.groups} - columns.keys():
            columns[name] = np.full(len(all_rows), None, object)
        own_row = np.empty(len(self), np.intp)
        own_row[all_rows] = np.arange(len(all_rows))
        for layout, rows in parts:
            starts, own = self._starts[rows], own_row[rows]
            layout.fill(table, own, self._bytes, starts)
            for name, span in layout.text_spans.items():
                columns[name][own] = _text_at(self._data, int(starts[0]), span)
        return LineColumns(form.lines, columns)


def _number_columns(form: BulkFormat) -> list[str]:
    own = (name for line in form.lines for name in sorted(line.numbers))
    return list(dict.fromkeys((*SHARED_COLUMNS, *own)))


def _text_at(data: bytes, start: int, span: Span | None) -> str:
    return data[start + span[0] : start + span[1]].decode(errors="replace") if span else ""


def _templates(data: bytes) -> list[bytes]:
    return data.translate(DIGITS_AS_ZERO).split(b"\n")


def _digits(template: str, span: Span, unit: float) -> list[tuple[int, float]]:
    """The offset of each digit of a number, and what a 1 there is worth."""
    point = span[0] + len(DECIMAL_MARK.split(template[slice(*span)])[0])
    return [(at, unit * 10.0 ** (point - at - (at < point))) for at in range(*span) if at != point]


def _rows_by_value(values: NDArray[Any]) -> Iterator[RowNumbers]:
    """The rows that hold 0, then those that hold 1, and so on."""
    order, ends = np.argsort(values, kind="stable"), np.cumsum(np.bincount(values)).tolist()
    return (order[first:end] for first, end in pairwise([0, *ends]))
