"""vLLM by its URL. The counters in /metrics move with every step's output.

Its /server_info is left alone. That collects the environment, which can start CUDA in the API
server and so take GPU memory. The launch flags are read instead, where the server is local.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from specprof.collectors.endpoints.client import Client
from specprof.collectors.endpoints.counters import UNNAMED, Replicas, Totals, nanoseconds, ratio
from specprof.collectors.endpoints.local_server import LocalServer, local_server
from specprof.collectors.endpoints.poller import Counters, Poll, Poller, age_at_least_s
from specprof.collectors.endpoints.profiler import LEAN, Profiler
from specprof.collectors.endpoints.replies import allowed, text
from specprof.collectors.endpoints.series import ServerSeries
from specprof.collectors.engines.vllm.probe import SETTINGS, SIGNATURE
from specprof.collectors.model_configs import shape_settings
from specprof.collectors.windows import PPM, Window
from specprof.errors import SpecprofError
from specprof.model.facts import DEEPEST_DRAFT, Facts

NEEDS = (
    "vllm:spec_decode_num_drafts_total and vllm:spec_decode_num_accepted_tokens_total, or "
    "vllm:generation_tokens_total with the _count of vllm:inter_token_latency_seconds and "
    "vllm:time_to_first_token_seconds (from V0: vllm:spec_decode_num_emitted_tokens_total, "
    "vllm:spec_decode_num_draft_tokens_total and vllm:spec_decode_efficiency)"
)
COUNTERS = {
    "drafts": "spec_decode_num_drafts",
    "drafted": "spec_decode_num_draft_tokens",
    "accepted": "spec_decode_num_accepted_tokens",
    "emitted": "spec_decode_num_emitted_tokens",
    "generated": "generation_tokens",
    "first_tokens": "time_to_first_token_seconds_count",
    # One latency is taken for each request in each step, however many tokens it got.
    "request_steps": "inter_token_latency_seconds_count time_per_output_token_seconds_count",
    "request_s": "inter_token_latency_seconds_sum time_per_output_token_seconds_sum",
    "iterations": "iteration_tokens_total_count",
    "preemptions": "num_preemptions",
}
GAUGES = {
    "running": "num_requests_running",
    "waiting": "num_requests_waiting",
    "kv_share": "kv_cache_usage_perc gpu_cache_usage_perc",
    "efficiency": "spec_decode_efficiency",
}
DEPTH_TOLERANCE = 0.2
SHORT_FLAGS = {
    "tp": "tensor_parallel_size",
    "pp": "pipeline_parallel_size",
    "dp": "data_parallel_size",
    "q": "quantization",
}
PADDING = "vLLM's drafts, which include the empty ones of an n-gram lookup on the GPU"
PROFILER_FLAG = """--profiler-config '{"profiler": "torch", "torch_profiler_dir": "DIR"}'"""


def _totals(series: ServerSeries) -> Replicas:
    replicas: Replicas = {}
    for replica, own in series.by_replica().items():
        counters, gauges = own.totals(COUNTERS), own.totals(GAUGES)
        has_extra_tokens = _has_extra_tokens(counters, gauges.get("running", 0))
        replicas[replica] = Totals(counters, gauges, own.positions(), has_extra_tokens or None)
    return replicas


def _window(change: Totals) -> Window | None:
    counts, window = change.counters, change.load()
    if _is_v0(change):
        depth = _v0_depth(change)
        if depth is None:
            return None
        # V0's accepted tokens include those after a rejection, so only the emitted ones count.
        window.assumed_request_steps = counts["drafted"] / depth
        window.accept_length_ppm = PPM * counts["emitted"] / window.assumed_request_steps
        return window
    window.request_steps = request_steps = counts.get("request_steps")
    if "generated" in counts and "first_tokens" in counts:
        window.delivered = max(counts["generated"] - counts["first_tokens"], 0)
    if "accepted" in counts and ("drafts" in counts or request_steps):
        window.drafts, window.drafted = counts.get("drafts"), counts.get("drafted")
        window.accepted, window.by_position = counts["accepted"], change.shares_by_position()
    elif request_steps and window.delivered is not None:
        if _speculates(change):
            window.accepted = max(window.delivered - request_steps, 0)
        else:
            window.accepted = window.drafts = window.drafted = 0
    if window.accepted is None or not (window.drafts or window.accepted or request_steps):
        return None
    if request_steps:
        iterations, prefills = counts.get("iterations"), counts.get("first_tokens", 0)
        # Iterations include those that only prefill.
        window.steps = min(iterations, request_steps) if iterations else None
        was_alone = iterations is not None and request_steps + prefills <= iterations
        window.holds_prefill = bool(counts.get("preemptions") or (prefills and not was_alone))
        window.step_ns = nanoseconds(ratio(counts, "request_s", "request_steps"))
    return window


def _facts(replicas: list[Totals]) -> Facts:
    depth = _draft_depth(replicas)
    estimated = {"step_ms": "vLLM's inter-token latency, which is a mean over requests"}
    absent = {}
    if v0 := next(filter(_is_v0, replicas), None):
        depth = _v0_depth(v0)
        estimated = {"accept_length": "V0's emitted tokens, which reach back to its start"}
        why = "vLLM V0's counters do not count steps, and neither does its log; upgrade vLLM"
        absent = dict.fromkeys(("counts", "tokens_per_step", "coverage", "step_ms"), why)
    elif not any("request_steps" in totals.counters for totals in replicas):
        why = "vllm:inter_token_latency_seconds is missing: save the whole of /metrics"
        estimated, absent = {}, dict.fromkeys(("tokens_per_step", "coverage", "step_ms"), why)
    return Facts(
        method=UNNAMED if any(map(_speculates, replicas)) else None,
        draft_depth=depth,
        settings={"num_speculative_tokens": depth} if depth else {},
        estimated=estimated,
        absent=absent,
    )


def _draft_depth(replicas: list[Totals]) -> int | None:
    """A paste may lack the last positions, which the mean draft then gives away."""
    depths = [0]
    for totals in replicas:
        if totals.positions:
            mean_draft = ratio(totals.counters, "drafted", "drafts") or 0
            depths += [max(totals.positions) + 1, math.ceil(min(mean_draft, 2**31))]
    return max(depths) or None


def _speculates(totals: Totals) -> bool:
    draft_series = totals.positions or totals.counters.keys() & {"drafts", "drafted", "accepted"}
    return bool(draft_series or totals.speculates)


def _has_extra_tokens(since_start: Mapping[str, float], running: float) -> bool:
    """More than one token a step shows speculation even where its own series are missing.

    A scrape can fall between two counters of one step, which is a token for each request at most.
    """
    if not since_start.keys() >= {"generated", "first_tokens", "request_steps"}:
        return False
    extra = since_start["generated"] - since_start["first_tokens"] - since_start["request_steps"]
    return extra > since_start["first_tokens"] + running


def _is_v0(totals: Totals) -> bool:
    return "emitted" in totals.counters and "drafts" not in totals.counters


def _v0_depth(totals: Totals) -> int | None:
    """Efficiency is emitted tokens over drafts * (depth + 1), and drafts are drafted / depth."""
    per_drafted = ratio(totals.counters, "emitted", "drafted")
    efficiency = totals.gauges.get("efficiency", 0)
    if per_drafted is None or not 0 < efficiency < per_drafted:
        return None
    depth = min(efficiency / (per_drafted - efficiency), DEEPEST_DRAFT)
    return round(depth) or None if abs(depth - round(depth)) < DEPTH_TOLERANCE else None


class VllmPoller(Poller):
    counters = Counters("vllm", _totals, _window, _facts, NEEDS)

    def __init__(self, client: Client, model: dict[str, Any], has_metrics: bool) -> None:
        super().__init__(client, model, has_metrics)
        self.description |= {
            "version": text(client.get("/version").json(), "version"),
            "model": text(model, "root"),
            "settings": allowed(model, ["max_model_len"]) | shape_settings(text(model, "root")),
        }
        if server := local_server(client.address, SIGNATURE.launch_command):
            self._add_flags(server.options())

    def read(self) -> Poll:
        series = self._get_series()
        totals = _totals(series)
        replicas = {replica: own for replica, own in totals.items() if own.counters}
        facts = _facts(list(replicas.values()))
        settings = facts.settings | self.description["settings"]
        facts = facts.updated({"model": series.model})
        facts = facts.updated(self.description | {"settings": settings})
        if facts.method and facts.method.startswith((UNNAMED, "ngram", "suffix")):
            facts = replace(facts, estimated=facts.estimated | {"coverage": PADDING})
        created = (value for _, value in series.matching("generation_tokens_created"))
        started = min(created, default=None)
        return Poll(replicas, facts, started, age_at_least_s(started))

    def _add_flags(self, options: dict[str, Any]) -> None:
        flags = {}
        for flag, value in options.items():
            section, _, name = flag.rpartition(".")
            if section in ("", "speculative_config", "sc"):
                flags[SHORT_FLAGS.get(name, name)] = value
        settings = allowed(flags, (name for names in SETTINGS.values() for name in names))
        self.description["settings"] |= settings
        if method := text(flags, "method"):
            self.description["method"] = "mtp" if method.endswith("_mtp") else method
        default = None if "config" in flags else 1  # a file may hold more flags
        width = flags.get("tensor_parallel_size", default)
        stages = flags.get("pipeline_parallel_size", 1)
        if type(width) is int and type(stages) is int:
            self.description["ranks"] = width * stages
            self.description["settings"]["tensor_parallel_size"] = width


class VllmProfiler(Profiler):
    """/start_profile is there only if the server was launched with a folder for it."""

    replica_in_name = r"dp\d+"
    front_end_in_name = "async_llm"

    def folder(self, server: LocalServer) -> str:
        flagged = text(server.options(), "profiler_config.torch_profiler_dir")
        path = flagged or server.environment.get("VLLM_TORCH_PROFILER_DIR")
        if not path or "://" in path:
            raise SpecprofError(
                "vLLM needs a folder for its traces from the start: launch it with "
                f"{PROFILER_FLAG}, or give --trace-dir if a file configures one"
            )
        return path

    def request(self, mark: str, folder: str | None) -> dict[str, Any]:
        return {"profile_prefix": mark, "max_iterations": self._steps, "profiler_kwargs": LEAN}

    def refusal(self, status: int) -> str:
        if status == 404:
            return f"vLLM has no /start_profile: launch it with {PROFILER_FLAG}"
        return super().refusal(status)

    def has_overrun(self, steps_seen: float) -> bool:
        """Older releases take no number of steps. One poll may predate the start."""
        return steps_seen > 2 * self._steps + 10


POLLER, PROFILER = VllmPoller, VllmProfiler
