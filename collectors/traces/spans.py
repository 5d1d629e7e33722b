"""Steps and phases from the spans that a burst or an engine puts into a trace."""

from __future__ import annotations

import re
from collections.abc import Sequence

from specprof.collectors.engines.outline import (
    COUNT,
    Outline,
    Span,
    Step,
    flattened,
    named_stretches,
)
from specprof.collectors.engines.registry import ENGINES
from specprof.records import Phase

FORMATS = {name: found for name, engine in ENGINES.items() if (found := engine.trace_format())}
KNOWN_SPAN = re.compile("|".join(["specprof ", *(each.span_names for each in FORMATS.values())]))
BURST_STEP = re.compile(rf"specprof step {COUNT}$")
BURST_PHASES = {f"specprof {p.name.lower()}": p for p in (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE)}


def burst_outline(spans: Sequence[Span]) -> Outline:
    steps = [
        Step(span.start_ns, span.end_ns, label=int(found[1]))
        for span in spans
        if (found := BURST_STEP.match(span.name))
    ]
    return Outline(steps, flattened(named_stretches(spans, BURST_PHASES)))


def engine_outline(spans: Sequence[Span]) -> Outline:
    """A step's span covers only part of it, so here each step lasts until the next."""
    for engine, trace_format in FORMATS.items():
        outline = trace_format.outline(spans)
        if outline.steps:
            ends_ns = [*(step.start_ns for step in outline.steps[1:]), 2**63 - 1]
            steps = [s._replace(end_ns=ns) for s, ns in zip(outline.steps, ends_ns, strict=True)]
            return outline._replace(steps=steps, engine=engine)
    return Outline([], [])
