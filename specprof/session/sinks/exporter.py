"""`--prometheus`. The recorder adds to the counters, a thread refreshes the gauges, and a scrape
formats what they last left. Each replaces one value whole, so none waits for another.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from prometheus_client import CollectorRegistry
from prometheus_client.metrics_core import Metric

from specprof.analysis.measure.totals import CountsSinceAttach
from specprof.analysis.observe.runs import every_run

# These bring in pandas before the server is touched. Later, on a busy machine, that could hold up
# the recorder until the probes give up on it.
from specprof.analysis.report import Report
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.recording.stores import Place
from specprof.reports.prometheus import ExporterStatus, status_metrics, window_metrics
from specprof.session.analyser import Analyser
from specprof.session.recordings import read_recording
from specprof.session.sinks.base import Sink
from specprof.session.sinks.metrics_server import MetricsServer

REFRESH_S = 2.0
MOST_OF_A_CORE = 0.05  # refreshes are spaced out to keep to this, up to half a window apart
MOST_WINDOW_STEPS = 20_000
IDLE_AFTER_S = 5.0
STATE_NAMES = {
    State.ARMED: "idle",
    State.LOADING: "loading",
    State.RECORDING: "recording",
    State.UNREACHABLE: "unreachable",
}


class Arrival(NamedTuple):
    """specprof's own clock sets the window, since a server's clock stops at its last step."""

    at_s: float
    rows_before: int


@dataclass(frozen=True)
class RunSoFar:
    """What the recorder has handed over."""

    state: str = "starting"
    facts: Facts | None = None
    totals: CountsSinceAttach = field(default_factory=CountsSinceAttach)
    is_counting: bool = False
    arrivals: tuple[Arrival, ...] = ()
    last_step_unix_s: float | None = None


class Gauges(NamedTuple):
    rows: range
    expires_s: float  # when the newest of those rows leaves the window
    metrics: list[Metric]


NO_GAUGES = Gauges(range(0), 0.0, [])


class Exporter(Sink):
    def __init__(
        self, address: str, window_s: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        """Raises SpecprofError if it cannot listen there. `server` answers until it is closed."""
        self._window_s, self._clock = window_s, clock
        self._so_far, self._gauges, self._failures = RunSoFar(), NO_GAUGES, 0
        self._finished = threading.Event()
        self._refreshing = threading.Lock()
        registry = CollectorRegistry()
        registry.register(self)
        self.server = MetricsServer(address, registry)

    def take(self, tables: Tables, facts: Facts, state: State) -> None:
        """It comes after the recording's sink, so that these rows can be read."""
        before, now_s = self._so_far, self._clock()
        name = STATE_NAMES.get(state, "ended") if facts.ended is None else "ended"
        facts = facts.runs[-1] if facts.runs else facts
        totals = before.totals.plus(tables, facts)
        arrivals, last_step_unix_s = before.arrivals, before.last_step_unix_s
        if totals.rows > before.totals.rows:
            arrivals = (*self._in_window(arrivals), Arrival(now_s, before.totals.rows))
            last_step_unix_s = time.time()
        is_counting = before.is_counting or bool(totals.rows) or name in ("idle", "recording")
        self._so_far = RunSoFar(name, facts, totals, is_counting, arrivals, last_step_unix_s)

    def close(self) -> None:
        """Waits for a refresh, whose reading would keep the file from becoming a single one."""
        self._finished.set()
        with self._refreshing:
            self._gauges = NO_GAUGES

    def following(self, place: Place, analyser: Analyser, say: Callable[[str], None]) -> Sink:
        """Keep the gauges fresh from that recording, until `close`."""
        analyse = window_analysis(place, analyser)

        def keep_refreshing() -> None:
            wait_s = min(REFRESH_S, self._window_s / 2)
            while not self._finished.wait(wait_s):
                began_s = time.thread_time()
                if (error := self.refresh(analyse)) and self._failures == 1:
                    say(f"note: the gauges could not be refreshed: {error!r}")
                spaced_s = (time.thread_time() - began_s) / MOST_OF_A_CORE
                wait_s = min(max(REFRESH_S, spaced_s), self._window_s / 2)

        threading.Thread(target=keep_refreshing, name="gauges", daemon=True).start()
        return self

    def refresh(self, analyse: Callable[[int], Report]) -> Exception | None:
        with self._refreshing:
            so_far = self._so_far
            arrivals, stop = self._in_window(so_far.arrivals), so_far.totals.rows
            if self._finished.is_set() or not arrivals:
                self._gauges = NO_GAUGES
                return None
            rows = range(max(arrivals[0].rows_before, stop - MOST_WINDOW_STEPS), stop)
            if rows != self._gauges.rows:
                try:
                    metrics = window_metrics(analyse(len(rows)))
                except Exception as error:  # the counters and the recording go on
                    self._gauges, self._failures = NO_GAUGES, self._failures + 1
                    return error
                self._gauges = Gauges(rows, arrivals[-1].at_s + self._window_s, metrics)
        return None

    def collect(self) -> Iterator[Metric]:
        """For a scrape."""
        so_far, gauges, now_s = self._so_far, self._gauges, self._clock()
        state, facts = so_far.state, so_far.facts
        is_busy = so_far.arrivals and now_s - so_far.arrivals[-1].at_s < IDLE_AFTER_S
        if state in ("idle", "recording"):
            state = "recording" if is_busy else "idle"
        totals = so_far.totals.known(facts) if facts and so_far.is_counting else {}
        yield from status_metrics(
            ExporterStatus(
                state, self._window_s, facts, totals, so_far.last_step_unix_s, self._failures
            )
        )
        if now_s < gauges.expires_s:
            yield from gauges.metrics

    def _in_window(self, arrivals: tuple[Arrival, ...]) -> tuple[Arrival, ...]:
        oldest_s = self._clock() - self._window_s
        return tuple(arrival for arrival in arrivals if arrival.at_s > oldest_s)


def window_analysis(place: Place, analyser: Analyser) -> Callable[[int], Report]:
    """Gives the report of so many of the latest steps or windows, for the run that is on."""
    return lambda rows: analyser.leniently(every_run(read_recording(place, rows))[-1])
