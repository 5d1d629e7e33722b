"""The probe's records, decoded. They come from the server, so a bad one is a ValueError."""

from __future__ import annotations

import json
from collections.abc import Mapping
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from specprof.collectors.probe.tap import sums
from specprof.model.facts import MOST_KERNEL_NAMES
from specprof.model.tables import Rows
from specprof.recording.limits import LARGEST_COUNT, LATEST_NS
from specprof.records import (
    ABSENT,
    ALL_PARTS,
    COLLECTIVE_FIELDS,
    REQUEST_FIELDS,
    SPAN_FIELDS,
    Clock,
    Op,
    Phase,
    StepKind,
)
from specprof.redaction import plain_text

LARGEST_FACTS_BYTES = 16 * 1024
COUNTS_HEADER_WORDS, TIMING_HEADER_WORDS = 9, 13
REQUEST = {name: at for at, name in enumerate(REQUEST_FIELDS)}
SPAN = {name: at for at, name in enumerate(SPAN_FIELDS)}
COLLECTIVE = {name: at for at, name in enumerate(COLLECTIVE_FIELDS)}
SUMS_FIELDS = (*sums.PREFIX_FIELDS, *sums.HEADER_FIELDS)
SINGLE = {name: at for at, name in enumerate(sums.SINGLE_FIELDS)}
MOST_WAITING_STEPS = 8192
NEWS_TYPES = {"problem": str, "cupti": int, "stall_ms": float}


class TrialLabel(NamedTuple):
    """What a trial did to a step. These are the TRIAL_FIELDS."""

    round: int
    length: int
    own_length: int
    is_settled: int
    lacks_graph: int


class Counts(NamedTuple):
    """A step's result, from the process that schedules."""

    key: int
    at_ns: int
    previous_at_ns: int  # ABSENT after idle time
    kind: int
    batch: int
    tokens: int
    context_tokens: int
    requests: Rows
    drafters: Rows | None = None  # rows of DRAFTER_FIELDS, where the engine tells them apart
    waiting: int = ABSENT  # requests that have no place in the batch yet
    kv_permille: int = ABSENT  # of the KV cache that is in use, while any request waits
    trial: TrialLabel | None = None
    probe_ns: int = ABSENT  # what the probe took from its thread, since that thread's last record


class Timing(NamedTuple):
    """One rank's share of a step."""

    key: int
    at_ns: int  # its end
    start_ns: int
    thread: int
    measured: int
    spans: Rows
    collectives: Rows
    device_period: tuple[int, int] | None = None  # start and length, where spans are the device's
    graph_mode: int = ABSENT
    draft_replays: int = ABSENT
    burst_step: int = ABSENT  # any other value means that a burst slowed the step
    tap_step: int = ABSENT  # its serial among the steps that the tap traced, or TOUCHED
    probe_ns: int = ABSENT  # as in Counts

    @property
    def period(self) -> tuple[int, int]:
        return self.device_period or (self.start_ns, self.at_ns - self.start_ns)


def decode_counts(body: bytes) -> Counts:
    words = np.frombuffer(body, np.int64)
    header, words = words[:COUNTS_HEADER_WORDS].tolist(), words[COUNTS_HEADER_WORDS:]
    key, at_ns, previous_at_ns, kind, batch, tokens, context_tokens, waiting, kv_permille = header
    requests = words.reshape(-1, len(REQUEST_FIELDS))
    shape = (StepKind(kind), batch, tokens, context_tokens)
    return Counts(key, at_ns, previous_at_ns, *shape, requests, None, waiting, kv_permille)


def decode_trial_label(body: bytes) -> TrialLabel:
    words = np.frombuffer(body, np.int64)
    if len(words) != len(TrialLabel._fields) or not 0 <= words.min() <= words.max() < LARGEST_COUNT:
        raise ValueError("a trial's step is impossible")
    return TrialLabel(*words.tolist())


def decode_timing(body: bytes) -> Timing:
    words = np.frombuffer(body, np.int64)
    header, words = words[:TIMING_HEADER_WORDS].tolist(), words[TIMING_HEADER_WORDS:]
    key, end_ns, start_ns, thread, burst_step, measured, clock, *rest = header
    period_start_ns, period_ns, graph_mode, draft_replays, tap_step, span_words = rest
    if not (
        0 <= start_ns <= end_ns and 0 <= measured <= ALL_PARTS and min(span_words, period_ns) >= 0
    ):
        raise ValueError("a step's header is impossible")
    spans = words[:span_words].reshape(-1, len(SPAN_FIELDS))
    collectives = words[span_words:].reshape(-1, len(COLLECTIVE_FIELDS))
    _check_codes(spans[:, SPAN["phase"]], Phase)
    _check_codes(collectives[:, COLLECTIVE["phase"]], Phase)
    _check_codes(collectives[:, COLLECTIVE["op"]], Op)
    period = (period_start_ns, period_ns) if clock == Clock.DEVICE else None
    on_gpu = (period, graph_mode, draft_replays, burst_step, tap_step)
    return Timing(key, end_ns, start_ns, thread, measured, spans, collectives, *on_gpu)


def decode_facts(body: bytes) -> dict[str, Any]:
    try:
        facts = json.loads(body) if len(body) <= LARGEST_FACTS_BYTES else None
    except RecursionError:
        facts = None
    if not isinstance(facts, dict):
        raise ValueError("the server's description is not a small object")
    return facts


def _check_codes(codes: Rows, meaning: type[IntEnum]) -> None:
    if len(codes) and codes.view(np.uint64).max() >= len(meaning):
        raise ValueError(f"a record has an unknown {meaning.__name__}")


class StepSums(NamedTuple):
    """The probe's `tap/sums.py` describes each."""

    header: dict[str, int]
    segments: Rows
    graphs: Rows
    singles: Rows


class TracedStep(NamedTuple):
    """A step that every rank traced. Both mappings are by rank."""

    number: int
    counts: Counts
    timings: Mapping[int, Timing]
    sums: Mapping[int, StepSums]  # they come later


class KernelInbox:
    """What one probe has sent of its traced steps."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self.steps: dict[int, StepSums] = {}  # by serial, until they are taken
        self.last_serial = 0
        self.news: dict[str, Any] = {}

    def add_news(self, news: dict[str, Any]) -> None:
        self.news |= {k: v for k, v in news.items() if type(v) is NEWS_TYPES.get(k)}

    def add_name(self, body: bytes) -> None:
        if len(self.names) == MOST_KERNEL_NAMES:
            raise ValueError("there are too many kernel names")
        self.names.append(plain_text(body.decode(errors="replace")))

    def add_sums(self, body: bytes) -> None:
        step = _decode_sums(np.frombuffer(body, np.int64), len(self.names))
        self.last_serial = step.header["serial"]
        self.steps[self.last_serial] = step
        if len(self.steps) > MOST_WAITING_STEPS:
            del self.steps[next(iter(self.steps))]

    def take(self, serial: int) -> StepSums | None:
        """Earlier steps go too: they were not timed on every rank."""
        while self.steps and (oldest := next(iter(self.steps))) < serial:
            del self.steps[oldest]
        return self.steps.pop(serial, None)


def _decode_sums(words: Rows, name_count: int) -> StepSums:
    header = dict(zip(SUMS_FIELDS, words[: len(SUMS_FIELDS)].tolist(), strict=True))
    shapes = (
        (header["segments"], sums.SEGMENT_WORDS),
        (header["graphs"], len(sums.GRAPH_FIELDS)),
        (header["singles"], len(sums.SINGLE_FIELDS)),
    )
    parts, at = [], len(SUMS_FIELDS)
    for count, width in shapes:
        parts.append(words[at : at + max(count, 0) * width].reshape(-1, width))
        at += count * width
    segments, graphs, singles = parts
    # All but the moments.
    amounts = (words[: len(SUMS_FIELDS)], segments[:, 2:], graphs, singles[:, 1:])
    is_possible = (
        at == len(words)
        and len(segments) % 2 == 1
        and 0 <= words.min() <= words.max() < LATEST_NS
        and all(part.max(initial=0) < 8 * LARGEST_COUNT for part in amounts)
        and singles[:, SINGLE["kind"]].max(initial=-1) < name_count
        and singles[:, SINGLE["segment"]].max(initial=0) < len(segments)
    )
    if not is_possible:
        raise ValueError("a step's kernel sums are impossible")
    return StepSums(header, segments, graphs, singles)
