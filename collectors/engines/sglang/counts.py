"""Counting a step of SGLang's from the numbers that its probe has copied."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import chain, repeat
from types import SimpleNamespace

from specprof.collectors.channel.copies import Tally, in_rows, split_copies
from specprof.collectors.engines.sglang.probe import COLUMNS, WORDS_AFTER, WORDS_BEFORE
from specprof.records import ABSENT, StepKind

OTHER_TOKENS = (
    "a request got other tokens than its accepted drafts and one more, so tok/s is right, but "
    "tokens per step is not"
)


def tally(copies: bytes, method: str) -> Tally:
    step, is_real_token = split_copies(copies, COLUMNS)
    is_decode, is_beside_prefill, prefill_tokens, width, results_at_launch = step.launch
    (waiting, kv_permille, results), (chosen_width, slots) = step.queue, step.widths
    starts = _starts(step, had_other_result=results != results_at_launch)
    # An adaptive worker chooses its width inside the step.
    drafted = (chosen_width if chosen_width > 0 else width) - 1 if width > 1 else 0
    real_by_row: Iterable[int] = repeat(drafted)
    if drafted and method == "ngram":
        real_by_row = chain(_real_drafted(is_real_token[:slots], width), repeat(ABSENT))
    accepted_by_row = chain(step.accepted if width > 1 else (), repeat(None))

    rows: list[int] = []
    riding, prefills, context_tokens, notice = set(step.riding_ids), 0, 0, ""
    requests = zip(in_rows(step.requests_after, WORDS_AFTER), starts, strict=True)
    for (after, generated), accepted, real in zip(requests, accepted_by_row, real_by_row):  # noqa: B905
        request, prompt, output, kept, has_finished = after
        is_prefilling = not is_decode and request not in riding
        prefills += is_prefilling
        if is_prefilling or generated is None:
            context_tokens += prompt + output
            continue
        context_tokens += prompt + generated
        delivered = output - generated
        if accepted is None:
            accepted = max(delivered - 1, 0)
        if delivered != accepted + 1 and not has_finished:
            notice = OTHER_TOKENS
        if kept != ABSENT:
            delivered = max(kept - generated, 0)
        rows += (request, prompt + generated, generated, drafted, real, accepted, delivered)

    batch = len(starts)
    if is_decode:
        # With data-parallel attention, it can be in lockstep with another replica's prefill.
        kind = StepKind.MIXED if is_beside_prefill > 0 else StepKind.DECODE
        tokens = batch * (drafted + 1)
    else:
        kind = StepKind.MIXED if prefills < batch else StepKind.PREFILL
        tokens = prefill_tokens or ABSENT
    return Tally(kind, batch, tokens, context_tokens, rows, waiting, kv_permille, notice)


def _starts(step: SimpleNamespace, had_other_result: bool) -> list[int | None]:
    """Each request's output ahead of this step's tokens. None where the step does not count."""
    before = in_rows(step.requests_before, WORDS_BEFORE)
    if step.emitted:  # they were streamed ahead of the result
        return [
            None if emitted == ABSENT else output - emitted
            for (output, _), emitted in zip(before, step.emitted, strict=False)
        ]
    # The first generation's workers hand out their tokens before `run_batch` returns.
    return [
        at_launch if at_launch < output and not had_other_result else (None if has_left else output)
        for (output, has_left), at_launch in zip(before, step.output_at_launch, strict=True)
    ]


def _real_drafted(is_real_token: bytes, width: int) -> list[int]:
    """The n-gram worker fills its unmatched slots with token 0, and verifies them too."""
    if len(is_real_token) % width:
        raise ValueError("the drafts are not rows of the verified width")
    starts = range(0, len(is_real_token), width)
    return [is_real_token.count(1, at + 1, at + width) for at in starts]  # the first is no draft
