"""An export that runs beside the dashboard, and the word on how it is going."""

from __future__ import annotations

from specprof.analysis.series.dashboard_data import DashboardData
from specprof.tui import frame
from specprof.tui.feed import Feed


class _Cancelled(Exception):
    pass


class Export:
    def __init__(self) -> None:
        self.is_running, self.is_cancelled = True, False
        self.status = "Exporting. e cancels."

    def run(self, feed: Feed, data: DashboardData) -> None:
        try:
            self.status = f"Wrote {feed.export(data, self._advance)}: open it in Perfetto."
        except _Cancelled:
            self.status = "The export was cancelled."
        except Exception as error:  # raised from a worker, it would end the recording
            self.status = f"Not exported: {frame.cause(error)}"
        finally:
            self.is_running = False

    def _advance(self, done: float, total: float | None) -> None:
        if self.is_cancelled:
            raise _Cancelled
        if total:
            self.status = f"Exporting: {done / total:.0%}. e cancels."
