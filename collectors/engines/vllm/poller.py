"""Polling vLLM: /metrics.

Its /server_info is left alone. That collects the environment, which can start CUDA in the API
server and so take GPU memory. The launch flags are read instead, where the server is local.
"""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from specprof.collectors.endpoints.client import Client
from specprof.collectors.endpoints.counters import UNNAMED
from specprof.collectors.endpoints.local_server import local_server
from specprof.collectors.endpoints.poller import Poll, Poller, age_at_least_s
from specprof.collectors.endpoints.replies import allowed, text
from specprof.collectors.engines.vllm import counters
from specprof.collectors.engines.vllm.probe.adapter import SETTINGS, SIGNATURE

SHORT_FLAGS = {
    "tp": "tensor_parallel_size",
    "pp": "pipeline_parallel_size",
    "dp": "data_parallel_size",
    "q": "quantization",
}
PADDING = "vLLM's drafts, which include the empty ones of an n-gram lookup on the GPU"


class VllmPoller(Poller):
    counters = counters

    def __init__(self, client: Client, model: dict[str, Any], has_metrics: bool) -> None:
        super().__init__(client, model, has_metrics)
        self.description |= {
            "version": text(client.get("/version").json(), "version"),
            "model": text(model, "root"),
            "settings": allowed(model, ["max_model_len"]),
        }
        if server := local_server(client.address, SIGNATURE.launch_command):
            self._add_flags(server.options())

    def read(self) -> Poll:
        series = self._get_series()
        totals = counters.totals(series)
        replicas = {replica: own for replica, own in totals.items() if own.counters}
        facts = counters.facts(list(replicas.values()))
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
