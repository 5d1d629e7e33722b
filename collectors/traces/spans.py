"""Steps and phases from the spans that a burst, SGLang or vLLM puts into a trace."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple

from specprof.records import ABSENT, Phase, StepKind

KNOWN_SPAN = re.compile(
    r"specprof |step\[|scheduler\.run_batch$|draft(_extend)?$|execute_\w*context_"
    r"|gpu_model_runner: (forward|postprocess|sample|draft)$"
)
COUNT = r"(\d{1,9})(?!\d)"
BURST_STEP = re.compile(rf"specprof step {COUNT}$")
BURST_PHASES = {f"specprof {p.name.lower()}": p for p in (Phase.DRAFT, Phase.VERIFY, Phase.SAMPLE)}
SGLANG_FORWARD = re.compile(rf"step\[(\w+) bs={COUNT}(?: toks={COUNT})?")
SGLANG_KINDS = {"EXTEND": StepKind.PREFILL, "SPLIT_PREFILL": StepKind.PREFILL}
SGLANG_KINDS |= {"MIXED": StepKind.MIXED}
VLLM_REQUESTS = rf"{COUNT}\((?:sq)?{COUNT}[^)]*\)"
VLLM_STEP = re.compile(rf"execute_(?:\d+_)?context_{VLLM_REQUESTS}_generation_{VLLM_REQUESTS}")
VLLM_PHASES = {
    "gpu_model_runner: forward": Phase.VERIFY,
    "gpu_model_runner: postprocess": Phase.VERIFY,  # it computes the logits
    "gpu_model_runner: sample": Phase.SAMPLE,
    "gpu_model_runner: draft": Phase.DRAFT,
}
VLLM_SCOPES = "start vLLM's V1 runner with VLLM_CUSTOM_SCOPES_FOR_PROFILING=1"


class Span(NamedTuple):
    start_ns: int
    end_ns: int
    name: str
    process: int


class Step(NamedTuple):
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
    steps: list[Step]
    stretches: list[Stretch]  # in order, and none overlaps another
    engine: str | None = None
    more_phases: str = ""  # how to make the engine mark them
    notice: str = ""


def burst_outline(spans: Sequence[Span]) -> Outline:
    steps = [
        Step(span.start_ns, span.end_ns, label=int(found[1]))
        for span in spans
        if (found := BURST_STEP.match(span.name))
    ]
    return Outline(steps, _flattened(_named(spans, BURST_PHASES)))


def engine_outline(spans: Sequence[Span]) -> Outline:
    """A step's span covers only part of it, so here each step lasts until the next."""
    outline = _sglang(spans) or _vllm(spans) or Outline([], [])
    ends_ns = [*(step.start_ns for step in outline.steps[1:]), 2**63 - 1]
    steps = [step._replace(end_ns=ns) for step, ns in zip(outline.steps, ends_ns, strict=False)]
    return outline._replace(steps=steps)


def _sglang(spans: Sequence[Span]) -> Outline | None:
    batches = [span for span in spans if span.name == "scheduler.run_batch"]
    starts_ns = [span.start_ns for span in batches]
    stretches = _named(spans, {"draft": Phase.DRAFT, "draft_extend": Phase.DRAFT})
    drafting = _flattened(stretches)
    drafting_starts_ns = [stretch.start_ns for stretch in drafting]
    steps: dict[int, Step] = {}
    for span in spans:
        if not (found := SGLANG_FORWARD.match(span.name)):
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
        kind = SGLANG_KINDS.get(mode, StepKind.DECODE)
        steps.setdefault(whole.start_ns, Step(whole.start_ns, whole.end_ns, kind, batch, tokens))
    return Outline(sorted(steps.values()), _flattened(stretches), "sglang") if steps else None


def _vllm(spans: Sequence[Span]) -> Outline | None:
    steps = list(_vllm_steps(spans))
    if not steps:
        return None
    if stretches := _named(spans, VLLM_PHASES):
        return Outline(steps, _flattened(stretches), "vllm")
    stretches = [Stretch(step.start_ns, step.end_ns, Phase.VERIFY) for step in steps]
    notice = "the trace marks only `execute_model`, so verify includes preparing the inputs"
    return Outline(steps, _flattened(stretches), "vllm", VLLM_SCOPES, notice)


def _vllm_steps(spans: Sequence[Span]) -> Iterator[Step]:
    for span in spans:
        if found := VLLM_STEP.match(span.name):
            prefilling, prompt_tokens, decoding, decode_tokens = map(int, found.groups())
            kind = StepKind.PREFILL if not decoding else StepKind.MIXED
            if batch := prefilling + decoding:
                shape = (kind if prefilling else StepKind.DECODE, batch)
                yield Step(span.start_ns, span.end_ns, *shape, prompt_tokens + decode_tokens)


def _named(spans: Sequence[Span], phases: Mapping[str, Phase]) -> list[Stretch]:
    return [Stretch(s.start_ns, s.end_ns, phases[s.name]) for s in spans if s.name in phases]


def _flattened(stretches: Sequence[Stretch]) -> list[Stretch]:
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
