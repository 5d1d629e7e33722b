"""Trace events as JSON text. An hour has twenty million, which `json` would take minutes over."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from specprof.model.tables import Columns

NS_PER_US = 1000

Events = list[str]


def span(name: str, pid: int, tid: int, start_ns: int, duration_ns: int, arguments: str) -> str:
    """`name` and `arguments` are JSON already, the latter without its braces."""
    return (
        f'{{"name":{name},"ph":"X","pid":{pid},"tid":{tid},"ts":{start_ns / NS_PER_US:.3f},'
        f'"dur":{duration_ns / NS_PER_US:.3f},"args":{{{arguments}}}}}'
    )


def arrow(number: int, pid: int, tid: int, from_ns: int, to_ns: int) -> tuple[str, str]:
    """It joins the spans that are open at the two times."""
    both = f'"name":"verified by","cat":"draft","id":{number},"pid":{pid},"tid":{tid}'
    return (
        f'{{{both},"ph":"s","ts":{from_ns / NS_PER_US:.3f}}}',
        f'{{{both},"ph":"f","bp":"e","ts":{to_ns / NS_PER_US:.3f}}}',
    )


def counter(name: str, series: str, pid: int, at_ns: int, value: float) -> str:
    """Viewers label the track with `name` and `series`, which must need no escaping."""
    return (
        f'{{"name":"{name}","ph":"C","pid":{pid},"tid":0,"ts":{at_ns / NS_PER_US:.3f},'
        f'"args":{{"{series}":{round(value, 3)}}}}}'
    )


def track_name(name: str, pid: int, tid: int | None = None) -> str:
    kind = "process_name" if tid is None else "thread_name"
    event = {"name": kind, "ph": "M", "pid": pid, "tid": tid or 0, "args": {"name": name}}
    return json.dumps(event, separators=(",", ":"))


def rows_by_time(batch: Columns, origin_ns: int, length: str, *names: str) -> Iterator[Any]:
    """Each row's start since the origin, its `length`, and the other columns named."""
    starts_ns = batch["start_ns"]
    rows = np.flatnonzero((starts_ns >= origin_ns) & (batch[length] >= 0))
    rows = rows[np.argsort(starts_ns[rows], kind="stable")]
    others = (batch[name][rows].tolist() for name in (length, *names))
    return zip((starts_ns[rows] - origin_ns).tolist(), *others, strict=True)
