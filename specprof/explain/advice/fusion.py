"""How to turn off the fusion of all-reduce with other work, which hides the transfer's time."""

from __future__ import annotations

from specprof.model.facts import Facts

# Each names the releases that it was checked against, so it holds whichever is running.
FUSION_OFF = {
    "vllm": "vLLM 0.13 to 0.36 takes `--compilation-config.pass_config.fuse_allreduce_rms=false`",
    "sglang": "SGLang 0.5.23 to 1.0.1 takes `--enforce-disable-flashinfer-allreduce-fusion`",
}


def without_fusion(facts: Facts) -> str:
    """Traces do not always say which engine wrote them."""
    flags = [text for engine, text in FUSION_OFF.items() if facts.engine in (engine, None)]
    advice = "To time the transfer alone, record once without that fusion"
    return f"{advice}: {', and '.join(flags)}." if flags else f"{advice}."
