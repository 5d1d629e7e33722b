"""A burst's traces, checked and turned into rows. They come from the server, so may be anything."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median_low
from typing import Any, BinaryIO, NamedTuple

from specprof.collectors.engines.outline import (
    COUNT,
    MarkedStep,
    Outline,
    Span,
    flattened,
    named_stretches,
)
from specprof.collectors.traces.events import LATEST_NS, read_trace
from specprof.collectors.traces.profile import RankProfile, profile_of
from specprof.collectors.traces.rows import TORN, checked_tables
from specprof.collectors.traces.stream import BadTrace
from specprof.collectors.user_files import UserFile
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.records import Phase

BURST_STEP = re.compile(rf"specprof step {COUNT}$")
BURST_PHASES = {f"specprof {p.name.lower()}": p for p in (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE)}
RESTART = "restart the server before the next burst"


class BurstStep(NamedTuple):
    number: int  # the recording's step
    start_ns: int  # the host's monotonic time at which its annotation opened
    tokens: int  # in the forward pass, or ABSENT


class BurstRows(NamedTuple):
    tables: Tables
    facts: dict[str, Any]  # for Facts.updated
    steps: int  # that were used
    problem: str  # why the burst counts as not measured; empty if it is usable


def read_burst(
    traces: Mapping[int, BinaryIO],
    steps: Mapping[int, Mapping[int, BurstStep]],
    most_steps: int,
    facts: Facts,
) -> BurstRows:
    """Both are keyed by rank. `steps[rank][N]` is the step annotated as `specprof step N`."""
    profiles: dict[int, RankProfile] = {}
    ranks_by_step: Counter[int] = Counter()
    problems = []
    for rank, file in sorted(traces.items()):
        try:
            profile, numbers = _read_rank(file, steps.get(rank, {}), facts)
        except BadTrace as error:
            problems.append(f"the trace of rank {rank} {error}")
        except OSError as error:
            problems.append(f"the trace of rank {rank} cannot be read ({error.strerror})")
        else:
            profiles[rank] = profile.shortened(len(traces))
            ranks_by_step.update(numbers)

    expected = min(facts.ranks or 1, len(traces))  # the others may be on another machine
    members = {step: n for step, n in sorted(ranks_by_step.items()) if n >= expected}
    if not members:
        none_shared = "no step after the first was profiled by all of its ranks; ask for more steps"
        return BurstRows({}, {}, 0, problems[0] if problems else none_shared)
    tokens = {step.number: step.tokens for by_label in steps.values() for step in by_label.values()}
    checked = checked_tables(profiles, members, tokens, facts, most_steps)
    if checked.steps:
        return BurstRows(checked.tables, {"kernels": checked.kernel_names}, len(checked.steps), "")
    fault = next(iter(checked.faults.values()), "it was asked for no step")
    return BurstRows({}, {}, 0, f"{TORN}; {RESTART}" if fault == TORN else fault)


def _read_rank(
    file: BinaryIO, steps: Mapping[int, BurstStep], facts: Facts
) -> tuple[RankProfile, set[int]]:
    """On the recording's step numbers and clock."""
    file.seek(0)
    trace = read_trace(UserFile(file, "the trace"))
    if not trace.has_kernels and (facts.device or "cpu") != "cpu":
        raise BadTrace(
            "has no kernels, as happens when another profiler has run in that process; " + RESTART
        )
    outline = burst_outline(trace.spans)
    if not outline.steps:
        raise BadTrace("has no step")
    # The profiler loses kernels as it starts, so the first step is never used.
    known = {at: steps[s.label] for at, s in enumerate(outline.steps) if at and s.label in steps}
    offsets_ns = [step.start_ns - outline.steps[at].start_ns for at, step in known.items()]
    numbers = {at: step.number for at, step in known.items()}
    profile = profile_of(trace, outline)
    later_ns = median_low(offsets_ns or [0])
    if abs(later_ns) > LATEST_NS:
        raise BadTrace("has steps at impossible times")
    used = set(numbers.values())
    return profile.renumbered(numbers, later_ns).of_steps(used), used


def burst_outline(spans: Sequence[Span]) -> Outline:
    steps = [
        MarkedStep(span.start_ns, span.end_ns, label=int(found[1]))
        for span in spans
        if (found := BURST_STEP.match(span.name))
    ]
    return Outline(steps, flattened(named_stretches(spans, BURST_PHASES)))
