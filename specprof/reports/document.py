"""What is shown to people, before it has a format: sections of paragraphs, tables and lists.

A cell keeps its figures until it is rendered, so a renderer always has their marks. A string in a
cell is never markup, since it may come from a server or a file.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple, TypeAlias

from specprof.explain.figures import WORDS, Notation, ms_style, shown
from specprof.model.figure import Figure

Cell: TypeAlias = "str | Shown | Meter | Sequence[Cell]"  # a sequence is shown without gaps
TableRow = Sequence[Cell]


@dataclass(frozen=True)
class Shown:
    """A figure, and the arguments with which `explain.figures.shown` prints it."""

    figure: Figure
    style: str = ""
    unit: str = ""
    notation: Notation = WORDS
    with_interval: bool = False
    note: Cell = ""


@dataclass(frozen=True)
class Meter:
    """A bar, which is `width` characters long at a share of 1."""

    share: float
    width: int
    character: str


class Verbatim(str):
    """A name or a setting in a paragraph, which a reader may want to copy."""


class Flag(Verbatim):
    """A flag or a command in advice. Plain text puts it in backticks."""


class Paragraph(NamedTuple):
    text: Cell
    wraps: bool = False


class Bullets(NamedTuple):
    items: Sequence[Cell]


class TableColumn(NamedTuple):
    heading: str = ""
    width: int = 0  # at least, in characters
    gap: int = 0  # before it
    is_flush_right: bool = False


class Overflow(Enum):
    """What becomes of a row that is too long for a terminal."""

    RUNS_ON = auto()
    WRAPS = auto()  # its last cell does
    WRAPS_BETWEEN_WORDS = auto()  # likewise, but a long path stays whole
    WRAPS_IN_COLUMNS = auto()  # each cell does, within its own column


class Table(NamedTuple):
    """Without other columns, each row is a label and its text."""

    rows: Sequence[TableRow]
    columns: Sequence[TableColumn] = (TableColumn(width=17, gap=2), TableColumn(gap=1))
    overflow: Overflow = Overflow.WRAPS
    key: str = ""  # for a view that takes only this table of its section

    @property
    def headings(self) -> list[str]:
        headings = [column.heading for column in self.columns]
        return headings if any(headings) else []


Block = Paragraph | Bullets | Table


@dataclass(frozen=True)
class Section:
    """It is left out where its blocks hold nothing."""

    title: Cell = ""
    blocks: Sequence[Block] = ()
    in_brief: Section | None = None  # what the summary has in its place
    key: str = ""

    def rows(self, key: str = "") -> list[TableRow]:
        """Of the tables with that key."""
        tables = (block for block in self.blocks if isinstance(block, Table))
        return [row for table in tables if table.key == key for row in table.rows]

    def items(self) -> list[Cell]:
        return [item for block in self.blocks if isinstance(block, Bullets) for item in block.items]


@dataclass(frozen=True)
class Document:
    sections: Sequence[Section]

    def __getitem__(self, key: str) -> Section:
        return {section.key: section for section in self.sections}[key]

    def summary(self, keys: Iterable[str]) -> Document:
        return Document([self[key].in_brief or self[key] for key in keys])


def in_ms(figure: Figure, notation: Notation = WORDS) -> Shown:
    return Shown(figure, ms_style(figure), " ms", notation)


def joined(separator: str, cells: Iterable[Cell]) -> list[Cell]:
    return [piece for cell in cells for piece in (separator, cell)][1:]


def with_flags(advice: str) -> list[Cell]:
    """Advice has its flags and commands in backticks."""
    parts = re.split("`([^`]+)`", advice)
    return [Flag(part) if at % 2 else part for at, part in enumerate(parts)]


def pieces(cell: Cell) -> list[str | Shown | Meter]:
    if isinstance(cell, str | Shown | Meter):
        return [cell]
    return [piece for each in cell for piece in pieces(each)]


def plain(cell: Cell) -> str:
    """With each figure's marks in words or signs."""
    if isinstance(cell, Flag):
        return f"`{cell}`"
    if isinstance(cell, str):
        return cell
    if isinstance(cell, Shown):
        note = plain(cell.note)
        return shown(cell.figure, cell.style, cell.unit, cell.notation, cell.with_interval, note)
    if isinstance(cell, Meter):
        return cell.character * round(min(max(cell.share, 0.0), 1.0) * cell.width)
    return "".join(map(plain, cell))
