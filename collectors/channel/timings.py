"""Decoding one rank's times of a step. They come from the server, so bad ones are a ValueError."""

from __future__ import annotations

from enum import IntEnum
from types import SimpleNamespace

import numpy as np

from specprof.collectors.channel.device_times import DeviceTimeline, Placed, Reading
from specprof.collectors.channel.messages import COLLECTIVE, SPAN, Timing, split_record
from specprof.collectors.probe.step_records import READING_FIELDS, TIMING_FIELDS, UNSTATED
from specprof.model.tables import Rows
from specprof.recording.limits import LATEST_NS, LONGEST_NS
from specprof.records import ABSENT, ALL_PARTS, GraphMode, Op, Part, Phase

# A full graph may have a small one ahead of it, for its metadata. Piecewise, each layer has one.
GRAPH_MODE_BY_REPLAYS = (GraphMode.EAGER, GraphMode.FULL, GraphMode.FULL, GraphMode.PIECEWISE)


def decode_timing(body: bytes, timeline: DeviceTimeline) -> Timing:
    header, rest = split_record(body, TIMING_FIELDS)
    step = SimpleNamespace(**header)
    amounts = (step.span_words, step.collective_words, step.verify_replays, step.draft_replays)
    if not (
        0 <= step.start_ns <= step.end_ns
        and 0 <= step.measured <= ALL_PARTS
        and min(amounts) >= 0
        and 0 <= step.probe_ns <= LONGEST_NS
        and UNSTATED <= step.stated_graph_mode <= max(GraphMode)
        and step.span_words + step.collective_words <= len(rest)
    ):
        raise ValueError("a step's header is impossible")
    words = np.frombuffer(rest, np.int64, step.span_words + step.collective_words)
    spans = words[: step.span_words].reshape(-1, len(SPAN))
    collectives = words[step.span_words :].reshape(-1, len(COLLECTIVE))
    _check_codes(spans[:, SPAN["phase"]], Phase)
    _check_codes(collectives[:, COLLECTIVE["phase"]], Phase)
    _check_codes(collectives[:, COLLECTIVE["op"]], Op)
    timing = Timing(
        *(step.key, step.end_ns, step.start_ns, step.thread, step.measured),
        spans=spans if step.measured else spans[:0],
        collectives=collectives if step.measured & Part.COLLECTIVES else collectives[:0],
        burst_step=step.burst_step,
        probe_ns=step.probe_ns,
    )
    if not step.is_on_gpu:
        return timing
    timing = timing._replace(
        collectives=collectives[:0],
        graph_mode=_graph_mode(step, spans),
        draft_replays=step.draft_replays if len(spans) else ABSENT,
        tap_step=step.tap_step,
    )
    placed = _place(step.thread, spans, rest[words.nbytes :], timeline)
    if placed is None:  # the host's stamps saw only the launches
        return timing._replace(measured=0, spans=spans[:0])
    starts_ns, ends_ns = np.array(placed.marks_ns, np.int64).reshape(-1, 2).T
    return timing._replace(
        spans=np.column_stack((spans[:, SPAN["phase"]], starts_ns, ends_ns - starts_ns)),
        device_period=(placed.start_ns, placed.marks_ns[-1] - placed.start_ns),
    )


def _graph_mode(step: SimpleNamespace, spans: Rows) -> int:
    """Of the target's forward pass."""
    if step.stated_graph_mode != UNSTATED:
        return int(step.stated_graph_mode)
    if Phase.VERIFY not in spans[:, SPAN["phase"]].tolist():
        return ABSENT
    return GRAPH_MODE_BY_REPLAYS[min(int(step.verify_replays), len(GRAPH_MODE_BY_REPLAYS) - 1)]


def _place(thread: int, spans: Rows, tail: bytes, timeline: DeviceTimeline) -> Placed | None:
    if not tail:
        timeline.skip(thread)
        return None
    header, doubles = split_record(tail, READING_FIELDS)
    gaps_ms = np.frombuffer(doubles, np.float64).tolist()
    recorded_ns = [at for _, start, length in spans.tolist() for at in (start, start + length)]
    is_possible = (
        0 < len(gaps_ms) == len(recorded_ns)
        and sum(map(abs, gaps_ms)) * 1e6 < LATEST_NS  # which no NaN is
        and all(0 <= at_ns < LATEST_NS for at_ns in (header["read_ns"], *recorded_ns))
    )
    if not is_possible:
        raise ValueError("a step's events are impossible")
    gaps_ns = [round(gap_ms * 1e6) for gap_ms in gaps_ms]
    return timeline.place(thread, recorded_ns, Reading(**header, gaps_ns=gaps_ns))


def _check_codes(codes: Rows, meaning: type[IntEnum]) -> None:
    if len(codes) and codes.view(np.uint64).max() >= len(meaning):
        raise ValueError(f"a record has an unknown {meaning.__name__}")
