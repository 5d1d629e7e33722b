"""What the collector needs from the code that polls one engine."""

from __future__ import annotations

import time
from dataclasses import dataclass
from typing import Any, Protocol

from specprof.collectors.endpoints.totals import Totals
from specprof.collectors.windows import Window
from specprof.model.facts import Facts

MOST_CLOCK_SKEW_S = 60  # between the server's machine and this one


@dataclass(frozen=True)
class Reading:
    replicas: dict[int | None, Totals]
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


class Poller(Protocol):
    description: dict[str, Any]  # for `Facts.updated`: what the server said as it was found

    def read(self) -> Reading | None:
        """None while the server sleeps. Raises NoReply."""

    def window(self, change: Totals) -> Window | None:
        """None where it counts no step yet. The change then goes on growing."""
