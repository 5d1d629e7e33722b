"""The one widget. It sends only the lines that changed, which keeps it quick over ssh."""

from __future__ import annotations

from functools import lru_cache
from itertools import pairwise, zip_longest

from rich.segment import Segment
from rich.style import Style
from rich.text import Text
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from specprof.tui.drawing.area import Lines

TERMINALS_OWN = Style(color="default", bgcolor="default")


class LinesWidget(Widget):
    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self._lines: Lines = []

    def show(self, lines: Lines) -> None:
        pairs = enumerate(zip_longest(self._lines, lines, fillvalue=Text()))
        changed = [Region(0, y, self.size.width, 1) for y, pair in pairs if not _are_same(*pair)]
        self._lines = lines
        if changed:
            self.refresh(*changed)

    def render_line(self, y: int) -> Strip:
        line = self._lines[y] if y < len(self._lines) else Text()
        return Strip(_segments(line)).adjust_cell_length(self.size.width, TERMINALS_OWN)


def _are_same(one: Text, other: Text) -> bool:
    return one == other and one.style == other.style


def _segments(line: Text) -> list[Segment]:
    """`Text.render` builds each style anew, which for a screen takes longer than all else."""
    plain = line.plain
    if not plain.isprintable():  # whatever its source, no text may steer the terminal
        plain = "".join(each if each.isprintable() else " " for each in plain)
    edges = sorted({0, len(plain), *(edge for span in line.spans for edge in span[:2])})
    positions = {edge: at for at, edge in enumerate(edges)}
    styles: list[tuple[str | Style, ...]] = [(line.style,)] * len(edges)
    for start, end, style in line.spans:
        for at in range(positions[start], positions[end]):
            styles[at] += (style,)
    pieces = zip(pairwise(edges), styles, strict=False)
    return [Segment(plain[start:end], _combined(own)) for (start, end), own in pieces]


@lru_cache(1024)
def _combined(styles: tuple[str | Style, ...]) -> Style:
    parsed = (Style.parse(style) if isinstance(style, str) else style for style in styles)
    return Style.chain(TERMINALS_OWN, *parsed)
