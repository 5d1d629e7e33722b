"""Boxes, paragraphs and tables as lines of `Text`, in which no text from a server is markup."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise, zip_longest
from typing import NamedTuple

from rich.text import Text

from specprof.reports.document import TableRow, plain

Lines = list[Text]
GREY = "#808080"  # shows on a dark and on a light background
ROOMY_ROWS = 34
NARROW_COLUMNS = 72


class Panel(NamedTuple):
    """A box whose width is not yet known."""

    title: str
    draw: Callable[[int], Lines]  # for a width


@dataclass(frozen=True)
class Area:
    """The room that there is to draw in."""

    width: int
    height: int
    has_colour: bool = True

    @property
    def is_roomy(self) -> bool:
        """Then a box has a border, and otherwise only a rule above it."""
        return self.height >= ROOMY_ROWS

    @property
    def border_rows(self) -> int:
        return 1 + self.is_roomy

    @property
    def inner_width(self) -> int:
        return max(self.width - 2 * self.border_rows, 1)

    def beside(self, *panels: Panel) -> Lines:
        """Side by side, unless the terminal is too narrow."""
        if len(panels) > 1 and self.width < NARROW_COLUMNS:
            return [line for panel in panels for line in self.beside(panel)]
        edges = [self.width * at // len(panels) for at in range(len(panels) + 1)]
        areas = [replace(self, width=end - start) for start, end in pairwise(edges)]
        bodies = [panel.draw(area.inner_width) for panel, area in zip(panels, areas, strict=True)]
        height = max(map(len, bodies))
        boxes = [
            area._box(panel.title, body + [Text()] * (height - len(body)))
            for panel, area, body in zip(panels, areas, bodies, strict=True)
        ]
        return [Text.assemble(*pieces) for pieces in zip(*boxes, strict=True)]

    def box(self, title: str, lines: Lines) -> Lines:
        return self._box(title, lines) if lines else []

    def labelled_box(self, title: str, rows: Iterable[TableRow]) -> Lines:
        """Of a section's rows, each a label and its text."""
        texts = (Text.assemble((f"{plain(label)}: ", "bold"), plain(text)) for label, text in rows)
        return self.box(title, paragraphs(texts, self.inner_width))

    def loose(self, lines: Lines) -> Lines:
        """Outside any box, and in line with what is inside one."""
        return [Text.assemble(" " * self.border_rows, line) for line in lines]

    def _box(self, title: str, lines: Lines) -> Lines:
        inner = self.inner_width
        name = Text(title, "bold")
        name.truncate(max(inner - 3, 1), overflow="ellipsis")
        rule = "─" * (inner - name.cell_len - 2)
        if not self.is_roomy:
            top = Text.assemble((" ─ ", GREY), name, (f" {rule[1:]} ", GREY))
            return [top, *(Text.assemble(" ", fitted(line, inner), " ") for line in lines)]
        return [
            Text.assemble(("╭─ ", GREY), name, (f" {rule}─╮", GREY)),
            *(Text.assemble(("│ ", GREY), fitted(line, inner), (" │", GREY)) for line in lines),
            Text(f"╰{'─' * (inner + 2)}╯", GREY),
        ]


def fitted(line: Text, width: int) -> Text:
    if line.cell_len <= width:
        return Text.assemble(line, " " * (width - line.cell_len))
    line = line.copy()
    line.truncate(width, overflow="ellipsis")
    return line


def wrapped(text: Text, width: int, indent: int = 0) -> Lines:
    """Lines after the first are indented. A flag is never broken at its hyphens."""
    flat, at = text.plain.replace("\n", " "), 0
    lines: Lines = []
    margin = " " * min(indent, width // 2)
    for piece in textwrap.wrap(flat, width, subsequent_indent=margin, break_on_hyphens=False):
        start = flat.find(piece.strip(), at)
        at = start + len(piece.strip())
        lead = margin if lines else ""
        lines.append(Text.assemble(lead, text[start:at]))
        lines[-1].stylize_before(text.style, len(lead))
    return lines


def paragraphs(texts: Iterable[Text], width: int, indent: int = 2) -> Lines:
    return [line for text in texts for line in wrapped(text, width, indent)]


def hanging(rows: Mapping[str, str], width: int, label_columns: int) -> Lines:
    """Each text beside its label, and wrapped clear of it. An empty one is left out."""
    texts = (
        Text.assemble((label.ljust(label_columns), "bold"), text)
        for label, text in rows.items()
        if text
    )
    return paragraphs(texts, width, label_columns)


def table(rows: Sequence[Sequence[Text | str]], left_columns: int = 1) -> Lines:
    """The first columns are set flush left, and the others flush right."""
    cells = [[Text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows]
    widths = [max(c.cell_len for c in column) for column in zip_longest(*cells, fillvalue=Text())]
    lines = []
    for row in cells:
        line = Text()
        for at, (cell, width) in enumerate(zip(row, widths, strict=False)):
            padding = " " * (width - cell.cell_len)
            pieces = (cell, padding) if at < left_columns else (padding, cell)
            line.append(Text.assemble("  " if at else "", *pieces))
        lines.append(line)
    return lines
