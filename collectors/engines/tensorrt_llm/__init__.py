"""TensorRT-LLM. Only the probe reads it, and that has not yet run against a real server."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from specprof.collectors.engines.engine import Hint, PythonEngine, cached_lookup, count_in
from specprof.model.traits import Lookup, Parallelism

if TYPE_CHECKING:
    from specprof.collectors.endpoints.client import Address, Reply
    from specprof.model.facts import Facts, Setting


class TensorRtLlm(PythonEngine):
    name, title = "tensorrt_llm", "TensorRT-LLM"
    commands = ("trtllm-serve",)
    hints: ClassVar = {Hint.NEEDS_WAKE: "TensorRT-LLM on several GPUs"}

    gpu_lookups = ("sa",)  # its suffix automaton

    def parallelism(self, settings: Mapping[str, Setting]) -> Parallelism:
        splits_context = count_in(settings, "cp_size") > 1
        return Parallelism(
            tensor_ranks=count_in(settings, "tp_size"),
            is_pipelined=count_in(settings, "pp_size") > 1,
            splits_attention=splits_context or bool(settings.get("enable_attention_dp")),
        )

    def lookup(self, method: str, facts: Facts) -> Lookup:
        return cached_lookup(facts, "is_public_pool") if method == "ngram" else Lookup()

    def refuse_polling(self, address: Address, owner: str | None, metrics: Reply | None) -> None:
        from specprof.collectors.endpoints.client import NoReply

        if owner == "tensorrt_llm" or (metrics is not None and isinstance(metrics.json(), list)):
            raise NoReply(
                f"{address} answers as TensorRT-LLM does, whose /metrics gives each step to one "
                "reader only, so polling would take them from your monitoring",
                "Attach with --pid",
            )
