"""The dashboard as a Textual application: its keys, its refresh and its export."""

from __future__ import annotations

import asyncio
import gc
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, ClassVar, Protocol

from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding, BindingType

from specprof.analysis.series.dashboard_data import DashboardData
from specprof.explain.explanation import explain
from specprof.explain.sources import widened_span
from specprof.model.state import State
from specprof.redaction import cleaned, plain_text
from specprof.tui.drawing.area import Area
from specprof.tui.lines_widget import LinesWidget
from specprof.tui.tabbed_view import (
    Key,
    Surroundings,
    TabbedView,
    banners,
    conditions,
    failure_notice,
    why_it_failed,
)

REFRESH_S = 1.0
STATUS_REFRESH_S = 0.2
CHOOSING_S = 0.3
REST_PER_READ = 3  # so that a long window takes a quarter of a core at most from the server
KEY_ORDER = ("p", "w", "k", "c", "e", "question_mark", "q", "ctrl+c")
# Each ends at the latest step. None is the whole recording.
WINDOWS_S: dict[str, float | None] = {"10 s": 10, "1 min": 60, "10 min": 600, "all": None}
SWITCH_INTERVAL_S = 0.0005


class Feed(Protocol):
    """Where the dashboard gets its figures. Its methods run off the UI thread."""

    def read(self, window_s: float | None) -> DashboardData:
        """The same object as last time, if nothing has changed."""

    def export(self, data: DashboardData, advance: Callable[[float, float | None], None]) -> Path:
        """Write those steps as a Chrome trace, in a new file."""


class Dashboard(App[None]):
    TITLE = "specprof"
    ENABLE_COMMAND_PALETTE = False
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("p", "pause", "Pause", tooltip="Freeze the screen. The recording goes on"),
        Binding("w", "window", "Window", tooltip=f"Cover the last {', '.join(WINDOWS_S)}"),
        Binding("e", "export", "Export", tooltip="Write these steps as a Chrome trace"),
        Binding("question_mark", "press('question_mark')", "Help", tooltip="Open or close this"),
        Binding("q", "quit", "Quit"),
        Binding("ctrl+c", "quit", show=False, priority=True),
        Binding("tab", "press('tab')", show=False, priority=True),
        Binding("shift+tab", "press('shift+tab')", show=False, priority=True),
    ]
    CSS = "Screen, LinesWidget { background: ansi_default; color: ansi_default; overflow: hidden; }"

    def __init__(
        self,
        feed: Feed,
        status: Callable[[], str],
        is_over: Callable[[], bool] = bool,
        state: Callable[[], State] | None = None,
    ) -> None:
        """The app quits once `is_over` says so.

        Saved data has no `state`. That of a server is ARMED whenever it takes no step.
        """
        super().__init__(ansi_color=True)
        self._feed, self._status, self._is_over = feed, status, is_over
        self._state: Callable[[], State | None] = state or (lambda: None)
        self._is_live, self._is_paused = state is not None, False
        self._window = self._shown_window = "1 min" if self._is_live else "all"
        self._problem, self._rest_until = "", 0.0
        self._export: RunningExport | None = None
        self._widget, self._view = LinesWidget(), TabbedView(self._later)
        self._drawn: Surroundings | None = None
        self._reading, self._working = asyncio.Lock(), asyncio.Lock()

    def compose(self) -> ComposeResult:
        yield self._widget

    def on_mount(self) -> None:
        self.set_interval(STATUS_REFRESH_S, self._show_status)
        self.run_worker(self._keep_fresh())

    def on_unmount(self) -> None:
        if self._export is not None:
            self._export.is_cancelled = True

    def on_resize(self, event: events.Resize) -> None:
        self.call_later(self._draw)

    def on_key(self, event: events.Key) -> None:
        if event.key not in KEY_ORDER:
            self.action_press(event.key)

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        data = self._view.data
        if action == "window" and not self._is_live and self._window == "all":
            # A window is read from the file's end.
            return data is not None and not data.report.damaged and data.history.span_s is not None
        return action != "pause" or self._is_live

    def action_press(self, key: str) -> None:
        if len(self.screen_stack) == 1:
            if self._export is not None and not self._export.is_running:
                self._export = None
            try:
                self._view.press(key)
            except Exception as error:
                self._problem = failure_notice(error)
            self._draw()

    def action_pause(self) -> None:
        self._is_paused = not self._is_paused
        self._draw()

    def action_window(self) -> None:
        names = list(WINDOWS_S)
        self._window = names[(names.index(self._window) + 1) % len(names)]
        self._draw()
        self.run_worker(self._read_once_chosen(self._window))

    def action_export(self) -> None:
        if self._export is not None and self._export.is_running:
            self._export.is_cancelled = True
        elif self._view.data is not None:
            self._export = RunningExport()
            self.run_worker(asyncio.to_thread(self._export.run, self._feed, self._view.data))
        self._draw()

    async def _keep_fresh(self) -> None:
        await self._refresh()
        while self._is_live:
            await asyncio.sleep(REFRESH_S)
            is_choosing = self._window != self._shown_window
            if not (self._is_paused or is_choosing) and time.monotonic() >= self._rest_until:
                await self._refresh()

    async def _read_once_chosen(self, window: str) -> None:
        """On the way to a short window, a long one is not read."""
        await asyncio.sleep(CHOOSING_S)
        if self._window == window != self._shown_window:
            await self._refresh()

    async def _refresh(self) -> None:
        async with self._reading:
            window, cost_s = self._window, 0.0
            try:
                data, cost_s = await asyncio.to_thread(self._read, WINDOWS_S[window])
                self._problem, is_frozen = "", self._is_paused and window == self._shown_window
                if data is not self._view.data and not is_frozen:
                    self._view.follow(data)
            except Exception as error:
                self._problem = failure_notice(error)
            self._shown_window = window
            if self._window != window:  # it was changed back while this one was read
                self.run_worker(self._read_once_chosen(self._window))
            self._rest_until = time.monotonic() + REST_PER_READ * cost_s
            self._draw()

    def _read(self, window_s: float | None) -> tuple[DashboardData, float]:
        began_s = time.thread_time()
        data = self._feed.read(window_s)
        explain(data.report)  # off the UI thread, which then finds it ready
        return data, time.thread_time() - began_s

    def _later(self, work: Callable[[], Any], then: Callable[[Any], None]) -> None:
        async def in_turn() -> None:
            async with self._working:
                try:
                    then(await asyncio.to_thread(work))
                except Exception as error:
                    self._problem = failure_notice(error)
                if self._view.shows_steps:  # the one tab that asks
                    self._draw()

        self.run_worker(in_turn())

    def _show_status(self) -> None:
        if self._is_over():
            self.exit()
        elif self._surroundings() != self._drawn:
            self._draw()

    def _surroundings(self) -> Surroundings:
        state, data = self._state(), self._view.data
        notices = conditions(state, data.report if data else None, self._is_paused)
        notices += filter(None, [self._problem, self._export.status if self._export else ""])
        if self._window != self._shown_window:
            notices.append(f"Reading the new window: {self._window}.")
        status = plain_text(cleaned(self._status()))
        if data and data.widened_to_s is not None:
            status += f", {widened_span(data.widened_to_s)}"
        return Surroundings(status, state, list(map(cleaned, notices)), self._keys())

    def _keys(self) -> list[Key]:
        labels = {"window": f"Window: {self._window}", "pause": "Resume" if self._is_paused else ""}
        active = self.screen_stack[0].active_bindings if self.screen_stack else {}  # none at exit
        return [
            Key(
                self.get_key_display(binding),
                labels.get(binding.action) or binding.description,
                binding.tooltip or binding.description,
            )
            for binding in (active[key].binding for key in KEY_ORDER if key in active)
            if binding.show
        ]

    def _draw(self) -> None:
        # Among 16 colours, some of the palette's would become one.
        has_colour = not self.no_color and self.console.color_system != "standard"
        self._drawn = self._surroundings()
        try:
            lines = self._view.draw(self._drawn, Area(*self.size, has_colour))
        except Exception as error:
            lines = banners([failure_notice(error), "q quits."], self.size.width)
        self._widget.show(lines)


class _Cancelled(Exception):
    pass


class RunningExport:
    """An export that runs beside the dashboard, and the word on how it is going."""

    def __init__(self) -> None:
        self.is_running, self.is_cancelled = True, False
        self.status = "Exporting. e cancels."

    def run(self, feed: Feed, data: DashboardData) -> None:
        try:
            self.status = f"Wrote {feed.export(data, self._advance)}: open it in Perfetto."
        except _Cancelled:
            self.status = "The export was cancelled."
        except Exception as error:  # raised from a worker, it would end the recording
            self.status = f"Not exported: {why_it_failed(error)}"
        finally:
            self.is_running = False

    def _advance(self, done: float, total: float | None) -> None:
        if self.is_cancelled:
            raise _Cancelled
        if total:
            self.status = f"Exporting: {done / total:.0%}. e cancels."


@contextmanager
def keys_without_lag() -> Iterator[None]:
    """A key passes through three threads, and at each step waits for the analysis to yield.

    A full collection of all that was imported would also take longer than a key press.
    """
    usual_s = sys.getswitchinterval()
    sys.setswitchinterval(SWITCH_INTERVAL_S)
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()
        sys.setswitchinterval(usual_s)
