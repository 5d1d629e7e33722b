"""SGLang. The probe enters it, and its endpoints, logs and traces can be read too."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

from specprof.collectors.engines.engine import ALL_TRAFFIC, PythonEngine, count_in
from specprof.model.shape import dimension
from specprof.model.traits import Parallelism

if TYPE_CHECKING:
    from specprof.model.facts import Facts, Setting


class Sglang(PythonEngine):
    name, title = "sglang", "SGLang"
    takes_trace_folder = True
    commands = ("sglang",)

    lookups: ClassVar = {"ngram": ALL_TRAFFIC}
    token_by_token_methods = ("standalone", "nextn")
    draft_model_methods = ("standalone",)
    usual_activation_bytes = 2

    def verified_tokens(self, facts: Facts) -> int | None:
        """A tree has more of them than it is deep."""
        stated = dimension(facts.settings.get("speculative_num_draft_tokens"))
        return stated or super().verified_tokens(facts)

    def parallelism(self, settings: Mapping[str, Setting]) -> Parallelism:
        # Without data-parallel attention, the replicas never meet.
        has_dp_attention = bool(settings.get("enable_dp_attention"))
        replicas = count_in(settings, "attn_dp_size")
        if has_dp_attention:
            replicas = max(replicas, count_in(settings, "dp_size"))
        return Parallelism(
            tensor_ranks=count_in(settings, "tp_size"),
            is_pipelined=count_in(settings, "pp_size") > 1,
            splits_attention=has_dp_attention or replicas > 1,
            meeting_replicas=replicas,
        )
