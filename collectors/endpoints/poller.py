"""The base of the code that polls one engine."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from specprof.collectors.endpoints.client import Client, NoReply, Reply
from specprof.collectors.endpoints.counters import Replicas, Totals
from specprof.collectors.endpoints.series import ServerSeries, name_prefixes, servers_in
from specprof.collectors.windows import Window
from specprof.model.facts import Facts

MOST_CLOCK_SKEW_S = 60  # between the server's machine and this one
LONGEST_LINE = 4096
MOST_SERIES = 20_000  # without the buckets of histograms


class Counters(NamedTuple):
    """What the series in one engine's /metrics mean, live or saved."""

    engine: str  # its series start with this
    totals: Callable[[ServerSeries], Replicas]
    window: Callable[[Totals], Window | None]  # None where no step is counted in the change
    facts: Callable[[list[Totals]], Facts]
    needs: str  # the series without which no step is counted, for a message
    flag: str = ""  # that turns /metrics on, unless it is always on


@dataclass(frozen=True)
class Poll:
    replicas: Replicas
    facts: Facts
    started: float | None = None  # by a clock of the engine's choice; changes with a restart
    least_age_s: float = 0.0  # the server has been running for this long or longer

    @property
    def has_requests(self) -> bool:
        return any(t.has_request or t.gauges.get("running") for t in self.replicas.values())

    @property
    def decoded_tokens(self) -> float:
        """SGLang counts these in every step, while a window may wait for a request's end."""
        return sum(totals.counters.get("decoded", 0) for totals in self.replicas.values())


def age_at_least_s(started_unix_s: float | None) -> float:
    return max(time.time() - started_unix_s - MOST_CLOCK_SKEW_S, 0) if started_unix_s else 0


class Poller(ABC):
    counters: ClassVar[Counters]
    # The `owned_by` in /v1/models that tells the engine, where /metrics must not be asked for that.
    owner: ClassVar[str] = ""

    def __init__(self, client: Client, model: dict[str, Any], has_metrics: bool) -> None:
        """`model` is the first entry of /v1/models. Raises NoReply."""
        self._client, self._has_metrics = client, has_metrics
        # For `Facts.updated`: what the server said as it was found.
        self.description: dict[str, Any] = {"engine": self.counters.engine}

    @staticmethod
    def answers_without_metrics(client: Client) -> bool:
        """Whether the server is of this engine and can be polled, though /metrics shows none."""
        return False

    @abstractmethod
    def read(self) -> Poll | None:
        """None while the server sleeps. Raises NoReply."""

    def window(self, change: Totals) -> Window | None:
        """None where it counts no step yet. The change then goes on growing."""
        return self.counters.window(change)

    def _series_in(self, metrics: Reply) -> ServerSeries | None:
        return next(iter(servers_of(metrics, [self.counters])), None)

    def _get_series(self) -> ServerSeries:
        metrics = self._client.get("/metrics")
        if (series := self._series_in(metrics)) is None:
            raise self._client.refusal("/metrics", metrics)
        return series


def servers_of(reply: Reply, engines: Iterable[Counters]) -> list[ServerSeries]:
    """Those in a reply of /metrics that have something of use."""
    if reply.status != 200:
        return []
    by_name = {counters.engine: counters for counters in engines}
    lines = _sample_lines(reply.body.decode(errors="replace"), tuple(name_prefixes(by_name)))
    return [
        series
        for series in servers_in(lines, by_name)
        if any(own.counters or own.gauges for own in by_name[series.engine].totals(series).values())
    ]


def _sample_lines(text: str, prefixes: tuple[str, ...]) -> list[str]:
    lines = [
        line
        for line in text.split("\n")
        if line.startswith(prefixes) and "_bucket{" not in line and len(line) < LONGEST_LINE
    ]
    if len(lines) > MOST_SERIES:
        raise NoReply(f"/metrics has over {MOST_SERIES:,} series", "Give the URL of one server")
    return lines
