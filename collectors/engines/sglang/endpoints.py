"""SGLang by its URL: /metrics for counts, /v1/loads for step times, and /server_info once.

Each release has other counters, and the best that are there count. /server_info passes through the
scheduler's loop, so it is polled only where nothing else answers.
"""

from __future__ import annotations

import time
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from specprof.collectors.endpoints.client import ADMIN_KEY, DENIED, KEY, Client, NoReply
from specprof.collectors.endpoints.counters import UNNAMED, Replicas, Totals, nanoseconds, ratio
from specprof.collectors.endpoints.local_server import LocalServer
from specprof.collectors.endpoints.poller import Counters, Poll, Poller, age_at_least_s
from specprof.collectors.endpoints.profiler import CALL_TIMEOUT_S, LEAN, Profiler
from specprof.collectors.endpoints.replies import allowed, entries, member, number, numbers, text
from specprof.collectors.endpoints.series import ServerSeries
from specprof.collectors.engines.sglang.arguments import describe
from specprof.collectors.model_configs import shape_settings
from specprof.collectors.windows import PPM, Window
from specprof.model.facts import Facts
from specprof.records import GraphMode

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
INFO_PATHS = ("/server_info", "/get_server_info")
LOADS = "/v1/loads?include=core"
LOAD_GAUGES = {
    "running": "num_running_reqs",
    "waiting": "num_waiting_reqs",
    "kv_share": "token_usage",
}
STATE_GAUGES = {"accept_length": "avg_spec_accept_length", "throughput": "last_gen_throughput"}
# Sums over the decode steps that follow another: of 1, batch, µs, batch², batch * µs and tokens.
MOMENTS = {"timed_steps": 0, "timed_request_steps": 1, "timed_s": 2, "timed_decoded": 5}
NO_METRICS = "SGLang has no /metrics: start it with --enable-metrics for exact counts"
NO_KEY = f"the server's settings and step times need its API key: set {KEY}"
SINCE_START = "SGLang's mean since its start; --enable-metrics gives one for the recording"


def _totals(series: ServerSeries) -> Replicas:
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


def _window(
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


def _facts(replicas: list[Totals]) -> Facts:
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
        method=UNNAMED if drafts else None,
        draft_depth=width - 1 if drafts and width else None,
        settings={"speculative_num_draft_tokens": width} if drafts and width else {},
        estimated=estimated,
        absent=absent,
    )


def server_info(client: Client) -> tuple[str | None, Any]:
    """The path that answers, and its reply. Without a path, the status that the last one gave."""
    for path in INFO_PATHS:
        reply = client.get(path)
        if text(info := reply.json(), "model_path") and "tp_size" in info:
            return path, info
    return None, reply.status


class SglangPoller(Poller):
    counters = Counters("sglang", _totals, _window, _facts, NEEDS, "--enable-metrics")

    def __init__(self, client: Client, model: dict[str, Any], has_metrics: bool) -> None:
        super().__init__(client, model, has_metrics)
        self._info_path, info = server_info(client)
        self._speculates: bool | None = None
        if self._info_path:
            self.description |= describe(info, partial(allowed, info))
            self.description["settings"] |= shape_settings(self.description["model"])
            self.description["version"] = text(info, "version")
            self._speculates = self.description["method"] is not None
        elif not has_metrics:
            raise client.refusal(INFO_PATHS[0], client.get(INFO_PATHS[0]))
        if not has_metrics:
            self.description["notices"] = [NO_METRICS]
        elif info in DENIED:
            self.description["notices"] = [NO_KEY]
        self._width = numbers(info, {"width": "speculative_num_draft_tokens"})
        self._log_interval = number(info, "decode_log_interval") or DEFAULT_LOG_INTERVAL
        loads = entries(member(client.get(LOADS).json(), "loads"))
        self._has_moments = any("decode_moments" in load for load in loads)
        # Each HTTP worker gives the start of its own process.
        self._has_one_start = (number(info, "tokenizer_worker_num") or 1) == 1
        self._log_lines: dict[int | None, tuple[object, int]] = {}

    @staticmethod
    def answers_without_metrics(client: Client) -> bool:
        return server_info(client)[0] is not None

    def window(self, change: Totals) -> Window | None:
        return _window(change, self.description.get("device") == "cuda", self._log_interval)

    def read(self) -> Poll:
        replicas, started, model = Replicas(), None, None
        if self._has_metrics:
            series = self._get_series()
            replicas, model = _totals(series), series.model
        if self._has_moments:
            loads = self._json(LOADS, "loads")
            replicas = _with_loads(replicas, entries(loads["loads"]))
            started = number(loads, "process_start_time") if self._has_one_start else None
        elif not self._has_metrics and self._info_path:
            info = self._json(self._info_path, "model_path")
            states = enumerate(entries(info.get("internal_states")) or [info])
            replicas = {at: Totals({}, numbers(state, STATE_GAUGES)) for at, state in states}
        replicas = {replica: self._completed(replica, own) for replica, own in replicas.items()}
        return Poll(replicas, self._facts(replicas, model), started, age_at_least_s(started))

    def _json(self, path: str, key: str) -> dict[str, Any]:
        reply = self._client.get(path)
        if member(found := reply.json(), key) is None:
            raise self._client.refusal(path, reply)
        return dict(found)

    def _completed(self, replica: int | None, totals: Totals) -> Totals:
        """Gauges change with each log line. One that stays the same is stale."""
        throughput = totals.gauges.get("throughput")
        shown = (throughput, totals.gauges.get("accept_length"))
        before, lines = self._log_lines.get(replica, (shown, 0))
        lines += shown != before and throughput != 0
        self._log_lines[replica] = (shown, lines)
        gauges = self._width | {k: v for k, v in totals.gauges.items() if v or k != "width"}
        has_counters = totals.counters.keys() & {"decoded", "ended_verifies", "timed_steps"}
        counted = totals.counters if has_counters else totals.counters | {"log_lines": lines}
        # /v1/loads can date from a request's prefill, when it held tokens and was not yet running.
        has_request = self._has_moments and bool(gauges.get("kv_share"))
        return Totals(counted, gauges, speculates=self._speculates, has_request=has_request)

    def _facts(self, replicas: Replicas, model: str | None) -> Facts:
        facts = _facts(list(replicas.values()))
        facts = facts.updated({"model": model}).updated(self.description)
        estimated, absent = dict(facts.estimated), dict(facts.absent)
        if self.description.get("method") not in (None, "ngram"):
            absent.pop("coverage", None)  # only the lookup pads
        if not (self._has_metrics or self._has_moments):
            estimated = dict.fromkeys(estimated, SINCE_START)
        return replace(facts, estimated=estimated, absent=absent)


def _with_loads(replicas: Replicas, loads: list[dict[str, Any]]) -> Replicas:
    """/metrics has no replica where there is one, or where it counts them all together."""
    merged = dict(replicas)
    for load in loads:
        replica = None if None in replicas else int(number(load, "dp_rank") or 0)
        sums = load.get("decode_moments")
        sums = sums if isinstance(sums, list) and len(sums) > max(MOMENTS.values()) else [0] * 6
        timed = {key: number(sums[at]) or 0 for key, at in MOMENTS.items()}
        timed["timed_s"] /= 1e6
        own = merged.get(replica, Totals())
        timed = {key: own.counters.get(key, 0) + value for key, value in timed.items()}
        merged[replica] = Totals(own.counters | timed, own.gauges | numbers(load, LOAD_GAUGES))
    return merged


class SglangProfiler(Profiler):
    """It stops by itself, and can be told where to write."""

    replica_in_name = r"DP-\d+"
    stopped_statuses = (200, 400, 500)  # it takes it for an error if it has already stopped

    def folder(self, server: LocalServer) -> str:
        return server.environment.get("SGLANG_TORCH_PROFILER_DIR") or "/tmp"

    def request(self, mark: str, folder: str | None) -> dict[str, Any]:
        activities = ["CPU"] if self._facts.device == "cpu" else ["CPU", "GPU"]
        request = {"profile_id": mark, "num_steps": self._steps, "activities": activities, **LEAN}
        return request | {"output_dir": folder} if folder else request

    def refusal(self, status: int) -> str:
        if status in DENIED:
            fix = f"start SGLang with --admin-api-key, and set {ADMIN_KEY}"
            return f"/start_profile needs a key: {fix}"
        return super().refusal(status)

    def wait_until_stopped(self) -> bool:
        """The schedulers answer once every rank has written its trace."""
        if self._facts.replicas != 1:  # an idle one may not have had its steps
            return False
        deadline_s = time.monotonic() + CALL_TIMEOUT_S
        while time.monotonic() < deadline_s:
            asked_s = time.monotonic()
            with suppress(NoReply):
                if server_info(self._client)[0]:
                    return True
            if time.monotonic() - asked_s < 1:  # refused, and not busy
                break
        return False


POLLER, PROFILER = SglangPoller, SglangProfiler
