"""Running the dashboard in this terminal, on a recording that may still be growing."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from specprof import files
from specprof.analysis.observe.builders import observe
from specprof.analysis.observe.observations import Observations
from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData, dashboard_data
from specprof.model.time_range import NS_PER_S
from specprof.recording.excerpts import end_times_ns, latest_rows
from specprof.recording.reader import Recording, length_of, rows_within
from specprof.recording.stores import Place
from specprof.session.analyser import Analyser
from specprof.session.console import Advance
from specprof.session.export import write_export
from specprof.session.recordings import read_recording
from specprof.tui.app import Dashboard, keys_without_lag

ENOUGH_STEPS = 5 * FEWEST_STEPS  # so that a verdict does not come and go with each refresh
# A server whose steps cannot be timed would have all of its recording read at every refresh.
MOST_WIDENED_ROWS = 50_000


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
        # A damaged file may have lost its last step, and an excerpt does not grow.
        tip = (
            whole if whole and (whole.damaged or whole.excerpt) else read_recording(self._place, 1)
        )
        # The last step's times can come after its counts, when the server is idle already.
        if (extent := (length_of(tip), tip.facts, len(tip.step_times))) != self._extent:
            self._whole = self._whole if self._extent is None else None
            self._extent, self._by_window = extent, {}
        if window_s not in self._by_window:
            self._by_window[window_s] = self._data(tip, window_s)
        return self._by_window[window_s]

    def export(self, data: DashboardData, advance: Advance) -> Path:
        output = next(files.unused_names(self._name, ".json.gz"))
        write_export(data.recording, output, advance=advance)
        return output

    def _data(self, tip: Recording, window_s: float | None) -> DashboardData:
        rows: int | None = None
        read: Callable[[int], Recording] = partial(read_recording, self._place)
        total = length_of(tip)[1 if tip.facts.has_windows else 0]
        if window_s is not None and self._whole and (tip.facts.has_windows or tip.excerpt):
            # The run or the excerpt need not end where the file does.
            ends_ns, read = end_times_ns(self._whole[0]), partial(latest_rows, self._whole[0])
            total = len(ends_ns)
            rows = int((ends_ns >= ends_ns.max() - window_s * NS_PER_S).sum())
        elif window_s is not None:
            rows = rows_within(tip, window_s)
        if rows is None or window_s is None:
            if self._whole:
                return dashboard_data(self._whole[1])
            return dashboard_data(self._analyser.leniently(read_recording(self._place)))

        report = self._analyser.leniently(read(rows))
        seen = report.seen
        while _decode_steps(seen) < ENOUGH_STEPS and rows < min(total, MOST_WIDENED_ROWS):
            # By rows and not by time, since a server may have been idle for any length of it.
            rows = max(2 * rows, ENOUGH_STEPS if seen.source.has_single_steps else 1)
            seen = observe(read(rows))
        if seen.rows == report.seen.rows:
            return dashboard_data(report)
        data = dashboard_data(self._analyser.leniently(seen.recording))
        ends_ns = end_times_ns(seen.recording)
        return replace(data, widened_to_s=float(ends_ns.max() - ends_ns.min()) / NS_PER_S)


def _decode_steps(seen: Observations) -> float:
    """Those that a verdict would rest on. Of windows, counts alone can give one."""
    return len(seen.timed.steps) or (0 if seen.source.has_single_steps else seen.counts.seen_steps)


def show(dashboard: Dashboard) -> None:
    with suppress(OSError), keys_without_lag():  # the error is that of a terminal that has hung up
        dashboard.run(mouse=False)
