"""The report's own sections, in the dashboard's boxes."""

from __future__ import annotations

from rich.text import Text

from specprof.reports.document import Cell, Document, Section, Shown, Table, plain
from specprof.tui.drawing import marks
from specprof.tui.drawing.area import Area, Lines, hanging, table


def answer(document: Document, area: Area) -> Lines:
    """The three lines, whole at any size."""
    rows = {plain(label): plain(text) for label, text in document["verdict"].rows()}
    lines = hanging(rows, area.inner_width, max(map(len, rows)) + 1)
    return area.box("verdict", lines) if area.is_roomy else area.loose(lines)


def by_load(document: Document, area: Area) -> Lines:
    section, lines = document["by_load"], Lines()
    for block in section.blocks:
        if isinstance(block, Table):
            lines += table([block.headings, *([*map(_marked, row)] for row in block.rows)], 0)
    return area.box(_title(section), lines)


def warm_up(document: Document, area: Area) -> Lines:
    section = document["warm_up"]
    return area.labelled_box(_title(section), section.rows())


def _title(section: Section) -> str:
    title = plain(section.title)
    return title[:1].lower() + title[1:]


def _marked(cell: Cell) -> Text:
    if isinstance(cell, Shown):
        return Text(plain(cell), marks.style_of(cell.figure))
    return Text(plain(cell))
