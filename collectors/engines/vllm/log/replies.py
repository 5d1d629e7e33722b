"""The metrics in a reply of vLLM, and the summary of its offline example."""

from __future__ import annotations

from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Values, key, numbers_in
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.summaries import shares_from_histogram
from specprof.collectors.windows import Window

LOG = LogFormat("vllm")

# The two differ only in how they name the drafts.
TOTALS = (
    key("num_draft_tokens"),
    key("num_accepted_tokens"),
    key("num_accepted_draft_tokens"),
    key("num_spec_tokens"),
    key("total_num_output_tokens"),
    key("acceptance_histogram", value=r"\[[\d,\s]{1,2000}\]"),
)


@LOG.summary(key("num_spec_steps"), *TOTALS, is_reply=True)
def _reply(values: Values, notes: Notes) -> Window | None:
    return _totals(values["num_spec_steps"], values, notes)


@LOG.summary(key("num_drafts"), *TOTALS)
def _offline_example(values: Values, notes: Notes) -> Window | None:
    return _totals(values["num_drafts"], values, notes)


def _totals(drafts: float | None, values: Values, notes: Notes) -> Window | None:
    accepted = values["num_accepted_tokens"]
    if accepted is None:
        accepted = values["num_accepted_draft_tokens"]
    if drafts is None or accepted is None:
        return None
    window = Window(drafts=drafts, drafted=values["num_draft_tokens"], accepted=accepted)
    window.by_position = shares_from_histogram(numbers_in(values["acceptance_histogram"]))
    if (tokens := values["total_num_output_tokens"]) is not None:
        window.request_steps = max(tokens - accepted, drafts)
        keys = ("counts.request_steps", "tokens_per_step", "coverage")
        notes.estimated |= dict.fromkeys(keys, "the output tokens, first ones included")
    if values["num_spec_tokens"]:
        notes.facts["draft_depth"] = int(values["num_spec_tokens"])
    return window
