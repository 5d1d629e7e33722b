"""Trace events as JSON text. An hour has twenty million, which `json` would take minutes over."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any

import numpy as np

from specprof.model.tables import Columns
from specprof.records import ABSENT

NS_PER_US = 1000
FIRST_STREAM_TRACK = 2**23  # above every thread id
MOST_LANES = 32
LARGEST_DRIFT_NS = 1_000_000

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


def labels(kind: type[IntEnum]) -> dict[int, str]:
    return {int(member): f'"{member.name.lower()}"' for member in kind}


def number(value: int) -> int | str:
    return "null" if value == ABSENT else value


def rows_by_time(batch: Columns, origin_ns: int, length: str, *names: str) -> Iterator[Any]:
    """Each row's start since the origin, its `length`, and the other columns named."""
    starts_ns = batch["start_ns"]
    rows = np.flatnonzero((starts_ns >= origin_ns) & (batch[length] >= 0))
    rows = rows[np.argsort(starts_ns[rows], kind="stable")]
    others = (batch[name][rows].tolist() for name in (length, *names))
    return zip((starts_ns[rows] - origin_ns).tolist(), *others, strict=True)


class TrackEnds:
    """Viewers refuse a span that overlaps its neighbour, as a GPU's drifting clock can cause."""

    def __init__(self) -> None:
        self._ends_ns: dict[tuple[int, int], int] = {}

    def trim(self, track: tuple[int, int], start_ns: int, duration_ns: int) -> tuple[int, int]:
        overlap_ns = self._ends_ns.get(track, start_ns) - start_ns
        if 0 < overlap_ns <= LARGEST_DRIFT_NS:
            start_ns, duration_ns = start_ns + overlap_ns, max(duration_ns - overlap_ns, 0)
        self._ends_ns[track] = start_ns + duration_ns
        return start_ns, duration_ns


class Tracks:
    """Names each track on its first use, in `events`."""

    def __init__(
        self, rank_suffix: str = "", node_of: Callable[[int], str | None] = lambda rank: None
    ) -> None:
        self.ranks: set[int] = set()
        self._rank_suffix, self._node_of = rank_suffix, node_of
        self._lanes: defaultdict[tuple[int, str], list[list[int]]] = defaultdict(list)
        self._lane_count = 0

    def name_ranks(self, batch: Columns) -> Events:
        new = sorted(set(np.unique(batch["rank"]).tolist()) - self.ranks)
        self.ranks.update(new)
        places = {rank: f" on {node}" for rank in new if (node := self._node_of(rank))}
        return [track_name(f"rank {r}{places.get(r, self._rank_suffix)}", r) for r in new]

    def lane(self, events: Events, pid: int, name: str, start_ns: int, duration_ns: int) -> int:
        """A track by that name on which the span overlaps no other. Kernels of one stream can."""
        lanes = self._lanes[pid, name]
        lane = next((lane for lane in lanes if lane[1] <= start_ns), None)
        if lane is None and len(lanes) < MOST_LANES:
            lanes.append([FIRST_STREAM_TRACK + self._lane_count, 0])
            self._lane_count += 1
            title = f"{name} (overlapping)" if len(lanes) > 1 else name
            events.append(track_name(title, pid, lanes[-1][0]))
        lane = lane or lanes[-1]
        lane[1] = start_ns + duration_ns
        return lane[0]
