"""What an engine reads from the spans in a torch profiler's trace: its steps and their phases."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from specprof.records import ABSENT, Phase, StepKind

COUNT = r"(\d{1,9})(?!\d)"  # for patterns of names


class Span(NamedTuple):
    start_ns: int
    end_ns: int
    name: str
    process: int


class MarkedStep(NamedTuple):
    start_ns: int
    end_ns: int
    kind: StepKind = StepKind.DECODE
    batch: int = ABSENT
    tokens: int = ABSENT
    label: int = ABSENT  # a burst's own number for it


class Stretch(NamedTuple):
    start_ns: int
    end_ns: int
    phase: Phase


class Outline(NamedTuple):
    steps: list[MarkedStep]
    stretches: list[Stretch]  # in order, and none overlaps another
    engine: str | None = None
    more_phases: str = ""  # how to make the engine mark them
    notice: str = ""


class TraceFormat(NamedTuple):
    span_names: str  # a pattern for how they start. No other span is kept
    outline: Callable[[Sequence[Span]], Outline]  # it has no steps where they are another engine's
    version_header: str = ""  # the trace's key for the engine's version


def named_stretches(spans: Sequence[Span], phases: Mapping[str, Phase]) -> list[Stretch]:
    return [Stretch(s.start_ns, s.end_ns, phases[s.name]) for s in spans if s.name in phases]


def flattened(stretches: Sequence[Stretch]) -> list[Stretch]:
    """Each moment goes to the stretch that began last among those open then."""
    stretches = [stretch for stretch in stretches if stretch.start_ns < stretch.end_ns]
    waiting = sorted(stretches, key=lambda s: (s.start_ns, -s.end_ns), reverse=True)
    edges_ns = sorted({ns for stretch in stretches for ns in stretch[:2]})
    opened: list[Stretch] = []
    flat: list[Stretch] = []
    last = None
    for start_ns, end_ns in pairwise(edges_ns):
        while opened and opened[-1].end_ns <= start_ns:
            opened.pop()
        while waiting and waiting[-1].start_ns <= start_ns:
            opened.append(waiting.pop())
        if not opened:
            continue
        # A span inside another of the same phase does not divide it.
        if flat and flat[-1].phase == opened[-1].phase and last is opened[0]:
            flat[-1] = flat[-1]._replace(end_ns=end_ns)
        else:
            flat.append(Stretch(start_ns, end_ns, opened[-1].phase))
        last = opened[0]
    return flat
