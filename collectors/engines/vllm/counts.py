"""Counting a step of vLLM's from the numbers that its probe has copied."""

from __future__ import annotations

from types import SimpleNamespace

from specprof.collectors.channel.copies import Tally, split_copies
from specprof.collectors.engines.vllm.probe import AFTER_UPDATE, BEFORE_UPDATE
from specprof.records import ABSENT, REQUEST_FIELDS, StepKind

COUNTS_OTHERWISE = (
    "this vLLM counted some steps' drafts differently than specprof did, so trust its own metrics "
    "for drafted and accepted"
)


def tally(copies: bytes, method: str) -> Tally:
    step, _ = split_copies(copies, BEFORE_UPDATE, AFTER_UPDATE)
    (waiting,), (kv_permille,), (is_v2,) = step.waiting, step.kv_permille, step.is_v2
    slots_of = dict(zip(step.ids_with_slots, step.slots, strict=True))
    placeholders = dict(zip(step.ids_with_slots, step.has_placeholders, strict=False))
    sampled_of = dict(zip(step.output_ids, step.sampled, strict=False))
    # Two ways in which versions tell empty slots from drafts.
    invalid_of = dict(zip(step.ids_with_invalid, step.invalid, strict=True))
    proposed_of = dict(zip(step.output_ids, step.proposed, strict=False))
    # On the device, a lookup that misses fills its slots with ordinary tokens.
    looks_up = "ngram" in method or method == "suffix"
    is_unseen = method == "ngram_gpu" or is_v2 > 0 or bool(proposed_of)

    rows: list[int] = []
    prefills = context_tokens = 0
    for request, tokens, generated, context, is_finished, stale, drops_stale, grown_to in zip(
        *(step.ids, step.tokens, step.generated, step.context, step.is_finished),
        *(step.stale_tokens, step.drops_stale, step.generated_after),
        strict=True,
    ):
        drafted = slots = slots_of.get(request, 0)
        is_decode = tokens == 1 + slots and generated != 0
        prefills += not is_decode
        if generated == ABSENT or is_finished:  # it has left the scheduler, or is about to
            continue
        context_tokens += context
        sampled = sampled_of.get(request, 0)
        if not (sampled > 0 and (slots or is_decode)) or (stale > 0 and drops_stale > 0):
            continue
        if slots:
            drafted = proposed_of.get(request, slots - invalid_of.get(request, 0))
        # A new request is padded to the others' shape, with no drafter.
        real = drafted if generated else 0
        if looks_up and real and (is_unseen or placeholders.get(request)):
            real = ABSENT
        delivered = max(grown_to - generated, 0)
        rows += (request, context, generated, drafted, real, sampled - 1, delivered)

    kind = StepKind.DECODE
    if prefills:
        kind = StepKind.MIXED if prefills < len(step.ids) else StepKind.PREFILL
    notice = "" if _agrees_with_engine(step, rows) else COUNTS_OTHERWISE
    shape = (kind, len(step.ids), sum(step.tokens), context_tokens)
    return Tally(*shape, rows, waiting, kv_permille, notice)


def _agrees_with_engine(step: SimpleNamespace, rows: list[int]) -> bool:
    """A version that counts in a new way must not go unnoticed."""
    ours = tuple(
        sum(rows[REQUEST_FIELDS.index(name) :: len(REQUEST_FIELDS)])
        for name in ("drafted", "accepted")
    )
    theirs = zip(step.own_drafted, step.own_accepted, strict=True)
    return all(each == ours or ABSENT in each for each in theirs)
