"""What `vllm bench serve` adds to its result: the server's counts over the benchmark."""

from __future__ import annotations

import math

from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Line, Values, key, numbers_in
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.serving_benchmark import (
    RESULT,
    decoded_tokens,
    timed,
    with_length,
    without_counts,
)
from specprof.collectors.windows import Window

LOG = LogFormat("vllm")

COUNTS = (
    key("spec_decode_acceptance_length", "Acceptance length"),
    key("spec_decode_num_drafts", "Drafts"),
    key("spec_decode_draft_tokens", "Draft tokens"),
    key("spec_decode_accepted_tokens", "Accepted tokens", value=r"INT(?:\.0)?(?![.,]?\d|, \d)"),
    key("spec_decode_per_position_acceptance_rates", value=r'\[[\d.,e"\s-]{1,6000}\]'),
)
POSITION = Line(r"Position (?P<position>INT) : (?P<percent>INT\.\d\d)", keywords=("Position ",))
FROM_TOKENS = "the tokens that the client received, and how many of them came at once"


@LOG.summary(*RESULT, *COUNTS, rows=[POSITION])
def _result(values: Values, notes: Notes) -> Window | None:
    drafts, accepted = values["spec_decode_num_drafts"], values["spec_decode_accepted_tokens"]
    length = values["spec_decode_acceptance_length"]
    if not drafts or accepted is None:
        if length:
            return with_length(length, values, notes)
        return without_counts(values, notes) if values["backend"] == "vllm" else None
    window = Window(drafts=drafts, drafted=values["spec_decode_draft_tokens"], accepted=accepted)
    window.by_position = _shares(values, accepted / drafts)
    notes.facts["draft_depth"] = len(window.by_position) or None
    if (tokens := decoded_tokens(values)) is None:
        notes.absent["tokens_per_step"] = "the result lacks its generated tokens; give all of it"
        return timed(window, 1 + accepted / drafts, values["mean_itl_ms"], values, notes)
    window.request_steps = steps = _request_steps(tokens, drafts, accepted, values)
    if tokens - accepted < drafts / 2:
        notes.add_notice(
            "the server counted more than this client received, so it had other traffic"
        )
    else:
        window.delivered = tokens
    if steps > drafts:
        keys = ("counts.request_steps", "tokens_per_step", "coverage")
        notes.estimated |= dict.fromkeys(keys, FROM_TOKENS)
    each_gets = (window.delivered or steps + accepted) / steps
    return timed(window, each_gets, values["mean_itl_ms"], values, notes)


def _request_steps(tokens: float, drafts: float, accepted: float, values: Values) -> float:
    """The server also counts what it accepted past a reply's end, which the client never gets."""
    fewest, token_ms, gap_ms = tokens - accepted, values["mean_tpot_ms"], values["mean_itl_ms"]
    if fewest <= drafts or not (token_ms and gap_ms):
        return max(fewest, drafts)
    depth = math.ceil((values["spec_decode_draft_tokens"] or accepted) / drafts)
    most = fewest + min(depth * (values["completed"] or 0), accepted)
    deliveries: float = round(tokens * token_ms / gap_ms)
    return min(max(deliveries, fewest), most)


def _shares(values: Values, accepted_a_draft: float) -> list[float]:
    """Empty unless they add up, as they do not in a paste that was cut among them."""
    printed = dict(zip(values["position"], values["percent"], strict=True))
    shares = [printed[position] / 100 for position in sorted(printed)]
    shares = shares or numbers_in(values["spec_decode_per_position_acceptance_rates"])
    return shares if abs(sum(shares) - accepted_a_draft) < 0.002 * len(shares) else []
