"""The probe's records of a step, written by hand."""

import struct

from specprof.collectors.probe.step_records import TIMING_FIELDS, UNSTATED
from specprof.records import ABSENT, ALL_PARTS, Phase

MS = 1_000_000
SPANS = [[Phase.DRAFT, 10 * MS, 1000], [Phase.VERIFY, 10 * MS + 2000, 1000]]


def words(*numbers):
    return struct.pack(f"{len(numbers)}q", *numbers)


def timing_record(spans=SPANS, collectives=(), gaps_ms=None, **fields):
    """With `gaps_ms`, it has a reading that follows no other."""
    spans, collectives = ([word for row in rows for word in row] for rows in (spans, collectives))
    header = dict.fromkeys(TIMING_FIELDS, 0) | {"key": 7, "start_ns": 9 * MS, "end_ns": 11 * MS}
    header |= {"measured": ALL_PARTS, "probe_ns": 900, "stated_graph_mode": UNSTATED}
    header |= {"span_words": len(spans), "collective_words": len(collectives)}
    header |= {"burst_step": ABSENT, "tap_step": ABSENT, "is_on_gpu": gaps_ms is not None} | fields
    reading = words(99 * MS, False) + struct.pack(f"{len(gaps_ms)}d", *gaps_ms) if gaps_ms else b""
    return words(*header.values(), *spans, *collectives) + reading


def copies_record(key, columns):
    """`columns` has each one's words, in order."""
    body = b"".join(words(len(column), *column) for column in columns)
    return words(key, 11 * MS, ABSENT, 900) + body
