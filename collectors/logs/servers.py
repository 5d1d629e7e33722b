"""The lines of statistics that one server prints in one format, and the runs that they make."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.prefix import DAY_S, Prefix
from specprof.collectors.logs.runs import LogRun, Runs
from specprof.collectors.windows import Window

NOT_IN_LINES = "these lines do not have it; use `specprof attach`"
DISORDER_S = 5  # replicas' lines may be this far out of order
NEW_YEAR_S, MIDNIGHT_S = 300 * DAY_S, DAY_S - 3600


class Reader(ABC):
    """Gives `server` the windows in its lines. Each start of the server gets a new reader."""

    def __init__(self, server: Server) -> None:
        self.server = server

    @abstractmethod
    def take(self, entry: Entry) -> None: ...

    def flush(self, may_be_cut: bool) -> None:  # noqa: B027
        """No more lines come. If that is because the text ends, the last may be missing."""

    @staticmethod
    def finish(run: LogRun) -> None:
        """Once the run's start-up lines are known, say what is absent or estimated."""
        run.explain_absent(NOT_IN_LINES)


class Statistics(NamedTuple):
    engine: str | None
    reader: Callable[[Server], Reader]


class Server:
    def __init__(self, statistics: Statistics, origin: str, runs: Runs) -> None:
        self.statistics, self.origin, self._runs = statistics, origin, runs
        self._reader = statistics.reader(self)
        self._run: LogRun | None = None
        self._has_run = False
        self._time_s = self._uptime_s = 0.0

    def take(self, entry: Entry) -> None:
        if self._clock_went_back(entry.prefix):
            self.restart()
        self._reader.take(entry)

    def restart(self) -> None:
        self._reader.flush(may_be_cut=False)
        self._reader, self._run = self.statistics.reader(self), None

    def end(self) -> None:
        self._reader.flush(may_be_cut=True)

    def add(self, first: Entry, window: Window, starts_run: bool = False) -> LogRun:
        """`first` is the line with which the window begins. Returns the run that now holds it."""
        run, prefix = self._run, first.prefix
        if starts_run or run is None or run.is_left_out:
            engine, place = self.statistics.engine, first.place
            run = self._run = LogRun(engine, self.origin, prefix.label, place, place, self._has_run)
            run.finish, self._has_run = self._reader.finish, True
            self._runs.kept.append(run)
        if window.at_ns is None and prefix.time:
            window.at_ns = prefix.time.seconds * 1e9
        if window.replica is None:
            window.replica = prefix.printer.replica
        run.last_place = first.place
        run.add(window)
        return run

    def _clock_went_back(self, prefix: Prefix) -> bool:
        went_back = False
        if time := prefix.time:
            back_s, self._time_s = self._time_s - time.seconds, time.seconds
            went_back = DISORDER_S < back_s < (NEW_YEAR_S if time.has_date else MIDNIGHT_S)
        if (uptime_s := prefix.uptime_s) is not None:
            went_back, self._uptime_s = went_back or uptime_s < self._uptime_s, uptime_s
        return went_back
