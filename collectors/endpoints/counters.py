"""What a replica has counted so far, and the change between two polls."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from specprof.collectors.windows import Window

NS_PER_S = 1e9
UNNAMED = "unnamed drafter"  # the method, where a server speculates and does not say how


@dataclass(frozen=True)
class Totals:
    counters: dict[str, float] = field(default_factory=dict)
    gauges: dict[str, float] = field(default_factory=dict)
    positions: dict[int, float] = field(default_factory=dict)  # drafts accepted that far
    speculates: bool | None = None  # where something else than the counters of drafts tells
    has_request: bool = False  # although the gauge of running requests may not show it yet

    def since(self, before: Totals) -> Totals:
        """Engines create some counters at their first use, so a new one counts from zero."""
        return replace(
            self,
            counters={k: v - before.counters.get(k, 0) for k, v in self.counters.items()},
            positions={k: v - before.positions.get(k, 0) for k, v in self.positions.items()},
        )

    def load(self) -> Window:
        """A window with the gauges alone."""
        kv_share = self.gauges.get("kv_share")
        return Window(
            running=self.gauges.get("running") or None,  # the last request may just have ended
            waiting=self.gauges.get("waiting"),
            kv_permille=None if kv_share is None else kv_share * 1000,
        )

    def shares_by_position(self) -> list[float]:
        """As far as no position is missing."""
        drafts, shares = self.counters.get("drafts"), list[float]()
        while drafts and len(shares) in self.positions:
            shares.append(min(self.positions[len(shares)] / drafts, 1))
        return shares


Replicas = dict[int | None, Totals]  # under None is what belongs to the server as a whole


def ratio(values: Mapping[str, float], top: str, bottom: str) -> float | None:
    is_known = values.get(top, 0) > 0 and values.get(bottom, 0) > 0
    return values[top] / values[bottom] if is_known else None


def nanoseconds(seconds: float | None, times: float = 1) -> float | None:
    return None if seconds is None else seconds * times * NS_PER_S
