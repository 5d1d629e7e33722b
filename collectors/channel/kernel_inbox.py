"""What one probe has sent of its traced steps. A bad record is a ValueError."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from specprof.collectors.probe.tap import sums
from specprof.model.facts import MOST_KERNEL_NAMES
from specprof.model.tables import Rows
from specprof.recording.limits import LARGEST_COUNT, LATEST_NS
from specprof.redaction import plain_text

FIELDS = (*sums.PREFIX_FIELDS, *sums.HEADER_FIELDS)
SINGLE = {name: at for at, name in enumerate(sums.SINGLE_FIELDS)}
MOST_WAITING_STEPS = 8192
NEWS_TYPES = {"problem": str, "cupti": int, "stall_ms": float}


class StepSums(NamedTuple):
    """The probe's `tap/sums.py` describes each."""

    header: dict[str, int]
    segments: Rows
    graphs: Rows
    singles: Rows


class KernelInbox:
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
        step = _decoded(np.frombuffer(body, np.int64), len(self.names))
        self.last_serial = step.header["serial"]
        self.steps[self.last_serial] = step
        if len(self.steps) > MOST_WAITING_STEPS:
            del self.steps[next(iter(self.steps))]

    def take(self, serial: int) -> StepSums | None:
        """Earlier steps go too: they were not timed on every rank."""
        while self.steps and (oldest := next(iter(self.steps))) < serial:
            del self.steps[oldest]
        return self.steps.pop(serial, None)


def _decoded(words: Rows, name_count: int) -> StepSums:
    header = dict(zip(FIELDS, words[: len(FIELDS)].tolist(), strict=True))
    shapes = (
        (header["segments"], sums.SEGMENT_WORDS),
        (header["graphs"], len(sums.GRAPH_FIELDS)),
        (header["singles"], len(sums.SINGLE_FIELDS)),
    )
    parts, at = [], len(FIELDS)
    for count, width in shapes:
        parts.append(words[at : at + max(count, 0) * width].reshape(-1, width))
        at += count * width
    segments, graphs, singles = parts
    amounts = (words[: len(FIELDS)], segments[:, 2:], graphs, singles[:, 1:])  # all but moments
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
