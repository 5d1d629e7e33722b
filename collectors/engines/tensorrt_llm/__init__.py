"""TensorRT-LLM."""

from __future__ import annotations

from typing import TYPE_CHECKING

from specprof.collectors.engines.engine import PythonEngine

if TYPE_CHECKING:
    from specprof.collectors.endpoints.address import Address
    from specprof.collectors.endpoints.client import Reply


class TensorRtLlm(PythonEngine):
    name, title = "tensorrt_llm", "TensorRT-LLM"

    def refuse_polling(self, address: Address, owner: str | None, metrics: Reply | None) -> None:
        from specprof.collectors.endpoints.client import NoReply

        if owner == "tensorrt_llm" or (metrics is not None and isinstance(metrics.json(), list)):
            raise NoReply(
                f"{address} answers as TensorRT-LLM does, whose /metrics gives each step to one "
                "reader only, so polling would take them from your monitoring",
                "Attach with --pid",
            )
