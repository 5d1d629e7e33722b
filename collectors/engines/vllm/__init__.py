"""vLLM."""

from __future__ import annotations

from typing import TYPE_CHECKING

from specprof.collectors.engines.engine import PythonEngine

if TYPE_CHECKING:
    from specprof.collectors.endpoints.address import Address
    from specprof.collectors.endpoints.client import Reply
    from specprof.collectors.endpoints.poller import Poller
    from specprof.collectors.endpoints.profiler import Profiler
    from specprof.collectors.engines.outline import TraceFormat


class Vllm(PythonEngine):
    name, title = "vllm", "vLLM"

    def poller(self) -> type[Poller]:
        from specprof.collectors.engines.vllm.poller import VllmPoller

        return VllmPoller

    def profiler(self) -> type[Profiler]:
        from specprof.collectors.engines.vllm.profiler import VllmProfiler

        return VllmProfiler

    def trace_format(self) -> TraceFormat:
        from specprof.collectors.engines.vllm.spans import FORMAT

        return FORMAT

    def refuse_polling(self, address: Address, owner: str | None, metrics: Reply | None) -> None:
        from specprof.collectors.endpoints.client import NoReply

        if owner == "vllm" and metrics is not None:
            raise NoReply(
                f"vLLM at {address} has no counters in /metrics",
                "Start it without --disable-log-stats, and let a proxy pass /metrics",
            )
