"""The advice table's rows for transformers."""

from __future__ import annotations

from specprof.explain.advice.row import Row

OF_ASSISTANT = "in the assistant's generation config"

TRANSFORMERS = (
    Row(
        "proposer",
        1,
        "Pass a small model with the same tokenizer as `assistant_model`, in place of "
        "`prompt_lookup_num_tokens`.",
        lambda s: s.only_looks_up,
    ),
    Row(
        "proposer",
        1,
        "Use a small assistant model with the same tokenizer.",
        lambda s: s.only_looks_up,
    ),
    Row(
        "draft-cost drafter-collectives",
        2,
        f"Lower `num_assistant_tokens` {OF_ASSISTANT}.",
        lambda s: s.uses("assist"),
    ),
    Row(
        "verify-cost",
        1,
        f"Lower `num_assistant_tokens` {OF_ASSISTANT}.",
        lambda s: s.uses("assist"),
    ),
    Row(
        "verify-cost",
        1,
        "Lower `prompt_lookup_num_tokens`.",
        lambda s: s.only_looks_up and s.can_shorten,
    ),
    Row(
        "draft-length",
        1,
        f"Set `num_assistant_tokens={{length}}` {OF_ASSISTANT}.",
        lambda s: s.uses("assist"),
    ),
    Row("draft-length", 1, "Set `prompt_lookup_num_tokens={length}`.", lambda s: s.only_looks_up),
    Row(
        "not-speculating",
        1,
        "Check that each request passes `prompt_lookup_num_tokens` or `assistant_model`.",
    ),
    Row("low-coverage", 1, "The lookup already takes short matches.", lambda s: s.only_looks_up),
    Row(
        "context-decay",
        1,
        "Raise `max_matching_ngram_size`, since short matches turn ambiguous in a long text.",
        lambda s: s.only_looks_up,
    ),
    Row(
        "turn-it-off",
        1,
        "Generate without `prompt_lookup_num_tokens`, and record that as the baseline.",
        lambda s: s.only_looks_up,
    ),
    Row(
        "turn-it-off",
        1,
        "Generate without `assistant_model`, and record that as the baseline.",
        lambda s: s.uses("assist"),
    ),
)
