"""What the collector needs from the code that polls one engine."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

from specprof.collectors.endpoints.totals import Totals
from specprof.collectors.windows import Window
from specprof.recording.facts import Facts


@dataclass(frozen=True)
class Reading:
    replicas: dict[int | None, Totals]
    facts: Facts
    started: float | None = None  # changes when the server restarts; Unix time where it is known

    @property
    def has_requests(self) -> bool:
        return any(totals.gauges.get("running") for totals in self.replicas.values())

    @property
    def decoded_tokens(self) -> float:
        """SGLang counts these in every step, while a window may wait for a request's end."""
        return sum(totals.counters.get("decoded", 0) for totals in self.replicas.values())


class Poller(Protocol):
    description: dict[str, Any]  # for `Facts.updated`: what the server said as it was found

    def read(self) -> Reading | None:
        """None while the server sleeps. Raises NoReply."""

    def window(self, change: Totals) -> Window | None:
        """None where it counts no step yet. The change then goes on growing."""
