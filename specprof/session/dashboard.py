"""Running the dashboard in this terminal, on a recording that may still be growing."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path

from specprof import files
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData, dashboard_data
from specprof.recording.reader import Recording, latest_windows, length_of, rows_within
from specprof.recording.stores import Place
from specprof.session.analyser import Analyser
from specprof.session.console import Advance
from specprof.session.export import write_export
from specprof.session.recordings import read_recording
from specprof.tui.app import Dashboard, keys_without_lag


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
            self._by_window[window_s] = dashboard_data(self._report(tip, window_s))
        return self._by_window[window_s]

    def export(self, data: DashboardData, advance: Advance) -> Path:
        output = next(files.unused_names(self._name, ".json.gz"))
        write_export(data.recording, output, advance=advance)
        return output

    def _report(self, tip: Recording, window_s: float | None) -> Report:
        if self._whole and window_s is not None and tip.facts.has_windows:
            return self._analyser.leniently(latest_windows(self._whole[0], window_s))
        last_rows = None if window_s is None else rows_within(tip, window_s)
        if self._whole and last_rows is None:
            return self._whole[1]
        return self._analyser.leniently(read_recording(self._place, last_rows))


def show(dashboard: Dashboard) -> None:
    with suppress(OSError), keys_without_lag():  # the error is that of a terminal that has hung up
        dashboard.run(mouse=False)
