"""What SGLang's launch arguments say, as /server_info or its log gives them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from specprof.collectors.engines.sglang.probe import SETTINGS, SPECULATION_SETTINGS


def describe(
    arguments: dict[str, Any], keep: Callable[[Iterable[str]], dict[str, Any]], *more_settings: str
) -> dict[str, Any]:
    """For `Facts.updated`, as the probe would. `keep` gives the named arguments as settings."""

    def count(name: str) -> int:
        return value if type(value := arguments.get(name)) is int else 0

    algorithm = str(arguments.get("speculative_algorithm") or "none").lower()
    settings, depth = keep((*SETTINGS, *more_settings)), 0
    if algorithm != "none":
        arguments["topk"] = arguments.get("speculative_eagle_topk")
        settings |= keep(SPECULATION_SETTINGS)
        depth = count("speculative_num_draft_tokens") - 1
        if algorithm != "ngram" and count("topk") > 1:  # a tree
            depth = count("speculative_num_steps")
    replicas = count("dp_size" if arguments.get("enable_dp_attention") else "attn_dp_size")
    return {
        "model": arguments.get("model_path"),
        "method": {"none": None, "nextn": "eagle"}.get(algorithm, algorithm),
        "draft_depth": depth if depth > 0 else None,
        "device": arguments.get("device"),
        "ranks": count("tp_size") * (count("pp_size") or 1) // (replicas or 1) or None,
        "settings": settings,
    }
