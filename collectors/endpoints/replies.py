"""Taking values out of replies, which may hold anything."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

from specprof.collectors.endpoints.client import NoReply, Reply
from specprof.collectors.endpoints.counters import Counters
from specprof.collectors.endpoints.series import ServerSeries, name_prefixes, servers_in
from specprof.collectors.windows import LARGEST
from specprof.model.facts import Setting

LONGEST_LINE = 4096
MOST_SERIES = 20_000  # without the buckets of histograms
MOST_ENTRIES = 1024  # of a list: slots, replicas, models


def servers_of(reply: Reply, engines: Iterable[Counters]) -> list[ServerSeries]:
    """Those in a reply of /metrics that have something of use."""
    if reply.status != 200:
        return []
    by_name = {counters.NAME: counters for counters in engines}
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


def member(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def entries(value: Any) -> list[dict[str, Any]]:
    listed = value[:MOST_ENTRIES] if isinstance(value, list) else []
    return [entry for entry in listed if isinstance(entry, dict)]


def text(value: Any, *keys: str) -> str | None:
    found = member(value, *keys)
    return found if isinstance(found, str) and found else None


def number(value: Any, *keys: str) -> float | None:
    found = member(value, *keys)
    return found if type(found) in (int, float) and 0 <= found < LARGEST else None


def numbers(value: Any, names: Mapping[str, str]) -> dict[str, float]:
    found = {key: number(value, name) for key, name in names.items()}
    return {key: amount for key, amount in found.items() if amount is not None}


def allowed(value: Any, names: Iterable[str]) -> dict[str, Setting]:
    """The named settings, where they are plain values. Nothing else is kept."""
    return {
        name: found
        for name in names
        if type(found := member(value, name)) in (bool, str) or number(found) is not None
    }
