"""Running the dashboard in this terminal, on a recording that may still be growing."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from specprof import files
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData, dashboard_data
from specprof.model.commands import TakesCommands
from specprof.model.state import State
from specprof.recording.reader import Recording, latest_windows, length_of, rows_within
from specprof.recording.stores import Place
from specprof.session.analyser import Analyser
from specprof.session.console import Advance, has_terminal
from specprof.session.export import write_export
from specprof.session.recordings import read_recording
from specprof.session.signals import stop_signals
from specprof.tui.app import Dashboard, keys_without_lag
from specprof.tui.command_keys import LaunchDashboard, LiveDashboard


class RecordingFeed:
    """The dashboard's figures. They are analysed again only when the recording has grown."""

    def __init__(
        self,
        place: Place,
        analyser: Analyser,
        name: str,
        whole: tuple[Recording, Report] | None = None,
    ) -> None:
        """Exports are named after `name`. `whole` is the file, if it is read already."""
        self._place, self._analyser, self._name, self._whole = place, analyser, name, whole
        self._extent: tuple[object, ...] | None = None
        self._by_window: dict[float | None, DashboardData] = {}

    def read(self, window_s: float | None) -> DashboardData:
        whole = self._whole[0] if self._whole else None
        # A damaged file may have lost its last step.
        tip = whole if whole and whole.damaged else read_recording(self._place, 1)
        # The last step's times can come after its counts, when the server is idle already.
        if (extent := (length_of(tip), tip.facts, len(tip.step_times))) != self._extent:
            self._whole = self._whole if self._extent is None else None
            self._extent, self._by_window = extent, {}
        if window_s not in self._by_window:
            self._by_window[window_s] = self._analyse(tip, window_s)
        return self._by_window[window_s]

    def export(self, data: DashboardData, advance: Advance) -> Path:
        output = next(files.unused_names(self._name, ".json.gz"))
        write_export(data.recording, output, advance=advance)
        return output

    def _analyse(self, tip: Recording, window_s: float | None) -> DashboardData:
        analyser, whole = self._analyser, self._whole
        if whole is not None and window_s is not None and tip.facts.has_windows:
            recording = latest_windows(whole[0], window_s)
        else:
            last_rows = None if window_s is None else rows_within(tip, window_s)
            is_read = whole is not None and last_rows is None
            recording = whole[0] if whole and is_read else read_recording(self._place, last_rows)
        report = whole[1] if whole and recording is whole[0] else analyser.leniently(recording)
        return dashboard_data(report)


def show_saved(feed: RecordingFeed, title: str) -> None:
    with stop_signals() as stop:  # a signal must not leave a temporary recording behind
        _run(Dashboard(feed, lambda: title, lambda: stop.is_requested() or not has_terminal()))


def show_live(
    collector: TakesCommands,
    feed: RecordingFeed,
    title: Callable[[], str],
    state: Callable[[], State],
    is_over: Callable[[], bool],
    is_launch: bool,
) -> None:
    kind = LaunchDashboard if is_launch else LiveDashboard
    _run(kind(collector, feed, title, lambda: is_over() or not has_terminal(), state))


def _run(dashboard: Dashboard) -> None:
    with suppress(OSError), keys_without_lag():  # the error is that of a terminal that has hung up
        dashboard.run(mouse=False)
