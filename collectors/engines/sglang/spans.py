"""The spans that SGLang puts into a trace."""

from __future__ import annotations

import re
from bisect import bisect_right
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
)
from specprof.records import ABSENT, Phase, StepKind

FORWARD = re.compile(rf"step\[(\w+) bs={COUNT}(?: toks={COUNT})?")
KINDS = {"EXTEND": StepKind.PREFILL, "SPLIT_PREFILL": StepKind.PREFILL, "MIXED": StepKind.MIXED}


def _outline(spans: Sequence[Span]) -> Outline:
    batches = [span for span in spans if span.name == "scheduler.run_batch"]
    starts_ns = [span.start_ns for span in batches]
    stretches = named_stretches(spans, {"draft": Phase.DRAFT, "draft_extend": Phase.DRAFT})
    drafting = flattened(stretches)
    drafting_starts_ns = [stretch.start_ns for stretch in drafting]
    steps: dict[int, MarkedStep] = {}
    for span in spans:
        if not (found := FORWARD.match(span.name)):
            continue
        mode, batch = found[1], int(found[2])
        at = bisect_right(drafting_starts_ns, span.start_ns) - 1
        if mode.startswith("DRAFT") or (at >= 0 and span.start_ns < drafting[at].end_ns):
            stretches.append(Stretch(span.start_ns, span.end_ns, Phase.DRAFT))
            continue
        stretches.append(Stretch(span.start_ns, span.end_ns, Phase.VERIFY))
        at = bisect_right(starts_ns, span.start_ns) - 1
        whole = batches[at] if at >= 0 and span.start_ns < batches[at].end_ns else span
        tokens = int(found[3] or (batch if mode == "DECODE" else ABSENT))
        kind = KINDS.get(mode, StepKind.DECODE)
        steps.setdefault(
            whole.start_ns, MarkedStep(whole.start_ns, whole.end_ns, kind, batch, tokens)
        )
    return Outline(sorted(steps.values()), flattened(stretches))


FORMAT = TraceFormat(r"step\[|scheduler\.run_batch$|draft(_extend)?$", _outline)
