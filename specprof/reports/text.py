"""Any Document as text for a terminal."""

from __future__ import annotations

import shutil
import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from specprof.reports.document import (
    Block,
    Bullets,
    Document,
    Meter,
    Overflow,
    Paragraph,
    Table,
    TableRow,
    pieces,
    plain,
)

WIDEST, NARROWEST = 100, 40


def terminal_width() -> int:
    """COLUMNS where it is set, and 80 where there is no terminal."""
    return min(max(shutil.get_terminal_size().columns, NARROWEST), WIDEST)


def render(document: Document, width: int = WIDEST) -> str:
    sections = []
    for section in document.sections:
        if lines := [line for block in section.blocks for line in _lines(block, width)]:
            sections.append(_wrapped(plain(section.title), width, indent="  ") + lines)
    return "\n\n".join(map("\n".join, sections))


def _lines(block: Block, width: int) -> Iterator[str]:
    if isinstance(block, Paragraph):
        yield from _wrapped(plain(block.text), width) if block.wraps else [plain(block.text)]
    elif isinstance(block, Bullets):
        for item in block.items:
            yield from _wrapped(plain(item), width, "  - ", "    ")
    elif block.rows:
        if block.overflow is Overflow.WRAPS_IN_COLUMNS:
            share = width // len(block.columns)
            narrowed = [c._replace(width=min(c.width, share - c.gap)) for c in block.columns]
            block = block._replace(columns=narrowed)
        if block.headings and block.overflow is Overflow.WRAPS_IN_COLUMNS:
            yield from _row(block, block.headings, width)
        elif block.headings:
            yield _aligned(block, block.headings).rstrip()
        for row in block.rows:
            yield from _row(block, row, width)


def _row(table: Table, row: TableRow, width: int) -> list[str]:
    texts = [plain(cell) for cell in row]
    if table.overflow is Overflow.RUNS_ON:
        line = _aligned(table, texts).rstrip()
        return [line[:width] if isinstance(pieces(row)[-1], Meter) else line]
    if table.overflow is Overflow.WRAPS_IN_COLUMNS:
        columns = map(textwrap.wrap, texts, (column.width for column in table.columns))
        return [_aligned(table, line).rstrip() for line in zip_longest(*columns, fillvalue="")]
    *first, last = texts
    gap = " " * table.columns[len(first)].gap
    opening, indent = _aligned(table, first) + gap, _aligned(table, [""] * len(first)) + gap
    lines = _wrapped(last, width, opening, indent, splits_words=table.overflow is Overflow.WRAPS)
    return lines or [opening.rstrip()]  # a label without a text


def _aligned(table: Table, texts: Sequence[str]) -> str:
    line = ""
    for text, column in zip(texts, table.columns, strict=False):
        line += " " * column.gap
        line += text.rjust(column.width) if column.is_flush_right else text.ljust(column.width)
    return line


def _wrapped(
    text: str, width: int, opening: str = "", indent: str = "", splits_words: bool = True
) -> list[str]:
    """A flag is never broken at its hyphens."""
    return textwrap.TextWrapper(
        width, opening, indent, break_long_words=splits_words, break_on_hyphens=False
    ).wrap(text)
