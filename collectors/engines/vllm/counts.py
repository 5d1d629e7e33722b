"""Counting a step of vLLM's from the numbers that its probe has copied."""

from __future__ import annotations

from specprof.collectors.channel.copies import Tally, as_dict, in_rows, split_copies
from specprof.collectors.engines.vllm.probe import COLUMNS, REQUEST_COLUMNS, is_lookup
from specprof.records import ABSENT, REQUEST_FIELDS, StepKind

COUNTS_OTHERWISE = (
    "this vLLM counted some steps' drafts differently than specprof did, so trust its own metrics "
    "for drafted and accepted"
)


def tally(copies: bytes, method: str) -> Tally:
    step, _ = split_copies(copies, COLUMNS)
    waiting, kv_permille, is_v2 = step.queue
    tokens_of, slots_of, invalid_of = map(
        as_dict, (step.tokens_by_id, step.slots_by_id, step.invalid_by_id)
    )
    sampled_of = dict(zip(step.output_ids, step.sampled, strict=False))
    proposed_of = dict(zip(step.output_ids, step.proposed, strict=False))
    # On the device, a lookup that misses fills its slots with ordinary tokens.
    looks_up = is_lookup(method)
    is_unseen = method == "ngram_gpu" or is_v2 or bool(proposed_of)

    rows: list[int] = []
    prefills = context_tokens = 0
    states = in_rows(step.requests, len(REQUEST_COLUMNS))
    for (request, tokens), state, grown_to in zip(
        tokens_of.items(), states, step.generated_after, strict=True
    ):
        generated, context, is_finished, is_dropped, has_placeholders = state
        drafted = slots = slots_of.get(request, 0)
        is_decode = tokens == 1 + slots and generated != 0
        prefills += not is_decode
        if generated == ABSENT or is_finished:  # it has left the scheduler, or is about to
            continue
        context_tokens += context
        sampled = sampled_of.get(request, 0)
        if not (sampled > 0 and (slots or is_decode)) or is_dropped:
            continue
        if slots:
            drafted = proposed_of.get(request, slots - invalid_of.get(request, 0))
        # A new request is padded to the others' shape, with no drafter.
        real = drafted if generated else 0
        if looks_up and real and (is_unseen or has_placeholders):
            real = ABSENT
        delivered = max(grown_to - generated, 0)
        rows += (request, context, generated, drafted, real, sampled - 1, delivered)

    kind = StepKind.DECODE
    if prefills:
        kind = StepKind.MIXED if prefills < len(tokens_of) else StepKind.PREFILL
    notice = "" if _agrees_with_engine(step.own_counts, rows) else COUNTS_OTHERWISE
    shape = (kind, len(tokens_of), sum(tokens_of.values()), context_tokens)
    return Tally(*shape, rows, waiting, kv_permille, notice)


def _agrees_with_engine(own_counts: list[int], rows: list[int]) -> bool:
    """A version that counts in a new way must not go unnoticed."""
    ours = tuple(
        sum(rows[REQUEST_FIELDS.index(name) :: len(REQUEST_FIELDS)])
        for name in ("drafted", "accepted")
    )
    return all(theirs == ours for theirs in in_rows(own_counts, len(ours)))
