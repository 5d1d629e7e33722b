"""What SGLang's counters mean. Each release has other ones, and the best that are there count."""

from __future__ import annotations

from specprof.collectors.endpoints.counters import UNNAMED, Replicas, Totals, nanoseconds, ratio
from specprof.collectors.endpoints.series import ServerSeries
from specprof.collectors.windows import PPM, Window
from specprof.model.facts import Facts
from specprof.records import GraphMode

NAME = "sglang"
FLAG = "--enable-metrics"
NEEDS = (
    "sglang:realtime_tokens_total with sglang:realtime_spec_verify_calls_total, or "
    "sglang:generation_tokens_total with sglang:spec_verify_calls_total, or "
    "sglang:spec_accept_length"
)
SCHEDULER_COUNTERS = {"verifies": "realtime_spec_verify_calls"}
BY_MODE = {
    "decoded": ("realtime_tokens", "decode"),
    "prefilled": ("realtime_tokens", "prefill_compute"),
    "graph_steps": ("cuda_graph_passes", "decode_cuda_graph"),
    "eager_steps": ("cuda_graph_passes", "decode_none"),
}
GAUGES = {
    "running": "num_running_reqs",
    "waiting": "num_queue_reqs",
    "kv_share": "token_usage",
    "accept_length": "spec_accept_length",
    "width": "spec_num_draft_tokens",
    "throughput": "gen_throughput",
}
# The front end counts these for all replicas together, the first three as a request ends.
ENDED_COUNTERS = {
    "ended_verifies": "spec_verify_calls",
    "ended_tokens": "generation_tokens",
    "ended_requests": "num_requests",
}
LATENCY_COUNTERS = {
    "token_s": "inter_token_latency_seconds_sum",
    "timed_tokens": "inter_token_latency_seconds_count",
}
DEFAULT_LOG_INTERVAL = 40  # the steps that a gauge is a mean of
FROM_GAUGE = "SGLang's gauge, which covers the steps of its last log line and goes stale"


def totals(series: ServerSeries) -> Replicas:
    replicas: Replicas = {}
    for replica, own in series.by_replica().items():
        counters, gauges = own.totals(SCHEDULER_COUNTERS), own.totals(GAUGES)
        for key, (name, mode) in BY_MODE.items():
            if (value := own.total(name, mode=mode)) is not None:
                counters[key] = value
        if counters or gauges:
            replicas[replica] = Totals(counters | series.totals(LATENCY_COUNTERS), gauges)
    if not any("verifies" in own.counters for own in replicas.values()):
        ended = series.totals(ENDED_COUNTERS)
        if "ended_verifies" in ended or ("ended_tokens" in ended and not replicas):
            whole = next(iter(replicas.values())) if len(replicas) == 1 else Totals()
            counters = whole.counters | ended | series.totals(LATENCY_COUNTERS)
            return {None: Totals(counters, whole.gauges)}
    return replicas


def speculates(totals: Totals) -> bool | None:
    """None where a paste does not show it. Without speculation the gauge stays at 0."""
    if totals.speculates is not None:  # as /server_info says
        return totals.speculates
    if totals.counters.keys() & {"verifies", "ended_verifies"}:
        return True
    length = totals.gauges.get("accept_length")
    return None if length is None else length > 0


def window(
    change: Totals, on_gpu: bool = False, log_interval: float = DEFAULT_LOG_INTERVAL
) -> Window | None:
    counts, window = change.counters, change.load()
    steps = counts.get("graph_steps", 0) + counts.get("eager_steps", 0)
    if not _count(change, window, steps, log_interval):
        return None
    if window.request_steps is not None:
        accepted = window.accepted = max((window.delivered or 0) - window.request_steps, 0)
        window.drafts = window.request_steps if speculates(change) else 0
        if not window.drafts:
            window.drafted = 0
        elif width := change.gauges.get("width"):
            window.drafted = window.drafts * (width - 1)
        tokens_per_step = 1 + accepted / (window.request_steps or 1)
    else:
        tokens_per_step = (window.accept_length_ppm or PPM) / PPM
    if "timed_steps" in counts:
        window.step_ns = nanoseconds(ratio(counts, "timed_s", "timed_steps"))
    else:
        window.step_ns = nanoseconds(ratio(counts, "token_s", "timed_tokens"), tokens_per_step)
        was_alone = window.steps is not None and window.steps == window.request_steps
        window.holds_prefill = bool(counts.get("prefilled", 1)) and not was_alone
    if steps and ("graph_steps" in counts or on_gpu):
        is_replayed = counts.get("graph_steps", 0) > steps / 2
        window.graph_mode = GraphMode.FULL if is_replayed else GraphMode.EAGER
    return window


def _count(change: Totals, window: Window, steps: float, log_interval: float) -> bool:
    """Fills in the counts. False where nothing was decoded."""
    counts, drafts = change.counters, speculates(change)
    if drafts is None:
        return False
    if "decoded" in counts and ("verifies" in counts or not drafts):
        window.delivered, window.steps = counts["decoded"], steps or None
        window.request_steps = counts["verifies" if drafts else "decoded"]
        # A scrape can fall between a step's two increments. The next one then has both.
        return 0 < window.request_steps <= window.delivered
    if "ended_verifies" in counts and "ended_tokens" in counts:
        window.request_steps = counts["ended_verifies"]
        window.delivered = counts["ended_tokens"] - counts.get("ended_requests", 0)
        window.running = ratio(counts, "timed_request_steps", "timed_steps") or window.running
        return window.request_steps > 0
    if "timed_steps" in counts:
        window.steps, window.request_steps = counts["timed_steps"], counts["timed_request_steps"]
        window.delivered = counts["timed_decoded"]
        return window.request_steps > 0
    length = change.gauges.get("accept_length", 0) if drafts else 1
    is_fresh = counts.get("decoded", counts.get("log_lines", 1))
    if length < 1 or not is_fresh or not (drafts or change.gauges.get("throughput")):
        return False
    logged_steps = is_fresh * log_interval
    weight = counts["decoded"] / length if "decoded" in counts else None
    window.assumed_request_steps = weight or logged_steps * (window.running or 1)
    if drafts:
        window.accept_length_ppm = length * PPM
    else:
        window.drafts = window.drafted = window.accepted = 0
    return True


def facts(replicas: list[Totals]) -> Facts:
    keys = {key for totals in replicas for key in totals.counters}
    drafts = any(map(speculates, replicas))
    width = round(max((totals.gauges.get("width", 0) for totals in replicas), default=0))
    estimated, absent = {}, {}
    if drafts:
        absent["coverage"] = "SGLang counts a draft in every step, padded or not: attach by pid"
    if "timed_steps" not in keys and "token_s" in keys:
        estimated["step_ms"] = "SGLang's time for a token, times the tokens of a step"
    elif "timed_steps" not in keys:
        absent["step_ms"] = (
            "sglang:inter_token_latency_seconds is missing: it needs --enable-metrics, and "
            "requests that stream or are long"
        )
    basis = None
    if "decoded" in keys and "verifies" in keys:
        if "timed_steps" in keys:
            estimated["tokens_per_s"] = "tokens that include drafts accepted past a request's end"
    elif "decoded" in keys and not drafts:
        pass
    elif "ended_verifies" in keys:
        basis = "the requests that ended, without the drafts accepted past their last token"
    elif "timed_steps" in keys:
        basis = "the steps that SGLang times, which leave out the first after each prefill"
        estimated["counts"] = basis
    elif drafts:
        basis = FROM_GAUGE
        absent["counts"] = "this SGLang has no counters of verified steps: attach by pid"
    if basis and drafts:
        estimated |= dict.fromkeys(("accept_length", "tokens_per_step"), basis)
    return Facts(
        engine=NAME,
        method=UNNAMED if drafts else None,
        draft_depth=width - 1 if drafts and width else None,
        settings={"speculative_num_draft_tokens": width} if drafts and width else {},
        estimated=estimated,
        absent=absent,
    )
