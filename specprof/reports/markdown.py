"""Any Document as Markdown. All of its text is escaped, or else in a code span."""

from __future__ import annotations

import re
from itertools import groupby

from specprof.reports.document import (
    Block,
    Bullets,
    Cell,
    Document,
    Paragraph,
    Verbatim,
    pieces,
    plain,
)

MARKUP = re.compile(r"[\\`*_\[\]<>|~&#@$!]")


def render(document: Document) -> str:
    sections = []
    for section in document.sections:
        if lines := [line for block in section.blocks for line in _lines(block)]:
            title = f"{_inline(section.title)}:" if section.title else ""
            sections.append("\n".join([title, *lines]).strip("\n"))
    return "\n\n".join(sections)


def _lines(block: Block) -> list[str]:
    """A paragraph and a table need an empty line above them. Labelled rows become a list."""
    if isinstance(block, Paragraph):
        return ["", _inline(block.text)]
    if isinstance(block, Bullets):
        return [f"- {_inline(item)}" for item in block.items]
    if not (block.headings and block.rows):
        return [f"- {': '.join(map(_inline, row))}" for row in block.rows]
    rows = [block.headings, ["---"] * len(block.columns), *block.rows]
    return ["", *(f"| {' | '.join(map(_inline, row))} |" for row in rows)]


def _inline(cell: Cell) -> str:
    runs = groupby(pieces(cell), key=lambda piece: isinstance(piece, Verbatim))
    return "".join(
        _code("".join(map(str, run))) if is_verbatim else _escaped(plain(list(run)))
        for is_verbatim, run in runs
    )


def _escaped(text: str) -> str:
    # A zero-width space keeps an address from becoming a link, and a name from notifying anyone.
    unlinked = re.sub(r"(?i)(@|:(?=//)|www(?=\.))", "\\1\u200b", text)
    return MARKUP.sub(r"\\\g<0>", unlinked)


def _code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{fence} {text} {fence}" if "`" in text else f"{fence}{text}{fence}"
