"""Choosing, sorting and opening steps."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from specprof.analysis.series.dashboard_data import DashboardData
from specprof.analysis.series.step_list import StepList
from specprof.analysis.series.step_timeline import Timeline, step_timeline
from specprof.reports.document import Document
from specprof.tui.drawing import marks
from specprof.tui.drawing.area import Area, Lines, fitted, wrapped
from specprof.tui.tabs.steps import table
from specprof.tui.tabs.steps.timeline import TimelineView
from specprof.tui.tabs.tab import Later, Tab

NO_SINGLE_STEPS = "Only timed windows count in the budget. `attach --pid` records single steps."


@dataclass(frozen=True)
class SortedSteps:
    data: DashboardData
    column: str
    is_descending: bool
    order: NDArray[np.intp]

    @property
    def steps(self) -> StepList:
        return self.data.steps


class StepsTab(Tab):
    title = "Steps"

    def __init__(self, later: Later) -> None:
        self._later = later
        self._data: DashboardData | None = None
        self._column, self._is_descending = "step", True
        self._sorted: SortedSteps | None = None
        self._cursor = self._top = 0
        self._rows = 1
        self._opened: TimelineView | None = None

    def follow(self, data: DashboardData) -> None:
        self._data = data
        self._sort()

    def press(self, key: str) -> bool:
        if self._sorted is None or not len(self._sorted.order):
            return False
        last = len(self._sorted.order) - 1
        moves = {"up": -1, "down": 1}
        if self._opened is None:
            moves |= {"pageup": -self._rows, "pagedown": self._rows, "home": -last, "end": last}
        if key in moves:
            self._cursor = min(max(self._cursor + moves[key], 0), last)
            if self._opened is not None:
                self._open(self._sorted)
        elif self._opened is not None:
            if key not in ("escape", "backspace", "enter"):
                return self._opened.press(key)
            self._opened = None
        elif key == "enter":
            self._open(self._sorted)
        elif key in ("left", "right", "s", "r"):
            self._choose_order(key, list(self._sorted.steps.largest))
        else:
            return False
        return True

    def draw(self, data: DashboardData, document: Document, area: Area) -> Lines:
        if self._opened is not None:
            return self._opened.draw(data.report, area)
        shown = self._sorted
        if shown is None:
            return area.loose([Text("Sorting…")])
        if not len(shown.order):
            reason = data.report.seen.lacking("step_ms").reason
            return area.box("steps", marks.how_to_get("", reason, area.inner_width))
        keys = [("↑↓", "choose"), ("←→", "sort by"), ("r", "reverse")]
        if shown.steps.has_single_steps:
            keys.append(("enter", "timeline"))
        foot = [marks.hints(*keys, ("-", "is not measured"))]
        has_estimates = any(column.estimated_from for column in shown.steps.columns.values())
        if shown.steps.has_single_steps and has_estimates:
            how = "from like steps; the others were traced"
            how = "as tab 6 says" if data.report.source.traces_every_step else how
            foot.append(marks.hints(("~", f"is estimated {how}")))
        if not shown.steps.has_single_steps:
            foot += wrapped(marks.absent(NO_SINGLE_STEPS), area.inner_width)
            if len(data.report.runs) > 1:
                foot.append(Text("Tab 6 lists the source's runs, and --run N opens another."))
        self._rows = max(area.height - area.border_rows - len(foot) - 1, 1)
        self._top = min(max(self._top, self._cursor - self._rows + 1), self._cursor)
        rows = shown.order[self._top : self._top + self._rows]
        arrow = "▼" if shown.is_descending else "▲"
        lines = table.draw(shown.steps, rows, shown.column, arrow, area)
        at = self._cursor - self._top + 1
        lines[at] = Text.assemble("▸", lines[at][1:])
        lines[at].stylize("reverse", 0, len(lines[0]))
        lines += [Text()] * (self._rows - len(rows))
        noun = "steps" if shown.steps.has_single_steps else "windows"
        title = f"{noun}: {self._cursor + 1:,} of {len(shown.order):,}, times in ms"
        return area.box(title, lines) + area.loose([fitted(f, area.inner_width) for f in foot])

    def _choose_order(self, key: str, names: list[str]) -> None:
        if key == "r":
            self._is_descending = not self._is_descending
        else:
            at = names.index(self._column) if self._column in names else 0
            self._column = names[(at + (-1 if key == "left" else 1)) % len(names)]
            self._is_descending = True
        self._cursor = 0
        self._sort()

    def _sort(self) -> None:
        data, column, is_descending = self._data, self._column, self._is_descending
        if data is None:
            return
        if column not in data.steps.columns:
            column = self._column = next(iter(data.steps.columns), column)

        def work() -> SortedSteps:
            order = data.steps.order(column, is_descending)
            return SortedSteps(data, column, is_descending, order)

        self._later(work, self._take)

    def _take(self, new: SortedSteps) -> None:
        """At the top the cursor follows the server. Elsewhere it stays on its step."""
        old, self._sorted = self._sorted, new
        if old is not None and len(old.order) and (self._cursor or self._opened):
            number = old.steps.numbers[old.order[self._cursor]]
            found = np.flatnonzero(new.steps.numbers[new.order] == number)
            cursor = int(found[0]) if len(found) else min(self._cursor, max(len(new.order) - 1, 0))
            self._top, self._cursor = max(self._top + cursor - self._cursor, 0), cursor

    def _open(self, shown: SortedSteps) -> None:
        recording, row = shown.data.recording, shown.order[self._cursor]
        if not shown.steps.has_single_steps:
            return
        figures = {name: column[int(row)] for name, column in shown.steps.columns.items()}
        view, step = TimelineView(figures), int(shown.steps.numbers[row])
        self._opened = view

        def work() -> Timeline | None:
            """A key that is held down passes steps faster than they can be read."""
            return step_timeline(recording, step) if self._opened is view else None

        self._later(work, view.take)
