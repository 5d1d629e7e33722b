"""A recording as a Chrome trace: one track a rank, with phases and collectives inside steps."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, TextIO

import pandas as pd

from specprof.recording.reader import Recording

Event = dict[str, Any]
NS_PER_US = 1000
FIRST_STREAM_TRACK = 2**23  # above every thread id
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
    arguments = steps[STEP_ARGUMENTS].astype(object)
    steps = steps[["step"]].join(arguments.where(arguments.notna(), None))
    times = recording.step_times
    # Where the device is asynchronous, a rank's own times are only those of its launches.
    by_results = times[times["clock"].isin(["results", "late_results"])].merge(steps, on="step")
    by_rank = recording.rank_steps.merge(steps, on="step")
    by_rank = by_rank[by_rank[["draft_ns", "verify_ns", "sample_ns"]].notna().any(axis=1)]
    kernels = recording.kernels
    streams = kernels.groupby(["rank", "stream"])
    kernels = kernels.assign(thread=FIRST_STREAM_TRACK + streams.ngroup())
    starts = pd.concat([frame["start_ns"] for frame in (by_results, by_rank, kernels)])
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
            "args": {"step": row.step if row.step >= 0 else None, **arguments},
        }

    ranks = sorted({*by_rank["rank"].unique().tolist(), *kernels["rank"].unique().tolist()})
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
    for row in kernels.drop_duplicates("thread").itertuples():
        stream = f"{'thread' if recording.facts.device == 'cpu' else 'stream'} {row.stream}"
        yield _track_name(row.rank, stream) | {"name": "thread_name", "tid": row.thread}
    for row in kernels.itertuples():
        about = {"phase": row.phase, "class": row.kernel_class, "in_graph": bool(row.in_graph)}
        yield span(row.name if isinstance(row.name, str) else "kernel", row, row.duration_ns, about)


def _track_name(track: int, name: str) -> Event:
    return {"name": "process_name", "ph": "M", "pid": track, "tid": 0, "args": {"name": name}}
