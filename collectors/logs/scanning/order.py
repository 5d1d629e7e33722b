"""Putting a log's lines back into the order in which they were printed.

Loki, Grafana and CloudWatch give the newest first. But in a text whose times mostly rise, a time
that goes back shows another run, so such a text stays as it is.
"""

from __future__ import annotations

import json
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import chain, groupby, islice, pairwise

from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.load import SILENCE_S
from specprof.collectors.logs.patterns import Line
from specprof.collectors.logs.prefix import read_prefix

SAMPLE_ENTRIES = 5000  # that decide for the whole text
FEWEST_SHUFFLED, SHUFFLED_SHARE = 5, 0.4  # of the steps in time, in the rarer direction

Keyed = Iterable[tuple[float, int, Entry]]


def in_printed_order(entries: Iterator[Entry]) -> Iterator[Entry]:
    sample = list(islice(entries, SAMPLE_ENTRIES))
    steps, entries = list(_steps_in_time(sample)), chain(sample, entries)
    back = [-step for step in steps if step < 0]
    if _is_shuffled(sample):
        return _sorted((time_s, bool(e.line.follows), e) for time_s, e in _with_times(entries))
    falls = 2 * len(back) > len(steps) and (len(back) > 1 or back[0] <= SILENCE_S)
    if falls or (not steps and _followers_come_first(sample)):
        return _sorted(_reversed_keys(entries, _ties_are_reversed(sample)))
    return entries


def _followers_come_first(entries: list[Entry]) -> bool:
    """For a log without times: whether lines stand just before those that they follow."""
    pairs = list(pairwise(entry.line for entry in entries))
    before = sum(first.follows is second for first, second in pairs)
    return before > 1 and not any(second.follows is first for first, second in pairs)


def _is_shuffled(entries: Iterable[Entry]) -> bool:
    """Only the time of day can tell, since an uptime or a count goes back at each restart."""
    steps = list(_steps_in_time(entries, by_time_of_day=True))
    back = sum(step < 0 for step in steps)
    return min(back, len(steps) - back) >= max(FEWEST_SHUFFLED, SHUFFLED_SHARE * len(steps))


def _steps_in_time(entries: Iterable[Entry], by_time_of_day: bool = False) -> Iterator[float]:
    """Between the lines of each printer, by the best clock that they have."""
    latest: dict[object, float] = {}
    for entry in entries:
        prefix, rises = entry.prefix, entry.line.rises
        clocks = (prefix.uptime_s, prefix.time_s, entry.values[rises] if rises else None)
        for kind, now in enumerate([prefix.time_s] if by_time_of_day else clocks):
            if now is not None:
                if step := now - latest.get((prefix.printer, kind), now):
                    yield step
                latest[prefix.printer, kind] = now
                break


def _with_times(entries: Iterable[Entry]) -> Iterator[tuple[float, Entry]]:
    """A line without a time has that of the one before."""
    time_s = 0.0
    for entry in entries:
        time_s = entry.prefix.clock_s or time_s
        yield time_s, entry


def _moments(entries: Iterable[Entry]) -> Iterator[Iterator[Entry]]:
    for _, own in groupby(_with_times(entries), key=lambda each: each[0]):
        yield (entry for _, entry in own)


def _ties_are_reversed(entries: list[Entry]) -> bool:
    """Some services keep the lines of one moment as they were printed."""
    as_printed = 0
    for moment in _moments(entries):
        lines = list(dict.fromkeys(entry.line for entry in moment))
        for at, line in enumerate(lines):
            if line.follows in lines:
                as_printed += 1 if line.follows in lines[:at] else -1
    return as_printed <= 0 or not any(entry.prefix.clock_s for entry in entries)


def _reversed_keys(entries: Iterable[Entry], ties_too: bool) -> Keyed:
    for number, moment in enumerate(_moments(entries)):
        for at, entry in enumerate(moment):
            yield -number, -at if ties_too else at, entry


def _sorted(keyed: Keyed) -> Iterator[Entry]:
    """In a private database without a name, which goes to disk once it outgrows SQLite's cache."""
    numbers: dict[Line, int] = {}
    rows = (
        (*key, numbers.setdefault(e.line, len(numbers)), json.dumps([e.values, e.prefix.text]))
        for *key, e in keyed
    )
    with closing(sqlite3.connect("")) as database:
        database.execute("CREATE TABLE entries (moment, tie, line, rest)")
        database.executemany("INSERT INTO entries VALUES (?, ?, ?, ?)", rows)
        lines = list(numbers)
        query = "SELECT line, rest FROM entries ORDER BY moment, tie, rowid"
        for number, rest in database.execute(query):
            values, prefix = json.loads(rest)
            yield Entry(lines[number], values, read_prefix(prefix))
