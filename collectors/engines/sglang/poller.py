"""Polling SGLang: /metrics for counts, /v1/loads for step times, and /server_info once.

/server_info passes through the scheduler's loop, so it is polled only where nothing else answers.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

from specprof.collectors.endpoints.client import DENIED, KEY, Client
from specprof.collectors.endpoints.counters import Replicas, Totals
from specprof.collectors.endpoints.poller import Poll, Poller, age_at_least_s
from specprof.collectors.endpoints.replies import (
    allowed,
    entries,
    member,
    number,
    numbers,
    text,
)
from specprof.collectors.engines.sglang import counters
from specprof.collectors.engines.sglang.arguments import describe
from specprof.collectors.windows import Window
from specprof.model.facts import Facts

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


def server_info(client: Client) -> tuple[str | None, Any]:
    """The path that answers, and its reply. Without a path, the status that the last one gave."""
    for path in INFO_PATHS:
        reply = client.get(path)
        if text(info := reply.json(), "model_path") and "tp_size" in info:
            return path, info
    return None, reply.status


class SglangPoller(Poller):
    counters = counters

    def __init__(self, client: Client, model: dict[str, Any], has_metrics: bool) -> None:
        super().__init__(client, model, has_metrics)
        self._info_path, info = server_info(client)
        self._speculates: bool | None = None
        if self._info_path:
            self.description |= describe(info, partial(allowed, info))
            self.description["version"] = text(info, "version")
            self._speculates = self.description["method"] is not None
        elif not has_metrics:
            raise client.refusal(INFO_PATHS[0], client.get(INFO_PATHS[0]))
        if not has_metrics:
            self.description["notices"] = [NO_METRICS]
        elif info in DENIED:
            self.description["notices"] = [NO_KEY]
        self._width = numbers(info, {"width": "speculative_num_draft_tokens"})
        self._log_interval = number(info, "decode_log_interval") or counters.DEFAULT_LOG_INTERVAL
        loads = entries(member(client.get(LOADS).json(), "loads"))
        self._has_moments = any("decode_moments" in load for load in loads)
        # Each HTTP worker gives the start of its own process.
        self._has_one_start = (number(info, "tokenizer_worker_num") or 1) == 1
        self._log_lines: dict[int | None, tuple[object, int]] = {}

    @staticmethod
    def answers_without_metrics(client: Client) -> bool:
        return server_info(client)[0] is not None

    def window(self, change: Totals) -> Window | None:
        return counters.window(change, self.description.get("device") == "cuda", self._log_interval)

    def read(self) -> Poll:
        replicas, started, model = Replicas(), None, None
        if self._has_metrics:
            series = self._get_series()
            replicas, model = counters.totals(series), series.model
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
        return Totals(counted, gauges, speculates=self._speculates)

    def _facts(self, replicas: Replicas, model: str | None) -> Facts:
        facts = counters.facts(list(replicas.values()))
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
