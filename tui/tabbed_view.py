"""The whole screen as lines: the status, the tabs' names, banners, the open tab, and the keys."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from rich.text import Text

from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.errors import SpecprofError
from specprof.explain.explanation import explain
from specprof.explain.notes import lost_nodes
from specprof.explain.reasons import counted
from specprof.explain.sources import extent, server_name
from specprof.model.state import State
from specprof.recording.snapshot import unfinished_notice
from specprof.redaction import plain_text
from specprof.reports.document import Document
from specprof.reports.report import report_document
from specprof.tui.drawing import marks
from specprof.tui.drawing.area import Area, Lines, fitted, paragraphs, wrapped
from specprof.tui.tabs import help
from specprof.tui.tabs.findings import FindingsTab
from specprof.tui.tabs.interconnect import InterconnectTab
from specprof.tui.tabs.overview import OverviewTab
from specprof.tui.tabs.proposer import ProposerTab
from specprof.tui.tabs.steps.tab import StepsTab
from specprof.tui.tabs.tab import Later
from specprof.tui.tabs.what_if import WhatIfTab

FAR = 10**6
ENDED = (State.SERVER_GONE, State.FAILED)
SYMBOLS = {State.RECORDING: "●", **dict.fromkeys(ENDED, "■")}
WAITING = {
    State.UNREACHABLE: "The server does not answer. specprof keeps asking.",
    State.LOADING: "The server is still loading. specprof hooks nothing until it is ready.",
    State.SERVER_GONE: "The server has gone, and no step was recorded. Press q.",
    State.FAILED: "The recording failed before its first step.",
}
STALE = {
    State.SERVER_GONE: "The server has gone. These are its last figures; q prints the report.",
    State.UNREACHABLE: "The server does not answer. These are its last figures.",
    State.ARMED: "Idle: the server takes no step. These figures end at its last one.",
}
NO_TRAFFIC = "Waiting for traffic. Send the server requests, and the figures appear here."


class Key(NamedTuple):
    name: str
    label: str  # in the footer
    help: str


class Surroundings(NamedTuple):
    status: str
    state: State | None  # None for saved data
    notices: Sequence[str]
    keys: Sequence[Key]


class TabbedView:
    """It knows which tab is open, and how far that is scrolled."""

    def __init__(self, later: Later) -> None:
        self.data: DashboardData | None = None
        self._document = Document([])
        self._tabs = [
            OverviewTab(),
            StepsTab(later),
            ProposerTab(),
            InterconnectTab(),
            WhatIfTab(),
            FindingsTab(),
        ]
        self._chosen, self._shows_help = 0, False
        self._scrolled, self._body_rows = 0, 1

    @property
    def shows_steps(self) -> bool:
        return isinstance(self._tabs[self._chosen], StepsTab)

    def follow(self, data: DashboardData) -> None:
        self.data, self._document = data, report_document(data.report)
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

    def draw(self, around: Surroundings, screen: Area) -> Lines:
        report, width = self.data.report if self.data else None, screen.width
        titles = [tab.title for tab in self._tabs]
        is_cut = around.state is not None and len(around.status) + 4 > width
        notices = [around.status, *around.notices] if is_cut else around.notices
        head = [
            _status_line(around.status, around.state, report, width),
            _tab_line(titles, None if self._shows_help else self._chosen, width),
            *banners(notices, width),
        ]
        keys = _key_lines(around.keys, width)
        rows = self._body_rows = max(screen.height - len(head) - len(keys), 1)
        body = self._body(around, replace(screen, height=rows))
        self._scrolled = min(self._scrolled, max(len(body) - rows, 0))
        shown = body[self._scrolled : self._scrolled + rows]
        foot = _footer(keys, len(body) - self._scrolled - rows, width)
        return [*head, *shown, *[Text()] * (rows - len(shown)), *foot]

    def _body(self, around: Surroundings, area: Area) -> Lines:
        data = self.data
        if self._shows_help:
            return help.draw([(key.name, key.help) for key in around.keys], area)
        if data is None or (around.state and not _has_figures(data.report)):
            return _waiting(around.state, data.report if data else None, area)
        try:
            return self._tabs[self._chosen].draw(data, self._document, area)
        except Exception as error:
            return banners([failure_notice(error)], area.width)


def _status_line(status: str, state: State | None, report: Report | None, width: int) -> Text:
    """`state` is None for saved data."""
    symbol = f" {SYMBOLS.get(state, '○')}" if state else ""
    line = Text.assemble((f"{symbol} {status} ", "bold reverse"))
    if report is not None:
        about = (extent(report) if _has_figures(report) else "", server_name(report))
        line.append(" " + " · ".join(filter(None, about)))
    return fitted(line, width)


def _tab_line(titles: Sequence[str], chosen: int | None, width: int) -> Text:
    is_tight = sum(len(title) + 4 for title in titles) > width
    line = Text()
    for at, title in enumerate(titles):
        if at == chosen:
            line.append(f"[{at + 1} {title}]", "bold underline")
        else:
            line.append(
                Text.assemble(" ", (str(at + 1), "bold"), " " if is_tight else f" {title} ")
            )
    return line


def _has_figures(report: Report) -> bool:
    return bool(report.steps or report.seen.rows)


def conditions(state: State | None, report: Report | None, is_paused: bool) -> list[str]:
    """What a reader must know before trusting the figures."""
    found = []
    if is_paused:
        found.append("Paused: the screen is frozen, and the recording goes on. p resumes.")
    if report is None:
        return found
    if state in STALE and _has_figures(report) and not (state is State.ARMED and is_paused):
        found.append(STALE[state])
    found += lost_nodes(report.facts)
    if report.lost_steps:
        found.append(f"Dropped: {counted(report.lost_steps, 'step')}, left out of totals.")
    if report.damaged:
        found.append("The file is damaged; the figures cover what could be read.")
    if unfinished_notice(report.facts):
        found.append("This recording was never finished, so its last steps may be missing.")
    return found


def why_it_failed(error: Exception) -> str:
    """Whatever it is, it is shown and not raised: the recording matters more than its figures."""
    is_explained = isinstance(error, SpecprofError)
    return plain_text(str(error) if is_explained else f"it failed with {error!r}")


def failure_notice(error: Exception) -> str:
    return f"Cannot show the figures: {why_it_failed(error)}"


def banners(texts: Sequence[str], width: int) -> Lines:
    lines = paragraphs((Text(f"! {text}") for text in texts), max(width - 2, 1))
    return [Text.assemble(" ", fitted(line, width - 1), style="reverse") for line in lines]


def _waiting(state: State | None, report: Report | None, area: Area) -> Lines:
    text = "Reading…" if report is None or state is None else WAITING.get(state, NO_TRAFFIC)
    lines = wrapped(Text(text, "bold"), area.inner_width)
    if report is not None:
        lines += [Text(), *paragraphs(map(Text, explain(report).notes), area.inner_width)]
    return [*[Text()] * (area.height // 3), *area.loose(lines)]


def _key_lines(keys: Sequence[Key], width: int) -> Lines:
    lines = [Text()]
    for key in keys:
        hint = Text.assemble(" ", marks.hints((key.name, key.label)), " ")
        if lines[-1].cell_len and lines[-1].cell_len + hint.cell_len > width:
            lines.append(Text())
        lines[-1].append(hint)
    return lines


def _footer(keys: Lines, lines_below: int, width: int) -> Lines:
    *first, last = keys
    more = f"↓ {lines_below} more " if lines_below > 0 else ""
    last = Text.assemble(fitted(last, max(width - len(more), 1)), (more, "bold"))
    return [Text.assemble(fitted(line, width), style="reverse") for line in (*first, last)]
