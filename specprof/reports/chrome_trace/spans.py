"""The trace's spans: steps, their phases and collectives, and the kernels of a burst."""

from __future__ import annotations

import itertools
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from specprof.model.facts import Facts
from specprof.model.tables import Columns, chosen
from specprof.records import ABSENT, Clock, KernelClass, Op, Phase, StepKind
from specprof.reports.chrome_trace.events import Events, arrow, rows_by_time, span, track_name

FIRST_STREAM_TRACK = 2**23  # above every thread id
MOST_LANES = 32
LARGEST_DRIFT_NS = 1_000_000
STEP_COUNTS = ["batch", "context_tokens", "drafted", "accepted", "delivered"]
STEP_COUNTS += ["tokens", "drafts", "real_drafts"]
KINDS, PHASES, OPS, CLASSES = (
    {int(member): f'"{member.name.lower()}"' for member in kind}
    for kind in (StepKind, Phase, Op, KernelClass)
)
WAITS = {op: f'{name[:-1]}_wait"' for op, name in OPS.items()}
NULL = "null"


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

    def __init__(self, facts: Facts) -> None:
        self.ranks: set[int] = set()
        self._facts = facts
        self._lanes: defaultdict[tuple[int, str], list[list[int]]] = defaultdict(list)
        self._lane_count = 0

    def name_ranks(self, batch: Columns) -> Events:
        new = sorted(set(np.unique(batch["rank"]).tolist()) - self.ranks)
        self.ranks.update(new)
        return [track_name(self._rank_name(rank), rank) for rank in new]

    def _rank_name(self, rank: int) -> str:
        if self._facts.has_windows:
            return f"rank {rank} (a burst, from its own time 0)"
        node = self._facts.node_of(rank)
        return f"rank {rank} on {node}" if node else f"rank {rank}"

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


def rank_steps(batches: Iterable[Columns], origin_ns: int, tracks: Tracks) -> Iterator[Events]:
    ends = TrackEnds()
    for batch in batches:
        # Where the device is asynchronous, a rank's own times are only those of its launches.
        phases_ns = np.stack([batch["draft_ns"], batch["verify_ns"], batch["sample_ns"]])
        timed = chosen(batch, (phases_ns != ABSENT).any(axis=0))
        events, arguments = tracks.name_ranks(timed), _step_arguments(timed)
        rows = rows_by_time(timed, origin_ns, "step_ns", "rank", "thread", "step")
        for start_ns, step_ns, rank, thread, step in rows:
            start_ns, step_ns = ends.trim((rank, thread), start_ns, step_ns)
            events.append(span('"step"', rank, thread, start_ns, step_ns, arguments[step]))
        yield events


def server_steps(
    batches: Iterable[Columns], origin_ns: int, tracks: Tracks, has_replicas: bool
) -> Iterator[Events]:
    """Steps that were timed only by their results, on a track after those of the ranks."""
    pid, is_named = max(tracks.ranks, default=-1) + 1, False
    for batch in batches:
        timed = chosen(batch, np.isin(batch["clock"], [Clock.RESULTS, Clock.LATE_RESULTS]))
        events, arguments = [], _step_arguments(timed)
        if arguments and not is_named:
            events.append(track_name("server (from one result to the next)", pid))
            is_named = True
        for start_ns, step_ns, replica, step in rows_by_time(
            timed, origin_ns, "step_ns", "replica", "step"
        ):
            name = f"replica {replica}" if has_replicas else "steps"
            lane = tracks.lane(events, pid, name, start_ns, step_ns)
            events.append(span('"step"', pid, lane, start_ns, step_ns, arguments[step]))
        yield events


def phases(batches: Iterable[Columns], origin_ns: int, tracks: Tracks) -> Iterator[Events]:
    """An arrow leads to a verify span from the last draft before it on its thread.

    That is the previous step's in an engine that drafts at the end of a step.
    """
    ends, arrow_numbers = TrackEnds(), itertools.count(1)
    drafting, verifying = int(Phase.DRAFT), int(Phase.VERIFY)
    latest_drafts_ns: dict[tuple[int, int], int] = {}
    verified_steps: dict[tuple[int, int], int] = {}
    for batch in batches:
        events = tracks.name_ranks(batch)
        # A trace does not count drafts, so there any step but a prefill may have one.
        may_have_draft = (batch["drafts"] == ABSENT) & (batch["kind"] != StepKind.PREFILL)
        columns = batch | {"has_draft": (batch["drafts"] > 0) | may_have_draft}
        names = ("rank", "thread", "step", "kind", "phase", "has_draft")
        for row in rows_by_time(columns, origin_ns, "duration_ns", *names):
            start_ns, duration_ns, rank, thread, step, kind, phase, has_draft = row
            track = rank, thread
            start_ns, duration_ns = ends.trim(track, start_ns, duration_ns)
            name = PHASES.get(phase, '"phase"')
            about = f'"step":{step},"kind":{KINDS.get(kind, NULL)}'
            events.append(span(name, rank, thread, start_ns, duration_ns, about))
            if phase == drafting and duration_ns:
                latest_drafts_ns[track] = start_ns
            elif phase == verifying and duration_ns and verified_steps.get(track) != step:
                verified_steps[track] = step  # its logits may have a span of their own
                draft_ns = latest_drafts_ns.pop(track, start_ns)
                if has_draft and draft_ns < start_ns:
                    events += arrow(next(arrow_numbers), rank, thread, draft_ns, start_ns)
        yield events


def collectives(batches: Iterable[Columns], origin_ns: int, tracks: Tracks) -> Iterator[Events]:
    names = ("rank", "thread", "step", "op", "is_wait", "phase", "bytes", "group_size")
    for batch in batches:
        events = tracks.name_ranks(batch)
        for row in rows_by_time(batch, origin_ns, "duration_ns", *names):
            start_ns, duration_ns, rank, thread, step, op, is_wait, phase, size, ranks = row
            about = f'{_place(step, phase)},"bytes":{_number(size)},"group_size":{_number(ranks)}'
            name = (WAITS if is_wait else OPS).get(op, '"other"')
            events.append(span(name, rank, thread, start_ns, duration_ns, about))
        yield events


def traced_calls(
    batches: Iterable[Columns], origin_ns: int, tracks: Tracks, is_upper_bound: bool
) -> Iterator[Events]:
    """The profiler's clock is only near to that of the phases, so these cannot nest in them."""
    names = ("rank", "step", "op", "phase", "bytes", "bytes_derived", "transfer_ns")
    for batch in batches:
        events = tracks.name_ranks(batch)
        for row in rows_by_time(batch, origin_ns, "duration_ns", *names):
            start_ns, duration_ns, rank, step, op, phase, size, is_derived, transfer_ns = row
            size_name = "bytes_estimated" if is_derived == 1 else "bytes"
            about = f'{_place(step, phase)},"{size_name}":{_number(size)}'
            about += f',"transfer_ns":{_number(transfer_ns)}'
            if is_upper_bound:
                about += ',"transfer_is_upper_bound":true'
            lane = tracks.lane(events, rank, "collectives", start_ns, duration_ns)
            events.append(span(OPS.get(op, '"other"'), rank, lane, start_ns, duration_ns, about))
        yield events


def kernels(
    batches: Iterable[Columns], origin_ns: int, tracks: Tracks, facts: Facts
) -> Iterator[Events]:
    kernel_names = dict(enumerate(map(json.dumps, facts.kernels)))
    word = "thread" if facts.device == "cpu" else "stream"
    names = ("rank", "stream", "step", "phase", "name", "kernel_class", "in_graph")
    for batch in batches:
        events = tracks.name_ranks(batch)
        for row in rows_by_time(batch, origin_ns, "duration_ns", *names):
            start_ns, duration_ns, rank, stream, step, phase, name, kernel_class, in_graph = row
            about = f'{_place(step, phase)},"class":{CLASSES.get(kernel_class, NULL)}'
            about += f',"in_graph":{"true" if in_graph else "false"}'
            lane = tracks.lane(events, rank, f"{word} {stream}", start_ns, duration_ns)
            name = kernel_names.get(name, '"kernel"')
            events.append(span(name, rank, lane, start_ns, duration_ns, about))
        yield events


def _number(value: int) -> int | str:
    return NULL if value == ABSENT else value


def _place(step: int, phase: int) -> str:
    return f'"step":{step if step >= 0 else NULL},"phase":{PHASES.get(phase, NULL)}'


def _step_arguments(batch: Columns) -> dict[int, str]:
    firsts = np.unique(batch["step"], return_index=True)[1]
    columns = (batch[name][firsts].tolist() for name in ("step", "kind", *STEP_COUNTS))
    counts_format = ",".join(f'"{name}":{{}}' for name in STEP_COUNTS)
    return {
        step: f'"step":{step},"kind":{KINDS.get(kind, NULL)},'
        + counts_format.format(*map(_number, counts))
        for step, kind, *counts in zip(*columns, strict=True)
    }
