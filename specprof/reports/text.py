"""Any Document as text for a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from specprof.reports.document import (
    Block,
    Bullets,
    Document,
    Overflow,
    Paragraph,
    Table,
    TableRow,
    plain,
)

WIDTH = 100


def render(document: Document) -> str:
    sections = []
    for section in document.sections:
        if lines := [line for block in section.blocks for line in _lines(block)]:
            sections.append([plain(section.title), *lines] if section.title else lines)
    return "\n\n".join(map("\n".join, sections))


def _lines(block: Block) -> Iterator[str]:
    if isinstance(block, Paragraph):
        yield from _wrapped(plain(block.text)) if block.wraps else [plain(block.text)]
    elif isinstance(block, Bullets):
        for item in block.items:
            yield from _wrapped(plain(item), "  - ", "    ")
    elif block.rows:
        if block.headings:
            yield _aligned(block, block.headings).rstrip()
        for row in block.rows:
            yield from _row(block, row)


def _row(table: Table, row: TableRow) -> list[str]:
    texts = [plain(cell) for cell in row]
    if table.overflow is Overflow.RUNS_ON:
        return [_aligned(table, texts).rstrip()]
    if table.overflow is Overflow.WRAPS_IN_COLUMNS:
        columns = [
            textwrap.wrap(text, column.width) if isinstance(cell, str) else [text]
            for cell, text, column in zip(row, texts, table.columns, strict=True)
        ]
        return [_aligned(table, line).rstrip() for line in zip_longest(*columns, fillvalue="")]
    *first, last = texts
    gap = " " * table.columns[len(first)].gap
    opening, indent = _aligned(table, first) + gap, _aligned(table, [""] * len(first)) + gap
    return _wrapped(last, opening, indent, splits_words=table.overflow is Overflow.WRAPS)


def _aligned(table: Table, texts: Sequence[str]) -> str:
    line = ""
    for text, column in zip(texts, table.columns, strict=False):
        line += " " * column.gap
        line += text.rjust(column.width) if column.is_flush_right else text.ljust(column.width)
    return line


def _wrapped(
    text: str, opening: str = "", indent: str = "", splits_words: bool = True
) -> list[str]:
    """A flag is never broken at its hyphens."""
    return textwrap.TextWrapper(
        WIDTH, opening, indent, break_long_words=splits_words, break_on_hyphens=False
    ).wrap(text)
