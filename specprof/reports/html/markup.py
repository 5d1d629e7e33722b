"""The sections of any Document as HTML. `Markup.format` and `Markup.join` escape all text."""

from __future__ import annotations

from markupsafe import Markup, escape

from specprof.reports.document import (
    Block,
    Bullets,
    Cell,
    Meter,
    Paragraph,
    Section,
    Shown,
    Table,
    TableColumn,
    TableRow,
    Verbatim,
    pieces,
    plain,
)

NOTHING = Markup()


def body(section: Section) -> Markup:
    """Without its title. It is empty where the blocks hold nothing."""
    return NOTHING.join(map(_block, section.blocks))


def inline(cell: Cell) -> Markup:
    return NOTHING.join(map(_piece, pieces(cell)))


def _piece(piece: str | Shown | Meter) -> Markup:
    if isinstance(piece, Verbatim):
        return Markup("<code>{}</code>").format(piece)
    if isinstance(piece, Meter):  # it repeats a number in its row
        bar = Markup('<span class="meter" aria-hidden="true"><span style="width:{:.1%}">')
        return bar.format(min(max(piece.share, 0.0), 1.0)) + Markup("</span></span>")
    return escape(plain(piece))


def _block(block: Block) -> Markup:
    if isinstance(block, Paragraph):
        return Markup("<p>{}</p>\n").format(inline(block.text))
    if isinstance(block, Bullets):
        items = NOTHING.join(Markup("<li>{}</li>\n").format(inline(each)) for each in block.items)
        return items and Markup("<ul>\n{}</ul>\n").format(items)
    return _table(block) if block.rows else NOTHING


def _table(table: Table) -> Markup:
    headings = NOTHING.join(
        Markup('<th scope="col" class="{}">{}</th>').format(_alignment(column), column.heading)
        for column in table.columns
    )
    return Markup(
        '<div class="box"><table class="{}">{}<tbody>\n{}</tbody></table></div>\n'
    ).format(
        table.overflow.name.lower(),
        Markup("<thead><tr>{}</tr></thead>").format(headings) if table.headings else NOTHING,
        NOTHING.join(_row(table, row) for row in table.rows),
    )


def _row(table: Table, row: TableRow) -> Markup:
    cells = [
        Markup('<td class="{}">{}</td>').format(_alignment(column), inline(cell))
        for cell, column in zip(row, table.columns, strict=False)
    ]
    if not table.headings:
        level = "inner" if plain(row[0]).startswith(" ") else "outer"
        cells[0] = Markup('<th scope="row" class="{}">{}</th>').format(level, inline(row[0]))
    return Markup("<tr>{}</tr>\n").format(NOTHING.join(cells))


def _alignment(column: TableColumn) -> str:
    return "flush-right" if column.is_flush_right else "flush-left"
