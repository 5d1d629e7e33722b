"""The speed in a reply of Ollama, and after `ollama run --verbose`. Neither says if it drafted."""

from __future__ import annotations

from specprof.collectors.logs.log_format import LogFormat
from specprof.collectors.logs.patterns import Line, Values, key
from specprof.collectors.logs.runs import Notes
from specprof.collectors.windows import Window

LOG = LogFormat("ollama")
LOG.ignore(Line("prompt eval rate :"))

RATE = Line(r"eval rate : (?P<rate>INT\.\d\d) tokens/s")
NO_DRAFTS = "Ollama's replies do not count drafts; give its server's log"


@LOG.summary(RATE, key("eval_count"), key("eval_duration"), is_reply=True)
def _reply(values: Values, notes: Notes) -> Window | None:
    tokens, duration_ns = values["eval_count"], values["eval_duration"]
    if not (rate := tokens / duration_ns * 1e9 if tokens and duration_ns else values["rate"]):
        return None
    notes.add_rate(rate)
    notes.explain_absent(NO_DRAFTS)
    return Window()
