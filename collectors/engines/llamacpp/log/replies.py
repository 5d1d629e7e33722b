"""The `timings` in a reply of llama-server, and the summary of llama-speculative."""

from __future__ import annotations

from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Line, Values, key
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.summaries import decoding_ms, one_request
from specprof.collectors.windows import Window

LOG = LogFormat("llamacpp")

TIMINGS = (
    "prompt_ms",
    "predicted_n",
    "predicted_ms",
    "predicted_per_second",
    "draft_n",
    "draft_n_accepted",
)
DECODED = Line(r"decoded INT tokens in (?P<seconds>NUM) seconds", keywords=(" tokens in ",))


def _is_same_stream(earlier: Values, later: Values) -> bool:
    """With `timings_per_token`, each part of a streamed reply has its totals so far."""
    tokens = earlier["predicted_n"], later["predicted_n"]
    if None in tokens or earlier["prompt_ms"] is None:
        return False
    return bool(earlier["prompt_ms"] == later["prompt_ms"] and tokens[0] < tokens[1])


@LOG.summary(*map(key, TIMINGS), is_reply=True, goes_on=_is_same_stream)
def _timings(values: Values, notes: Notes) -> Window | None:
    drafted, accepted = values["draft_n"], values["draft_n_accepted"]
    if (drafted is None) != (accepted is None):
        return None
    if values["predicted_n"] is None:
        return Window(drafted=drafted, accepted=accepted) if drafted else None
    ms = values["predicted_ms"] or decoding_ms(
        values["predicted_n"], values["predicted_per_second"]
    )
    return one_request(values["predicted_n"], ms, accepted or 0, drafted or 0)


@LOG.summary(DECODED, *map(key, ("n_draft", "n_predict", "n_drafted", "n_accept")))
def _llama_speculative(values: Values, notes: Notes) -> Window | None:
    tokens, accepted, drafted = values["n_predict"], values["n_accept"], values["n_drafted"]
    if None in (tokens, accepted, drafted):
        return None
    if values["n_draft"]:
        notes.facts["draft_depth"] = int(values["n_draft"])
    return one_request(tokens, (values["seconds"] or 0) * 1000, accepted, drafted)
