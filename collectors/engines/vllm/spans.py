"""The spans that vLLM puts into a trace."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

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
from specprof.records import Phase, StepKind

NAMES = r"execute_\w*context_|gpu_model_runner: (forward|postprocess|sample|draft)$"
REQUESTS = rf"{COUNT}\((?:sq)?{COUNT}[^)]*\)"
STEP = re.compile(rf"execute_(?:\d+_)?context_{REQUESTS}_generation_{REQUESTS}")
PHASES = {
    "gpu_model_runner: forward": Phase.VERIFY,
    "gpu_model_runner: postprocess": Phase.VERIFY,  # it computes the logits
    "gpu_model_runner: sample": Phase.SAMPLE,
    "gpu_model_runner: draft": Phase.DRAFT,
}
SCOPES = "start vLLM's V1 runner with VLLM_CUSTOM_SCOPES_FOR_PROFILING=1"


def _outline(spans: Sequence[Span]) -> Outline:
    steps = list(_steps(spans))
    if stretches := named_stretches(spans, PHASES):
        return Outline(steps, flattened(stretches))
    stretches = [Stretch(step.start_ns, step.end_ns, Phase.VERIFY) for step in steps]
    notice = "the trace marks only `execute_model`, so verify includes preparing the inputs"
    return Outline(steps, flattened(stretches), more_phases=SCOPES, notice=notice)


def _steps(spans: Sequence[Span]) -> Iterator[MarkedStep]:
    for span in spans:
        if found := STEP.match(span.name):
            prefilling, prompt_tokens, decoding, decode_tokens = map(int, found.groups())
            kind = StepKind.PREFILL if not decoding else StepKind.MIXED
            if batch := prefilling + decoding:
                shape = (kind if prefilling else StepKind.DECODE, batch)
                yield MarkedStep(span.start_ns, span.end_ns, *shape, prompt_tokens + decode_tokens)


FORMAT = TraceFormat(NAMES, _outline, version_header="vllm_version")
