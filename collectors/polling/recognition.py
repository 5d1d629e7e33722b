"""Which engine answers at a URL."""

from __future__ import annotations

from specprof.collectors.endpoints.client import DENIED, Client, NoReply
from specprof.collectors.endpoints.poller import Poller
from specprof.collectors.endpoints.replies import entries, member, servers_of, text
from specprof.collectors.engines.llamacpp.poller import LlamaCppPoller
from specprof.collectors.engines.sglang.poller import SglangPoller, server_info
from specprof.collectors.engines.vllm.poller import VllmPoller


def recognise(client: Client) -> Poller:
    """Raises NoReply."""
    address, models = client.address, client.get("/v1/models")
    model = next(iter(entries(member(models.json(), "data"))), {})
    owner = text(model, "owned_by")
    if owner == "llamacpp":
        return LlamaCppPoller(client)
    if owner == "tensorrt_llm":  # asked first, since reading /metrics there already does harm
        raise _tensorrt_llm(client)

    metrics = client.get("/metrics")
    servers = servers_of(metrics)
    if len(servers) > 1:
        raise NoReply(
            f"{address}/metrics has {len(servers)} servers",
            "Give the URL of one, or save the text and run `specprof report` on it",
        )
    engine = servers[0].engine if servers else None
    if engine == "vllm":
        return VllmPoller(client, model)
    if engine == "llamacpp":
        return LlamaCppPoller(client)
    if engine == "sglang":
        return SglangPoller(client, has_metrics=True)
    if metrics.status in DENIED or metrics.status in (500, 502, 503, 504):
        raise client.refusal("/metrics", metrics)
    if owner == "vllm":
        cause = f"vLLM at {address} has no counters in /metrics"
        raise NoReply(cause, "Start it without --disable-log-stats, and let a proxy pass /metrics")
    if isinstance(metrics.json(), list):
        raise _tensorrt_llm(client)
    if server_info(client)[0]:
        return SglangPoller(client, has_metrics=False)
    if any("is_processing" in slot for slot in entries(client.get("/slots").json())):
        return LlamaCppPoller(client)
    if models.status in DENIED:
        raise client.refusal("/v1/models", models)
    raise NoReply(
        f"{address} has no metrics of vLLM, SGLang or llama.cpp (/metrics: {metrics.status})",
        "Give the engine's own URL, not a router's. SGLang needs --enable-metrics, and llama.cpp "
        "--metrics",
    )


def _tensorrt_llm(client: Client) -> NoReply:
    return NoReply(
        f"{client.address} answers as TensorRT-LLM does, whose /metrics gives each step to one "
        "reader only, so polling would take them from your monitoring",
        "Attach with --pid",
    )
