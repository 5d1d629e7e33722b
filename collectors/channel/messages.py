"""The probe's records, decoded. They come from the server, so a bad one is a ValueError."""

from __future__ import annotations

import json
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np

from specprof.model.tables import Rows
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

LARGEST_FACTS_BYTES = 16 * 1024
COUNTS_HEADER_WORDS, TIMING_HEADER_WORDS = 9, 13
REQUEST = {name: at for at, name in enumerate(REQUEST_FIELDS)}
SPAN = {name: at for at, name in enumerate(SPAN_FIELDS)}
COLLECTIVE = {name: at for at, name in enumerate(COLLECTIVE_FIELDS)}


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
