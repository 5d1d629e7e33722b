"""A recording as a Chrome trace: one track a rank, with phases and collectives inside steps."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, TextIO

import pandas as pd

from specprof.recording.reader import Recording

Event = dict[str, Any]
NS_PER_US = 1000
STEP_ARGUMENTS = ["kind", "batch", "context_tokens", "drafted", "accepted", "delivered"]


def write_trace(recording: Recording, file: TextIO) -> int:
    """Returns the number of events."""
    facts = recording.facts
    about = {"engine": facts.engine, "version": facts.version, "not_measured": facts.absent}
    file.write(f'{{"displayTimeUnit": "ms", "otherData": {json.dumps(about)}, "traceEvents": [')
    count = 0
    for count, event in enumerate(_events(recording), 1):
        file.write(("\n" if count == 1 else ",\n") + json.dumps(event, separators=(",", ":")))
    file.write("\n]}\n")
    return count


def _events(recording: Recording) -> Iterator[Event]:
    steps = recording.steps[["step", *STEP_ARGUMENTS]]
    context = steps["context_tokens"].astype(object)
    steps = steps.assign(context_tokens=context.where(context.notna(), None))
    times = recording.step_times
    # Where the device is asynchronous, a rank's own times are only those of its launches.
    by_results = times[times["clock"] != "host"].merge(steps, on="step")
    by_rank = recording.rank_steps.merge(steps, on="step")
    by_rank = by_rank[by_rank[["draft_ns", "verify_ns", "sample_ns"]].notna().any(axis=1)]
    starts = pd.concat([by_results["start_ns"], by_rank["start_ns"]])
    if starts.empty:
        return
    origin_ns = int(starts.min())

    def span(name: str, row: Any, duration_ns: int, arguments: Event) -> Event:
        return {
            "name": name,
            "ph": "X",
            "pid": row.rank,
            "tid": row.thread,
            "ts": (row.start_ns - origin_ns) / NS_PER_US,
            "dur": duration_ns / NS_PER_US,
            "args": {"step": row.step, **arguments},
        }

    ranks = sorted(by_rank["rank"].unique().tolist())
    for rank in ranks:
        yield _track_name(rank, f"rank {rank}")
    server_track = max(ranks, default=-1) + 1
    if len(by_results):
        yield _track_name(server_track, "server (from one result to the next)")

    row: Any
    for frame in (by_rank, by_results.assign(rank=server_track, thread=0)):
        for row in frame.itertuples():
            yield span("step", row, row.step_ns, {n: getattr(row, n) for n in STEP_ARGUMENTS})
    for row in recording.spans.merge(steps[["step", "kind"]], on="step").itertuples():
        yield span(row.phase, row, row.duration_ns, {"kind": row.kind})
    for row in recording.collectives.itertuples():
        name = f"{row.op}_wait" if row.is_wait else row.op
        yield span(name, row, row.duration_ns, {"phase": row.phase, "bytes": row.bytes})


def _track_name(track: int, name: str) -> Event:
    return {"name": "process_name", "ph": "M", "pid": track, "tid": 0, "args": {"name": name}}
