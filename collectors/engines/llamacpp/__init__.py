"""llama.cpp's server."""

from __future__ import annotations

from typing import TYPE_CHECKING

from specprof.collectors.engines.engine import NativeEngine

if TYPE_CHECKING:
    import psutil

    from specprof.collectors.collector import Collector
    from specprof.collectors.endpoints.poller import Poller


class LlamaCpp(NativeEngine):
    name, title = "llamacpp", "llama.cpp"

    def is_server(self, process: psutil.Process) -> bool:
        from specprof.collectors.engines.llamacpp.recognition import is_server

        return is_server(process)

    def attach(self, process: psutil.Process) -> Collector:
        from specprof.collectors.engines.llamacpp.uprobes.collector import UprobeCollector

        return UprobeCollector(process)

    def poller(self) -> type[Poller]:
        from specprof.collectors.engines.llamacpp.poller import LlamaCppPoller

        return LlamaCppPoller
