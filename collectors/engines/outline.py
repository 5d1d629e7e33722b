"""What an engine reads from the spans in a profiler's trace: its steps and their phases.

A span is an annotation of torch's profiler, an NVTX range, or a call of a Python function.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, TypeVar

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

    @staticmethod
    def of_requests(span: Span, prefilling: int, decoding: int) -> MarkedStep:
        with_prompts = StepKind.MIXED if decoding else StepKind.PREFILL
        kind = with_prompts if prefilling else StepKind.DECODE
        return MarkedStep(span.start_ns, span.end_ns, kind, prefilling + decoding)


class Stretch(NamedTuple):
    start_ns: int
    end_ns: int
    phase: Phase  # HOST is the work of a step whose phases are not known


Interval = TypeVar("Interval", MarkedStep, Stretch)


class Outline(NamedTuple):
    steps: list[MarkedStep]
    stretches: list[Stretch]  # in order, and none overlaps another
    engine: str | None = None
    more_phases: str = ""  # how to make the engine mark them
    notice: str = ""
    states_kinds: bool = True  # or else a step that seems to decode may hold a prompt
    verifies_drafts: bool = False  # where the steps show that
    may_mark_part_of_draft: bool = False
    estimated: frozenset[Phase] = frozenset()  # from the order of the launches

    @property
    def phases(self) -> set[Phase]:
        return {stretch.phase for stretch in self.stretches}


class TraceFormat(NamedTuple):
    span_names: str  # a pattern for how they start. No other span is kept
    outline: Callable[[Sequence[Span]], Outline]  # it has no steps where they are another engine's
    version_header: str = ""  # the trace's key for the engine's version
    # The Python frames that become spans, by the name that each gets. A pattern matches the end
    # of "path/file.py: function".
    frames: Mapping[str, str] = {}
    for_nvtx: str = ""  # what it must be started with, to mark its steps for Nsight
    accepting_kernels: str = ""  # a pattern for how those start that accept or reject a draft


def named_stretches(spans: Sequence[Span], phases: Mapping[str, Phase]) -> list[Stretch]:
    return [Stretch(s.start_ns, s.end_ns, phases[s.name]) for s in spans if s.name in phases]


def unshaped_steps(spans: Sequence[Span], *names: str) -> list[MarkedStep]:
    """From the first of those names that occurs. They do not say what a step holds."""
    steps: list[MarkedStep] = []
    for name in names:
        for span in spans:
            # A subclass's method calls its parent's.
            if span.name == name and not (steps and span.start_ns < steps[-1].end_ns):
                steps.append(MarkedStep(span.start_ns, span.end_ns))
        if steps:
            break
    return steps


def holding(intervals: Sequence[Interval], time_ns: int) -> Interval | None:
    """They are in order, and none overlaps another."""
    at = bisect_right(intervals, time_ns, key=lambda each: each.start_ns) - 1
    return intervals[at] if at >= 0 and time_ns < intervals[at].end_ns else None


def outside(others: Sequence[Stretch], stretches: Sequence[Stretch]) -> list[Stretch]:
    """Those of the stretches that begin in none of the others."""
    flat = flattened(others)
    return [stretch for stretch in stretches if holding(flat, stretch.start_ns) is None]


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
