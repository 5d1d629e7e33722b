"""How to start vLLM so that every arm of a trial has a CUDA graph of its own."""

from __future__ import annotations

import json
import math

from specprof.model.facts import Facts

TABLE = '`"num_speculative_tokens_per_batch_size": {}` in `--speculative-config`'
NEWER_RUNNER = "`VLLM_USE_V2_MODEL_RUNNER=1`"


def flags_for_exact_arms(facts: Facts, batch: float) -> list[str]:
    """vLLM captures each length in its table, up to the largest batch that uses that length.

    So each shorter length gets one batch size just under the largest, and other loads run as now.
    """
    lengths, slots = facts.trial.get("lengths", []), facts.settings.get("max_num_seqs")
    if facts.engine != "vllm" or len(lengths) < 2 or type(slots) is not int:
        return []
    own, *shorter = sorted(lengths, reverse=True)
    top = max(slots, math.ceil(batch) + len(shorter) + 1)
    usual = top - len(shorter) - 1
    singles = [[usual + at, usual + at, k] for at, k in enumerate([*shorter, own], 1)]
    flags = [TABLE.format(json.dumps([[1, usual, own], *singles], separators=(",", ":")))]
    if top > slots:
        flags.append(f"`--max-num-seqs {top}`")
    if facts.trial.get("settings", {}).get("use_v2_model_runner") is False:
        flags.append(NEWER_RUNNER)
    return flags
