"""Where the dashboard gets its figures. Its methods run off the UI thread."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Protocol, runtime_checkable

from specprof.analysis.series.dashboard_data import DashboardData

# Each ends at the latest step. None is the whole recording.
WINDOWS_S: dict[str, float | None] = {"10 s": 10, "1 min": 60, "10 min": 600, "all": None}


@runtime_checkable
class Feed(Protocol):
    def read(self, window_s: float | None) -> DashboardData:
        """The same object as last time, if nothing has changed."""

    def export(self, data: DashboardData, advance: Callable[[float, float | None], None]) -> Path:
        """Write those steps as a Chrome trace, in a new file."""
