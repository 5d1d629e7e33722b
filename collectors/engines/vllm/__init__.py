"""vLLM. The probe enters it, and its endpoints, logs and traces can be read too."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from specprof.collectors.engines.engine import OWN_TEXT, Hint, PythonEngine, cached_lookup, count_in
from specprof.model.traits import Lookup, Parallelism

if TYPE_CHECKING:
    from specprof.collectors.endpoints.client import Address, Reply
    from specprof.model.facts import Facts, Setting


class Vllm(PythonEngine):
    name, title = "vllm", "vLLM"
    commands = ("vllm",)
    hints: ClassVar = {
        Hint.SCHEDULER_PROCESS: "vLLM's EngineCore",
        Hint.TOKEN_IDS: 'vLLM gives them for "return_token_ids": true',
    }
    replay_rules: ClassVar = {
        "vllm-v1": {"takes_latest": False, "pads": False},
        "vllm-v2": {"takes_latest": True, "pads": True},
    }
    # The older executor's workers run the model from a compiled graph.
    unhookable_title = r"ray::RayWorkerWrapper\b"
    unhookable_notice = (
        "this vLLM's older Ray executor runs its workers where specprof cannot hook them, so only "
        "its scheduler is recorded"
    )

    lookups: ClassVar = {"ngram": OWN_TEXT, "ngram-gpu": OWN_TEXT}
    gpu_lookups = ("ngram-gpu",)
    token_by_token_methods = ("draft-model",)
    draft_model_methods = ("draft-model",)
    catch_up_graphs = 0
    usual_activation_bytes = 2

    def parallelism(self, settings: Mapping[str, Setting]) -> Parallelism:
        return Parallelism(
            tensor_ranks=count_in(settings, "tensor_parallel_size"),
            is_pipelined=count_in(settings, "pipeline_parallel_size") > 1,
            meeting_replicas=count_in(settings, "data_parallel_size"),
        )

    def lookup(self, method: str, facts: Facts) -> Lookup:
        if method == "suffix":
            return cached_lookup(
                facts, "suffix_decoding_max_cached_requests", "suffix_decoding_corpus_tokens"
            )
        return super().lookup(method, facts)

    def refuse_polling(self, address: Address, owner: str | None, metrics: Reply | None) -> None:
        from specprof.collectors.endpoints.client import NoReply

        if owner == "vllm" and metrics is not None:
            raise NoReply(
                f"vLLM at {address} has no counters in /metrics",
                "Start it without --disable-log-stats, and let a proxy pass /metrics",
            )
