"""What llama.cpp's counters mean. Batches count at once, and all else as a request ends.

A slot is busy in a batch whether it generates or reads its prompt, and the first token comes
from the prompt's batch. So tokens less busy slots are the accepted drafts, if prompts are short.
"""

from __future__ import annotations

from specprof.collectors.endpoints.counters import UNNAMED, Replicas, Totals, nanoseconds, ratio
from specprof.collectors.endpoints.series import ServerSeries
from specprof.collectors.windows import Window
from specprof.model.facts import Facts

NAME = "llamacpp"
FLAG = "--metrics"
NEEDS = (
    "llamacpp:spec_decode_num_drafts_total and llamacpp:spec_decode_num_accepted_tokens_total, "
    "or llamacpp:tokens_predicted_total with llamacpp:n_decode_total and "
    "llamacpp:n_busy_slots_per_decode (these tell nothing where long prompts or unfinished "
    "requests took more batches than there are tokens: use the log, or attach --url)"
)
COUNTERS = {
    "drafts": "spec_decode_num_drafts",
    "drafted": "spec_decode_num_draft_tokens",
    "accepted": "spec_decode_num_accepted_tokens",
    "ended_tokens": "tokens_predicted",
    "ended_s": "tokens_predicted_seconds",
    "prompt_tokens": "prompt_tokens",
    "batches": "n_decode",
}
GAUGES = {
    "running": "requests_processing",
    "waiting": "requests_deferred",
    "mean_busy": "n_busy_slots_per_decode",
}
NO_DRAFT_COUNTS = "this llama.cpp build does not publish its drafts: use its log, or attach by pid"


def totals(series: ServerSeries) -> Replicas:
    counters, gauges = series.totals(COUNTERS), series.totals(GAUGES)
    if "batches" in counters and "mean_busy" in gauges:
        counters["busy"] = round(counters["batches"] * gauges["mean_busy"])
    return {None: Totals(counters, gauges, series.positions())}


def window(change: Totals, is_live: bool = False) -> Window | None:
    """`tokens`, `requests`, `prompt_batches` and `timed_*` are there where /slots is followed."""
    counts, window = change.counters, change.load()
    if "drafts" in counts and "accepted" in counts:
        window.drafts, window.drafted = counts["drafts"], counts.get("drafted")
        window.accepted, window.by_position = counts["accepted"], change.shares_by_position()
        if not counts.get("ended_tokens"):
            return window if window.drafts else None
        window.delivered = counts["ended_tokens"] - counts.get("ended_requests", 0)
        window.request_steps = max(window.delivered - window.accepted, window.drafts)
        window.running = ratio(counts, "busy", "batches") or window.running
    elif "busy" in counts and (counts.keys() & {"tokens", "ended_tokens"}):
        requests = counts.get("requests", 0)
        window.delivered = counts.get("tokens", counts.get("ended_tokens", 0)) - requests
        window.request_steps = counts["busy"] - requests - counts.get("prompt_batches", 0)
        if change.speculates is False:
            window.request_steps, window.drafts, window.drafted = window.delivered, 0, 0
        window.steps = min(counts["batches"], window.request_steps)
        window.accepted = window.delivered - window.request_steps
        if window.accepted < 0 and is_live and not window.running:
            window.request_steps, window.accepted = window.delivered, 0  # prompts took the rest
            window.steps = min(window.steps, window.delivered)
        elif window.accepted < 0:
            return None  # some of these steps read prompts, or their tokens are yet to be counted
    else:
        return None
    if window.request_steps <= 0 or window.delivered <= 0:
        return None
    tokens_per_step = window.delivered / window.request_steps
    timed_tokens = counts.get("ended_tokens", 0) - counts.get("ended_requests", 0)
    if counts.get("timed_steps") and window.steps:
        window.step_ns = nanoseconds(ratio(counts, "timed_s", "timed_steps"))
        window.holds_prefill = bool(counts.get("timed_prefills"))
    elif counts.get("ended_s") and timed_tokens > 0:
        window.step_ns = nanoseconds(counts["ended_s"] / timed_tokens, tokens_per_step)
        window.holds_prefill = (ratio(counts, "busy", "batches") or 1) > 1
    return window


def facts(replicas: list[Totals]) -> Facts:
    (only,) = replicas
    speculates = only.speculates
    if speculates is None and (seen := window(only)):
        speculates = bool(seen.drafts or seen.accepted)
    estimated = {"step_ms": "llama.cpp's time for generating, over its steps"}
    absent = {}
    if "drafts" in only.counters and "ended_tokens" not in only.counters:
        why = "llamacpp:tokens_predicted_total is missing: save the whole of /metrics"
        estimated, absent = {}, dict.fromkeys(("tokens_per_step", "coverage", "step_ms"), why)
    elif "drafts" in only.counters:
        basis = "tokens less accepted drafts, which may include a request's first token"
        estimated |= dict.fromkeys(("tokens_per_step", "coverage"), basis) if speculates else {}
    elif only.speculates is not False:
        estimated["tokens_per_step"] = "llama.cpp's tokens and batches, which include prompts"
        absent = dict.fromkeys(("accept_length", "coverage", "counts"), NO_DRAFT_COUNTS)
    return Facts(
        engine=NAME,
        method=UNNAMED if speculates else None,
        ranks=1,
        estimated=estimated,
        absent=absent,
    )
