"""The spans, NVTX ranges and Python frames that SGLang leaves in a trace."""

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
    holding,
    named_stretches,
    outside,
    unshaped_steps,
)
from specprof.records import ABSENT, Phase, StepKind

RUN_BATCH = "scheduler.run_batch"
FORWARD = re.compile(rf"step\[(\w+) bs={COUNT}(?: toks={COUNT})?")
KINDS = {"EXTEND": StepKind.PREFILL, "SPLIT_PREFILL": StepKind.PREFILL, "MIXED": StepKind.MIXED}

BATCH, VERIFY, SAMPLE, DRAFT = (f"sglang {f}" for f in ("batch", "verify", "sample", "draft"))
SPECULATING_WORKER = r"(\bspeculative/\w*|eagle\w*|ngram)_worker\w*\.py"
FRAMES = {
    BATCH: r"\bscheduler\.py: run_batch",
    # Only the target runs through tp_worker.py. A drafter has a model runner too.
    VERIFY: rf"\btp_worker\.py: forward_batch_generation|{SPECULATING_WORKER}: verify",
    SAMPLE: (
        r"\bmodel_executor/model_runner\.py: sample|\b(eagle|ngram)_info\w*\.py: (verify|sample)"
        rf"|: eagle_sample|{SPECULATING_WORKER}: _accept_block"
    ),
    DRAFT: (
        rf"{SPECULATING_WORKER}: (draft|(_|forward_)?draft_extend\w*|_prepare_draft_tokens)"
        r"|\bspeculative/.*: propose"
    ),
}
DRAFTING = dict.fromkeys(("draft", "draft_extend", DRAFT), Phase.DRAFT)
MORE_PHASES = "profile with Python stacks (for Nsight, set SGLANG_ENABLE_NVTX_FORWARD=1)"


def _outline(spans: Sequence[Span]) -> Outline:
    batches = unshaped_steps(spans, RUN_BATCH, BATCH)
    drafting = flattened(named_stretches(spans, DRAFTING))
    stretches = drafting + outside(drafting, named_stretches(spans, {SAMPLE: Phase.SAMPLE}))
    steps: dict[int, MarkedStep] = {}
    verifies_drafts = False
    for span in spans:
        if not (found := FORWARD.match(span.name)):
            continue
        mode, batch = found[1], int(found[2])
        if mode.startswith("DRAFT") or holding(drafting, span.start_ns):
            stretches.append(Stretch(span.start_ns, span.end_ns, Phase.DRAFT))
            continue
        stretches.append(Stretch(span.start_ns, span.end_ns, Phase.VERIFY))
        verifies_drafts |= "VERIFY" in mode
        whole = holding(batches, span.start_ns) or span
        tokens = int(found[3] or (batch if mode == "DECODE" else ABSENT))
        kind = KINDS.get(mode, StepKind.DECODE)
        steps.setdefault(
            whole.start_ns, MarkedStep(whole.start_ns, whole.end_ns, kind, batch, tokens)
        )
    if not steps:
        verifying = outside(drafting, named_stretches(spans, {VERIFY: Phase.VERIFY}))
        stretches += verifying or [Stretch(b.start_ns, b.end_ns, Phase.HOST) for b in batches]
    return Outline(
        sorted(steps.values()) or batches,
        flattened(stretches),
        more_phases=MORE_PHASES,
        states_kinds=bool(steps),
        verifies_drafts=verifies_drafts,
        # Replaying the drafter's graph makes no `step[DRAFT ...]`.
        may_mark_part_of_draft=not drafting,
    )


FORMAT = TraceFormat(
    r"step\[|scheduler\.run_batch$|draft(_extend)?$",
    _outline,
    frames=FRAMES,
    for_nvtx="SGLANG_ENABLE_NVTX_FORWARD=1",
    accepting_kernels=r".*(VerifyTreeGreedy|TreeSpeculativeSampling|verify_tree_greedy)",
)
