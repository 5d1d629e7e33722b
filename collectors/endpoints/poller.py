"""The base of the code that polls one engine."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

from specprof.collectors.endpoints.client import Client, Reply
from specprof.collectors.endpoints.counters import Counters, Replicas, Totals
from specprof.collectors.endpoints.replies import servers_of
from specprof.collectors.endpoints.series import ServerSeries
from specprof.collectors.windows import Window
from specprof.model.facts import Facts

MOST_CLOCK_SKEW_S = 60  # between the server's machine and this one


@dataclass(frozen=True)
class Poll:
    replicas: Replicas
    facts: Facts
    started: float | None = None  # by a clock of the engine's choice; changes with a restart
    least_age_s: float = 0.0  # the server has been running for this long or longer

    @property
    def has_requests(self) -> bool:
        return any(totals.gauges.get("running") for totals in self.replicas.values())

    @property
    def decoded_tokens(self) -> float:
        """SGLang counts these in every step, while a window may wait for a request's end."""
        return sum(totals.counters.get("decoded", 0) for totals in self.replicas.values())


def age_at_least_s(started_unix_s: float | None) -> float:
    return max(time.time() - started_unix_s - MOST_CLOCK_SKEW_S, 0) if started_unix_s else 0


class Poller(ABC):
    counters: Counters
    # The `owned_by` in /v1/models that tells the engine, where /metrics must not be asked for that.
    owner: ClassVar[str] = ""

    def __init__(self, client: Client, model: dict[str, Any], has_metrics: bool) -> None:
        """`model` is the first entry of /v1/models. Raises NoReply."""
        self._client, self._has_metrics = client, has_metrics
        # For `Facts.updated`: what the server said as it was found.
        self.description: dict[str, Any] = {"engine": self.counters.NAME}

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
