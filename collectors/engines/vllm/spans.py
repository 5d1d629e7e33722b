"""The spans, NVTX ranges and Python frames that vLLM leaves in a trace."""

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
    outside,
    unshaped_steps,
)
from specprof.records import Phase, StepKind

REQUESTS = rf"{COUNT}\((?:sq)?{COUNT}[^)]*\)"
STEP = re.compile(rf"execute_(?:\d+_)?context_{REQUESTS}_generation_{REQUESTS}")
# Until 0.13. A cached request may be in the middle of its prompt.
OLD_STEP = re.compile(rf"execute_new_{COUNT}_cached_{COUNT}")

FORWARD = "gpu_model_runner: forward"
SCOPES = {
    FORWARD: Phase.VERIFY,
    "gpu_model_runner: postprocess": Phase.VERIFY,  # it computes the logits
    "gpu_model_runner: sample": Phase.SAMPLE,
    "gpu_model_runner: draft": Phase.DRAFT,
}
NAMES = "|".join([r"execute_\w*context_|execute_new_", *(f"{name}$" for name in SCOPES)])

EXECUTE, LOGITS, SAMPLE, DRAFT = (f"vllm {f}" for f in ("execute", "logits", "sample", "draft"))
V1_RUNNER, V2_RUNNER = r"(_model_runner|model_runner_v1)\.py", r"\bgpu/model_runner\.py"
FRAMES = {
    EXECUTE: rf"({V1_RUNNER}|{V2_RUNNER}): execute_model",
    SAMPLE: rf"{V1_RUNNER}: _sample|{V2_RUNNER}: sample",
    LOGITS: r": compute_(sample_)?logits(_local)?",
    DRAFT: rf"({V1_RUNNER}|{V2_RUNNER}): propose_draft\w*|\bspec_decode/.*: (prepare_)?propose",
}
MORE_PHASES = (
    "profile with Python stacks, or start vLLM's V1 runner with "
    "VLLM_CUSTOM_SCOPES_FOR_PROFILING=1 (for Nsight, VLLM_NVTX_SCOPES_FOR_PROFILING=1)"
)
WITH_INPUTS = "verify is all of `execute_model`, so it includes preparing the inputs"


def _outline(spans: Sequence[Span]) -> Outline:
    stated = list(_stated_steps(spans))
    steps = stated or list(_old_steps(spans)) or unshaped_steps(spans, FORWARD, EXECUTE)
    stretches, notice = named_stretches(spans, SCOPES), ""
    if not stretches:
        stretches = [Stretch(step.start_ns, step.end_ns, Phase.VERIFY) for step in steps]
        stretches, notice = stretches + _of_frames(spans), WITH_INPUTS
    return Outline(
        steps,
        flattened(stretches),
        more_phases=MORE_PHASES,
        notice=notice,
        states_kinds=bool(stated),
        verifies_drafts=any(s.tokens > s.batch for s in steps if s.kind == StepKind.DECODE),
    )


def _of_frames(spans: Sequence[Span]) -> list[Stretch]:
    """The V2 runner computes the target's logits as it samples. A drafter computes its own."""
    drafting = named_stretches(spans, {DRAFT: Phase.DRAFT})
    others = named_stretches(spans, {SAMPLE: Phase.SAMPLE, LOGITS: Phase.VERIFY})
    return drafting + outside(drafting, others)


def _stated_steps(spans: Sequence[Span]) -> Iterator[MarkedStep]:
    for span in spans:
        if found := STEP.match(span.name):
            prefilling, prompt_tokens, decoding, decode_tokens = map(int, found.groups())
            if prefilling + decoding:
                step = MarkedStep.of_requests(span, prefilling, decoding)
                yield step._replace(tokens=prompt_tokens + decode_tokens)


def _old_steps(spans: Sequence[Span]) -> Iterator[MarkedStep]:
    for span in spans:
        if (found := OLD_STEP.match(span.name)) and int(found[1]) + int(found[2]):
            yield MarkedStep.of_requests(span, int(found[1]), int(found[2]))


FORMAT = TraceFormat(
    NAMES,
    _outline,
    version_header="vllm_version",
    frames=FRAMES,
    for_nvtx="`--profiler-config.profiler cuda`, and POST to /start_profile",
    accepting_kernels=r"_?rejection_\w*kernel|sample_recovered_tokens|_(insert_)?resampled?_kernel",
)
