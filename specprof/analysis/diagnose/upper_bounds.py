"""Why a cause's gain is only an upper bound, and how to get a firm one."""

from __future__ import annotations

from typing import NamedTuple

from specprof.analysis.measure.budget import Budget
from specprof.model.facts import Facts

# Each names the releases that it was checked against, so it holds whichever is running.
FUSION_OFF = {
    "vllm": "vLLM 0.13 to 0.36 takes `--compilation-config.pass_config.fuse_allreduce_rms=false`",
    "sglang": "SGLang 0.5.23 to 1.0.1 takes `--enforce-disable-flashinfer-allreduce-fusion`",
}
SKEWED = "Tracing may itself skew the ranks; `specprof export` shows if one is always last."
REPLICAS = (
    "It includes waiting for other replicas. To tell the two apart, give `specprof report` the "
    "engine's own profiler trace of every GPU, or time the link alone with `specprof linkbench`."
)


class UpperBound(NamedTuple):
    figure: str
    remedy: str


def upper_bound(cause: str, budget: Budget | None, facts: Facts) -> UpperBound:
    if cause == "rank-skew":
        return UpperBound("rank wait", SKEWED)
    if budget and budget.waits_for_replicas:
        return UpperBound("transfer time", REPLICAS)
    if budget and budget.ranks_are_missing:
        return UpperBound("transfer time", "Record every rank, to tell transfer from waiting.")
    if budget and budget.has_fused_kernels:
        return UpperBound(
            "transfer time", f"Its kernels do other work too. {without_fusion(facts)}"
        )
    return UpperBound(
        "the gain from a faster link", "It takes message sizes, or the tokens in a step."
    )


def without_fusion(facts: Facts) -> str:
    """Traces do not always say which engine wrote them."""
    flags = [text for engine, text in FUSION_OFF.items() if facts.engine in (engine, None)]
    advice = "To time the transfer alone, record once without that fusion"
    return f"{advice}: {', and '.join(flags)}." if flags else f"{advice}."
