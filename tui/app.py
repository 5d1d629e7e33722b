"""The dashboard's layout and its refresh."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import ClassVar

from rich.text import Text
from textual.app import App, ComposeResult, RenderResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, VerticalScroll
from textual.widget import Widget
from textual.widgets import Footer, Sparkline, Static

from specprof.analysis.report import Report
from specprof.errors import SpecprofError
from specprof.reports import wording
from specprof.tui import panels

REFRESH_S = 1.0
STATUS_REFRESH_S = 0.2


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


class Dashboard(App[None]):
    TITLE = "specprof"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
    ]
    CSS = """
    #status { height: 1; padding: 0 1; background: $panel; text-wrap: nowrap;
              text-overflow: ellipsis; }
    VerticalScroll { scrollbar-size-vertical: 1; }
    Horizontal { height: auto; }
    .panel { border: round $foreground 40%; border-title-color: $foreground; padding: 0 1;
             width: 1fr; }
    #verdict { border: round $accent; }
    #budget, #acceptance { height: 8; }
    #proposer, #interconnect { min-height: 4; }
    #headline, #notes { padding: 0 2; }
    #history { height: 5; }
    Sparkline { height: 3; }
    """

    def __init__(
        self,
        read_report: Callable[[], Report],
        status: Callable[[], str],
        is_over: Callable[[], bool] = bool,
        is_live: bool = True,
    ) -> None:
        """`read_report` runs off the UI thread. The app quits once `is_over` says so."""
        super().__init__()
        self._read_report, self._status, self._is_over = read_report, status, is_over
        self._is_live = is_live
        self._about = ""

    def compose(self) -> ComposeResult:
        yield Static(id="status")
        with VerticalScroll():
            yield Static(id="verdict", classes="panel")
            yield Static(id="headline")
            with Horizontal():
                yield BarPanel(panels.budget, id="budget", classes="panel")
                yield BarPanel(panels.acceptance, id="acceptance", classes="panel")
            with Horizontal():
                for cause in wording.SIDE_BY_SIDE:
                    yield Static(id=cause, classes="panel")
            with Horizontal(id="history", classes="panel"):
                yield Sparkline([])
            yield Static(id="notes")
        yield Footer()

    def on_mount(self) -> None:
        self.query_one("#verdict").border_title = "verdict"
        for cause in wording.SIDE_BY_SIDE:
            self.query_one(f"#{cause}").border_title = f"good {cause} (estimate)"
        self._show_status()
        self.set_interval(STATUS_REFRESH_S, self._show_status)
        self.run_worker(self._keep_fresh())

    async def _keep_fresh(self) -> None:
        while True:
            try:
                self._show(await asyncio.to_thread(self._read_report))
            except SpecprofError as error:
                self.query_one("#verdict", Static).update(Text(str(error)))
            if not self._is_live:
                return
            await asyncio.sleep(REFRESH_S)

    def _show_status(self) -> None:
        if self._is_over():
            self.exit()
        for status in self.query("#status").results(Static):  # none while the app shuts down
            status.update(Text.assemble((self._status(), "bold"), self._about))

    def _show(self, report: Report) -> None:
        steps = wording.counted(report.steps, "step")
        if report.first_step:
            steps = f"the last {steps}"
        self._about = f" · {steps} · {wording.server_line(report)}"
        self._show_status()
        self.query_one("#verdict", Static).update(panels.verdict(report))
        self.query_one("#headline", Static).update(panels.headline(report))
        self.query_one("#notes", Static).update(panels.notes(report))
        for cause in wording.SIDE_BY_SIDE:
            self.query_one(f"#{cause}", Static).update(panels.what_if(report, cause))
        budget = report.budget
        step = "" if budget is None else f": {budget.step_ms:.2f} ms"
        self.query_one("#budget", BarPanel).show(report, f"step budget{step}")
        self.query_one("#acceptance", BarPanel).show(report, "acceptance")

        history, rates = self.query_one("#history"), budget.tokens_per_s_over_time if budget else []
        history.display = len(rates) > 1
        if rates:
            history.border_title = f"tok/s over these steps: {min(rates):.1f} to {max(rates):.1f}"
            self.query_one(Sparkline).data = rates
