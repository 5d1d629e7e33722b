"""Why a cause's gain is only an upper bound, and how to get a firm one."""

from __future__ import annotations

from typing import NamedTuple

from specprof.analysis.measure.budget import Budget
from specprof.explain.advice.fusion import without_fusion
from specprof.model.facts import Facts

SKEWED = "Tracing may itself skew the ranks; `specprof export` shows if one is always last."
REPLICAS = (
    "It includes waiting for other replicas. To tell the two apart, give `specprof report` the "
    "engine's own profiler trace of every GPU, or time the link alone with `specprof linkbench`."
)


class UpperBound(NamedTuple):
    figure: str
    remedy: str


def upper_bound(cause: str, budget: Budget, facts: Facts) -> UpperBound:
    if cause == "rank-skew":
        return UpperBound("rank wait", SKEWED)
    if budget.waits_for_replicas:
        return UpperBound("transfer time", REPLICAS)
    if budget.ranks_are_missing:
        return UpperBound("transfer time", "Record every rank, to tell transfer from waiting.")
    if budget.has_fused_kernels:
        return UpperBound(
            "transfer time", f"Its kernels do other work too. {without_fusion(facts)}"
        )
    return UpperBound(
        "the gain from a faster link", "It takes message sizes, or the tokens in a step."
    )
