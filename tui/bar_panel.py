"""A widget that shows one of `panels` in a Textual app of your own."""

from __future__ import annotations

from collections.abc import Callable

from rich.text import Text
from textual.app import RenderResult
from textual.widget import Widget

from specprof.analysis.report import Report


class BarPanel(Widget):
    """A panel whose bars take the width that it has."""

    def __init__(self, draw: Callable[[Report, int], Text], id: str, classes: str) -> None:
        super().__init__(id=id, classes=classes)
        self._draw = draw
        self._report: Report | None = None

    def show(self, report: Report, title: str) -> None:
        self._report, self.border_title = report, title
        self.refresh()

    def render(self) -> RenderResult:
        return Text() if self._report is None else self._draw(self._report, self.size.width)
