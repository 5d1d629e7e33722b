"""The steps and phases of one rank's trace: as its engine marks them, or else by launch order."""

from __future__ import annotations

from collections.abc import Sequence

from specprof.collectors.engines.outline import Outline, Span
from specprof.collectors.traces.events import FORMATS, Trace
from specprof.collectors.traces.launch_order import steps_by_order, with_phases_by_order
from specprof.records import Phase


def outline_of(trace: Trace) -> Outline:
    outline = _as_marked(trace.spans)
    lacks_verify = trace.has_kernels and Phase.VERIFY not in outline.phases
    if lacks_verify and (by_order := steps_by_order(trace)):
        outline = by_order._replace(steps=outline.steps or by_order.steps)
    if not outline.steps:
        return outline
    outline = _with_whole_steps(outline)
    lacks_draft = Phase.DRAFT not in outline.phases or outline.may_mark_part_of_draft
    if trace.has_kernels and outline.verifies_drafts and lacks_draft:
        return with_phases_by_order(trace, outline)
    return outline


def _as_marked(spans: Sequence[Span]) -> Outline:
    """Other programs have frames of the same names, so an engine's own spans count for more."""
    outlines = (each.outline(spans)._replace(engine=name) for name, each in FORMATS.items())
    with_steps = (outline for outline in outlines if outline.steps)
    return max(with_steps, key=lambda outline: outline.states_kinds, default=Outline([], []))


def _with_whole_steps(outline: Outline) -> Outline:
    """A step's span covers only part of it, so here each step lasts until the next."""
    ends_ns = [*(step.start_ns for step in outline.steps[1:]), 2**63 - 1]
    steps = [step._replace(end_ns=ns) for step, ns in zip(outline.steps, ends_ns, strict=True)]
    return outline._replace(steps=steps)
