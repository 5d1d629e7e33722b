"""Counting a step of SGLang's from the numbers that its probe has copied."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, repeat
from types import SimpleNamespace

from specprof.collectors.channel.copies import Tally, split_copies
from specprof.collectors.engines.sglang.probe import AFTER_RESULT, AT_LAUNCH, BEFORE_RESULT
from specprof.records import ABSENT, StepKind

OTHER_TOKENS = (
    "a request got other tokens than its accepted drafts and one more, so tok/s is right, but "
    "tokens per step is not"
)


def tally(copies: bytes, method: str) -> Tally:
    step, is_real_token = split_copies(copies, AT_LAUNCH, BEFORE_RESULT, AFTER_RESULT)
    (prefill_tokens,), (width,), (chosen_width,) = (
        step.prefill_tokens,
        step.width,
        step.chosen_width,
    )
    (waiting,), (kv_permille,) = step.waiting, step.kv_permille
    kind, is_prefilling = _kind(step)
    drafted = 0
    if width > 1:  # an adaptive worker chooses its width inside the step
        drafted = (chosen_width if chosen_width > 0 else width) - 1
    real_by_row: Iterable[int] = repeat(drafted)
    if drafted and method == "ngram":
        real_by_row = chain(_real_drafted(is_real_token, width), repeat(ABSENT))
    accepted_by_row = (step.accepted or step.accepted_by_old_name) if width > 1 else []

    rows: list[int] = []
    context_tokens, notice = 0, ""
    columns = (step.ids, is_prefilling, _starts(step), step.prompt, step.output, step.kept)
    by_request = zip(*columns, step.has_finished, strict=True)
    for of_request, accepted, real in zip(
        by_request, chain(accepted_by_row, repeat(None)), real_by_row, strict=False
    ):
        request, prefills, generated, prompt, output, kept, has_finished = of_request
        if prefills or generated is None:
            context_tokens += prompt + output
            continue
        context_tokens += prompt + generated
        delivered = output - generated
        if accepted is None:
            accepted = max(delivered - 1, 0)
        if delivered != accepted + 1 and has_finished == ABSENT:
            notice = OTHER_TOKENS
        if kept != ABSENT:
            delivered = max(kept - generated, 0)
        rows += (request, prompt + generated, generated, drafted, real, accepted, delivered)

    batch = len(step.ids)
    tokens = batch * (drafted + 1) if step.is_decode == [True] else prefill_tokens or ABSENT
    return Tally(kind, batch, tokens, context_tokens, rows, waiting, kv_permille, notice)


def _kind(step: SimpleNamespace) -> tuple[StepKind, list[bool]]:
    """Also gives which requests are prefilling."""
    if step.is_decode == [True]:
        # With data-parallel attention, it can be in lockstep with another replica's prefill.
        kind = StepKind.MIXED if step.is_beside_prefill == [True] else StepKind.DECODE
        return kind, [False] * len(step.ids)
    riding = set(step.riding_ids)
    is_prefilling = [request not in riding for request in step.ids]
    return (StepKind.PREFILL if all(is_prefilling) else StepKind.MIXED), is_prefilling


def _starts(step: SimpleNamespace) -> list[int | None]:
    """Each request's output ahead of this step's tokens. None where the step does not count."""
    if step.emitted:  # they were streamed ahead of the result
        return [
            None if emitted == ABSENT else output - emitted
            for output, emitted in zip(step.output_before, step.emitted, strict=False)
        ]
    starts = [
        None if had_finished != ABSENT or is_retracted > 0 else output
        for output, had_finished, is_retracted in zip(
            step.output_before, step.had_finished, step.is_retracted, strict=True
        )
    ]
    if step.results_at_launch != step.results_before:
        return starts
    # The first generation's workers hand out their tokens before `run_batch` returns.
    return [
        at_launch if at_launch < output else start
        for at_launch, output, start in zip(
            step.output_at_launch, step.output_before, starts, strict=True
        )
    ]


def _real_drafted(is_real_token: bytes, width: int) -> list[int]:
    """The n-gram worker fills its unmatched slots with token 0, and verifies them too."""
    if len(is_real_token) % width:
        raise ValueError("the drafts are not rows of the verified width")
    # A row's first token is no draft.
    return [
        is_real_token.count(1, at + 1, at + width) for at in range(0, len(is_real_token), width)
    ]
