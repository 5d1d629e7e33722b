"""The NVTX ranges of TensorRT-LLM's PyTorch back end. They are taken from its source."""

from __future__ import annotations

import re
from collections.abc import Sequence

from specprof.collectors.engines.outline import (
    COUNT,
    MarkedStep,
    Outline,
    Span,
    Stretch,
    TraceFormat,
    flattened,
    named_stretches,
    outside,
)
from specprof.records import Phase

FORWARD = re.compile(
    rf"\[Executor\] _forward_step(?: \d+)?: {COUNT} ctx reqs, (?:\d+ ctx tokens, )?{COUNT} gen reqs"
)
DRAFTS_INSIDE = "a drafter that runs inside the forward pass, as MTP does, counts as verify"


def _outline(spans: Sequence[Span]) -> Outline:
    steps = [
        MarkedStep.of_requests(span, int(found[1]), int(found[2]))
        for span in spans
        if (found := FORWARD.match(span.name)) and int(found[1]) + int(found[2])
    ]
    drafting = named_stretches(spans, {"prepare_draft_tokens": Phase.DRAFT})
    stretches = [Stretch(step.start_ns, step.end_ns, Phase.VERIFY) for step in steps]
    stretches += outside(drafting, named_stretches(spans, {"_sample_async": Phase.SAMPLE}))
    return Outline(steps, flattened(stretches + drafting), notice="" if drafting else DRAFTS_INSIDE)


FORMAT = TraceFormat(r"\[Executor\] _forward_step|prepare_draft_tokens$|_sample_async$", _outline)
