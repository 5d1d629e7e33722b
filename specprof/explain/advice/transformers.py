"""Advice for transformers."""

from __future__ import annotations

from specprof.explain.advice import phrases
from specprof.explain.advice.case import Advice, Case

NAME = "transformers"
CHECKED = ("5.27.1", "5.27.1")
OF_ASSISTANT = "in the assistant's generation config"
NEW_LENGTH = f"{{Move}} `num_assistant_tokens` {{new_length}} {OF_ASSISTANT}."

ADVICE: Advice = {
    Case("proposer nothing-accepted", when=lambda s: s.only_looks_up): (
        "Pass a small model with the same tokenizer as `assistant_model`, in place of "
        "`prompt_lookup_num_tokens`."
    ),
    Case("proposer", when=lambda s: s.only_looks_up): (
        "Use a small assistant model with the same tokenizer."
    ),
    Case("draft-cost drafter-collectives", place=2, when=lambda s: s.uses("assist")): NEW_LENGTH,
    Case("verify-cost draft-length", when=lambda s: s.uses("assist")): NEW_LENGTH,
    Case("verify-cost draft-length", when=lambda s: s.only_looks_up): (
        "{Move} `prompt_lookup_num_tokens` {new_length}."
    ),
    Case("not-speculating"): (
        "Check that each request passes `prompt_lookup_num_tokens` or `assistant_model`."
    ),
    Case("low-coverage", when=lambda s: s.only_looks_up): phrases.TAKES_SHORT_MATCHES,
    Case("context-decay", when=lambda s: s.only_looks_up): (
        f"Raise `max_matching_ngram_size` to 4, twice its default, {phrases.AMBIGUOUS}."
    ),
    Case("turn-it-off", when=lambda s: s.only_looks_up): (
        f"Generate without `prompt_lookup_num_tokens`, {phrases.AS_BASELINE}."
    ),
    Case("turn-it-off", when=lambda s: s.uses("assist")): (
        f"Generate without `assistant_model`, {phrases.AS_BASELINE}."
    ),
}
