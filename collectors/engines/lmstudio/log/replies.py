"""The `stats` of a reply, as LM Studio's REST API, its SDKs and `lms log stream` name them."""

from __future__ import annotations

from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import QUOTED_TEXT, Values, key
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.summaries import decoding_ms, one_request
from specprof.collectors.windows import Window

LOG = LogFormat("lmstudio", "LM Studio (`stats` in a reply)")

STATS = (
    key('"model"', "modelIdentifier", value=QUOTED_TEXT),
    key("completion_tokens", "predicted_tokens_count", "predictedTokensCount"),
    key("total_draft_tokens_count", "totalDraftTokensCount"),
    key("accepted_draft_tokens_count", "acceptedDraftTokensCount"),
    key("tokens_per_second", "tokensPerSecond"),
    key("time_to_first_token", "time_to_first_token_sec", "timeToFirstTokenSec"),
)
NO_TIMES = "the reply has no `tokens_per_second`, which LM Studio gives under /api/v0"


@LOG.summary(*STATS, is_reply=True)
def _reply(values: Values, notes: Notes) -> Window | None:
    tokens, rate = values["completion_tokens"], values["tokens_per_second"]
    drafted, accepted = values["total_draft_tokens_count"], values["accepted_draft_tokens_count"]
    is_plain = tokens and rate and values["time_to_first_token"] is not None
    if (drafted is None) != (accepted is None) or not (drafted or is_plain):
        return None
    if values["model"]:
        notes.facts["model"] = values["model"]
    notes.absent["step_ms"] = NO_TIMES
    if not tokens:
        notes.add_rate(rate)
        return Window(drafted=drafted, accepted=accepted)
    return one_request(tokens, decoding_ms(tokens, rate), accepted or 0, drafted or 0)
