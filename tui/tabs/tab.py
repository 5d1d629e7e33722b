"""What the dashboard needs from a tab."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from specprof.analysis.series.dashboard_data import DashboardData
from specprof.reports.document import Document
from specprof.tui.drawing.area import Area, Lines

# Runs its first argument off the UI thread, and hands the result to its second on that thread.
Later = Callable[[Callable[[], Any], Callable[[Any], None]], None]


class Tab:
    title = ""

    def follow(self, data: DashboardData) -> None:
        """New figures have come."""

    def press(self, key: str) -> bool:
        """Whether the tab had a use for the key."""
        return False

    def draw(self, data: DashboardData, document: Document, area: Area) -> Lines:
        """`document` is the report's. More lines than the area is high can be scrolled."""
        raise NotImplementedError
