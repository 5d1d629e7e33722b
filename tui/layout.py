"""The whole screen as lines: which tab is open, and how far it is scrolled."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.text import Text

from specprof.analysis.series.dashboard_data import DashboardData
from specprof.model.state import State
from specprof.tui import frame
from specprof.tui.tabs import help
from specprof.tui.tabs.findings import Findings
from specprof.tui.tabs.interconnect import Interconnect
from specprof.tui.tabs.overview import Overview
from specprof.tui.tabs.proposer import Proposer
from specprof.tui.tabs.steps import Steps
from specprof.tui.tabs.tab import Later
from specprof.tui.tabs.what_if import WhatIf
from specprof.tui.widgets.page import Lines, Page

FAR = 10**6


class Key(NamedTuple):
    name: str
    label: str  # in the footer
    help: str


class Surroundings(NamedTuple):
    status: str
    state: State | None  # None for saved data
    notices: Sequence[str]
    keys: Sequence[Key]


class Layout:
    def __init__(self, later: Later) -> None:
        self.data: DashboardData | None = None
        self._tabs = [Overview(), Steps(later), Proposer(), Interconnect(), WhatIf(), Findings()]
        self._chosen, self._shows_help = 0, False
        self._scrolled, self._body_rows = 0, 1

    @property
    def shows_steps(self) -> bool:
        return isinstance(self._tabs[self._chosen], Steps)

    def follow(self, data: DashboardData) -> None:
        self.data = data
        for tab in self._tabs:
            tab.follow(data)

    def press(self, key: str) -> None:
        count, rows = len(self._tabs), self._body_rows
        tabs = {str(at + 1): at for at in range(count)}
        tabs |= {"tab": (self._chosen + 1) % count, "shift+tab": (self._chosen - 1) % count}
        scrolls = {"up": -1, "down": 1, "pageup": -rows, "pagedown": rows, "home": -FAR, "end": FAR}
        if key in tabs:
            self._chosen, self._shows_help, self._scrolled = tabs[key], False, 0
        elif key == "question_mark" or (key == "escape" and self._shows_help):
            self._shows_help, self._scrolled = not self._shows_help, 0
        elif self._shows_help or not self._tabs[self._chosen].press(key):
            self._scrolled = max(self._scrolled + scrolls.get(key, 0), 0)

    def draw(self, around: Surroundings, screen: Page) -> Lines:
        report, width = self.data.report if self.data else None, screen.width
        titles = [tab.title for tab in self._tabs]
        is_cut = around.state is not None and len(around.status) + 4 > width
        head = [
            frame.status_line(around.status, around.state, report, width),
            frame.tab_line(titles, None if self._shows_help else self._chosen, width),
            *frame.banners([*[around.status] * is_cut, *around.notices], width),
        ]
        keys = frame.key_lines([(key.name, key.label) for key in around.keys], width)
        rows = self._body_rows = max(screen.height - len(head) - len(keys), 1)
        body = self._body(around, replace(screen, height=rows))
        self._scrolled = min(self._scrolled, max(len(body) - rows, 0))
        shown = body[self._scrolled : self._scrolled + rows]
        foot = frame.footer(keys, len(body) - self._scrolled - rows, width)
        return [*head, *shown, *[Text()] * (rows - len(shown)), *foot]

    def _body(self, around: Surroundings, page: Page) -> Lines:
        data = self.data
        if self._shows_help:
            return help.draw([(key.name, key.help) for key in around.keys], page)
        if data is None or (around.state and not frame.has_figures(data.report)):
            return frame.waiting(around.state, data.report if data else None, page)
        try:
            return self._tabs[self._chosen].draw(data, page)
        except Exception as error:
            return frame.banners([frame.problem(error)], page.width)
