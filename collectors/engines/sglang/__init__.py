"""SGLang."""

from __future__ import annotations

from typing import TYPE_CHECKING

from specprof.collectors.engines.engine import PythonEngine

if TYPE_CHECKING:
    from specprof.collectors.endpoints.poller import Poller
    from specprof.collectors.endpoints.profiler import Profiler
    from specprof.collectors.engines.outline import TraceFormat


class Sglang(PythonEngine):
    name, title = "sglang", "SGLang"
    takes_trace_folder = True

    def poller(self) -> type[Poller]:
        from specprof.collectors.engines.sglang.poller import SglangPoller

        return SglangPoller

    def profiler(self) -> type[Profiler]:
        from specprof.collectors.engines.sglang.profiler import SglangProfiler

        return SglangProfiler

    def trace_format(self) -> TraceFormat:
        from specprof.collectors.engines.sglang.spans import FORMAT

        return FORMAT
