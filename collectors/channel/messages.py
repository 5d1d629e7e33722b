"""The probe's records, decoded. They come from the server, so a bad one is a ValueError."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from specprof.collectors.probe.step_records import RESULT_FIELDS, SHAPE_FIELDS
from specprof.collectors.probe.tap import sums
from specprof.model.facts import MOST_KERNEL_NAMES
from specprof.model.tables import Rows
from specprof.recording.limits import LARGEST_COUNT, LATEST_NS, LONGEST_NS
from specprof.records import (
    ABSENT,
    COLLECTIVE_FIELDS,
    REQUEST_FIELDS,
    SPAN_FIELDS,
    StepKind,
)
from specprof.redaction import plain_text

LARGEST_FACTS_BYTES = 16 * 1024
MOST_TOKENS = 2**20  # that one request drafts or is given in a step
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


def split_record(record: bytes, fields: tuple[str, ...]) -> tuple[dict[str, Any], bytes]:
    """Its first words by their names, and what follows them."""
    header = np.frombuffer(record, np.int64, len(fields))
    return dict(zip(fields, header.tolist(), strict=True)), record[header.nbytes :]


def decode_counts(body: bytes) -> Counts:
    header, rows = split_record(body, RESULT_FIELDS + SHAPE_FIELDS)
    header["kind"] = StepKind(header["kind"])
    requests = np.frombuffer(rows, np.int64).reshape(-1, len(REQUEST_FIELDS))
    return plausible(Counts(**header, requests=requests))


def plausible(counts: Counts) -> Counts:
    tokens = counts.requests[:, REQUEST["drafted"] :]
    is_possible = (
        (not tokens.size or ABSENT <= tokens.min() <= tokens.max() <= MOST_TOKENS)
        and max(abs(counts.tokens), abs(counts.context_tokens)) <= LARGEST_COUNT
        and 0 <= counts.at_ns < LATEST_NS  # or it could be numbered ahead of good steps
        and ABSENT <= counts.probe_ns <= LONGEST_NS
    )
    if not is_possible:
        raise ValueError("a step's counts are impossible")
    return counts


def decode_trial_label(body: bytes) -> TrialLabel:
    words = np.frombuffer(body, np.int64)
    if len(words) != len(TrialLabel._fields) or not 0 <= words.min() <= words.max() < LARGEST_COUNT:
        raise ValueError("a trial's step is impossible")
    return TrialLabel(*words.tolist())


def decode_facts(body: bytes) -> dict[str, Any]:
    try:
        facts = json.loads(body) if len(body) <= LARGEST_FACTS_BYTES else None
    except RecursionError:
        facts = None
    if not isinstance(facts, dict):
        raise ValueError("the server's description is not a small object")
    return facts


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
