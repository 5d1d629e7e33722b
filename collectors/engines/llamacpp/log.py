"""The lines that llama.cpp prints. collectors/logs/engine_log.py says how to add one."""

from __future__ import annotations

from specprof.collectors.engines.llamacpp import request_lines
from specprof.collectors.logs.engine_log import EngineLog
from specprof.collectors.logs.patterns import Line, Values, key
from specprof.collectors.logs.runs import Notes
from specprof.collectors.windows import NS_PER_MS, Window
from specprof.redaction import last_part

LOG = EngineLog("llamacpp", "llama.cpp (`eval time`, `statistics`)")
LOG.bulk(request_lines.FORMAT)
LOG.ignore(Line("prompt eval time ="))

BUILD = Line(
    r"build(?:_info)? : b?(?P<number>\d{1,6})(?: \(|-)(?P<commit>[0-9a-f]{7,12})",
    keywords=("build:", "build_info"),
)
TIMINGS = map(key, ("prompt_ms", "predicted_n", "predicted_ms", "draft_n", "draft_n_accepted"))
DECODED = Line(r"decoded INT tokens in (?P<seconds>NUM) seconds", keywords=(" tokens in ",))


@LOG.start(Line(r"load_model : loading model '(?P<model>[^'\n]{1,8000})'"))
def _start(values: Values, notes: Notes) -> None:
    notes.facts |= {"model": last_part(values["model"]), "ranks": 1, "method": None}


@LOG.setting(BUILD)
def _build(values: Values, notes: Notes) -> None:
    notes.facts["version"] = f"{values['number']} ({values['commit']})"


@LOG.setting(Line(r"adding speculative implementation '(?P<name>[\w-]{1,40})'"))
def _drafter(values: Values, notes: Notes) -> None:
    notes.facts["method"] = ",".join(filter(None, (notes.facts.get("method"), values["name"])))


def _is_same_stream(earlier: Values, later: Values) -> bool:
    """With `timings_per_token`, each part of a streamed reply has its totals so far."""
    tokens = earlier["predicted_n"], later["predicted_n"]
    if None in tokens or earlier["prompt_ms"] is None:
        return False
    return bool(earlier["prompt_ms"] == later["prompt_ms"] and tokens[0] < tokens[1])


@LOG.summary(*TIMINGS, is_reply=True, goes_on=_is_same_stream)
def _timings(values: Values, notes: Notes) -> Window | None:
    drafted, accepted = values["draft_n"], values["draft_n_accepted"]
    if (drafted is None) != (accepted is None):
        return None
    if values["predicted_n"] is None:
        return Window(drafted=drafted, accepted=accepted) if drafted else None
    return _request(values["predicted_n"], values["predicted_ms"], accepted or 0, drafted or 0)


@LOG.summary(DECODED, *map(key, ("n_draft", "n_predict", "n_drafted", "n_accept")))
def _llama_speculative(values: Values, notes: Notes) -> Window | None:
    tokens, accepted, drafted = values["n_predict"], values["n_accept"], values["n_drafted"]
    if None in (tokens, accepted, drafted):
        return None
    if values["n_draft"]:
        notes.facts["draft_depth"] = int(values["n_draft"])
    return _request(tokens, (values["seconds"] or 0) * 1000, accepted, drafted)


def _request(tokens: float, ms: float | None, accepted: float, drafted: float) -> Window:
    """Its first token comes from its prompt, and that time is not in `ms`."""
    steps = tokens - 1 - accepted
    return Window(
        running=1,
        request_steps=steps if steps > 0 else None,
        drafts=None if drafted else 0,
        drafted=drafted,
        accepted=accepted,
        delivered=tokens - 1,
        step_ns=ms * NS_PER_MS / steps if ms and steps > 0 else None,
    )
