"""Advice for vLLM."""

from __future__ import annotations

import json

from specprof.explain.advice import phrases
from specprof.explain.advice.case import Advice, Case, Setup
from specprof.explain.advice.values import Values, lowered, raised

NAME = "vLLM"
CHECKED = ("0.10.2", "0.36.0")
FUSION_OFF = "vLLM 0.13 to 0.36 takes `--compilation-config.pass_config.fuse_allreduce_rms=false`"
LENGTH_BY_BATCH, NO_MEDUSA, ONLY_V2 = "0.24", "0.33", "0.34"
SHORT_MATCH = 2

CONFIG = "in `--speculative-config`"
EAGLE3 = f'`"method": "eagle3"` and its `"model"` {CONFIG}'
NEW_LENGTH = f'{{Move}} `"num_speculative_tokens"` {{new_length}} {CONFIG}.'
SCHEDULE = (
    f'Set `"num_speculative_tokens_per_batch_size": {{schedule}}` {CONFIG}: no drafts '
    "{at_losing_batches}."
)
LENGTHS_BY_BATCH = (
    'Set `"num_speculative_tokens": {length}` and `"num_speculative_tokens_per_batch_size": '
    f"{{schedule}}` {CONFIG}."
)
MORE_MEMORY = f"Raise `--gpu-memory-utilization` {phrases.MORE_GPU_MEMORY}."
MORE_CPU_MEMORY = "Double `VLLM_CPU_KVCACHE_SPACE`, the GiB of KV cache, if memory is free."
SUFFIX = (
    f'If requests repeat each other, set `"method": "suffix"` {CONFIG}, which also searches '
    "earlier responses"
)


def _has_weak_drafter(setup: Setup) -> bool:
    return setup.only_looks_up or setup.runs("medusa", "eagle", "draft-model", "mlp-speculator")


def _has_head(setup: Setup) -> bool:
    return setup.uses("eagle") or setup.has_mtp


def _could_be_async(setup: Setup) -> bool:
    is_off = setup.facts.settings.get("async_scheduling") is False
    return setup.is_cuda and is_off and _has_head(setup) and not setup.is_pipelined


def _shortest_match(setup: Setup) -> int:
    """0 where it is not known, or the drafter is no n-gram lookup."""
    return (setup.count("prompt_lookup_min") or 0) if setup.uses("ngram") else 0


def _match_lengths(setup: Setup) -> Values:
    longest = setup.count("prompt_lookup_max") or None
    return {
        "shortest": lowered(_shortest_match(setup), SHORT_MATCH),
        "longest": longest,
        "longer": longest and raised(longest, 2 * longest),
    }


def _is_one_replica(setup: Setup) -> bool:
    """Replicas that chose different lengths could deadlock, so vLLM may drop the schedule."""
    return (setup.count("data_parallel_size") or setup.facts.replicas) <= 1


def _takes_a_schedule(setup: Setup) -> bool:
    """In the V1 model runner, the other drafters assert that the length is unchanged."""
    return _is_one_replica(setup) and not setup.runs("suffix", "ngram-gpu", "medusa")


def _schedule(setup: Setup) -> Values:
    rows = setup.batch_ranges()
    is_known = rows and (setup.depth or setup.length)
    return {"schedule": json.dumps(rows, separators=(",", ":")) if is_known else None}


def _capture_size(setup: Setup) -> Values:
    batch = setup.situation.ungraphed_batch
    return {"batch": batch, "tokens": batch and setup.depth and batch * (setup.depth + 1)}


ADVICE: Advice = {
    Case("proposer", when=_has_weak_drafter): f"If this model has an EAGLE-3 head, set {EAGLE3}.",
    Case("nothing-accepted", place=2, when=lambda s: s.only_looks_up): (
        f"If this model has an EAGLE-3 head, set {EAGLE3}."
    ),
    Case("proposer", place=2, when=lambda s: s.only_looks_up, before=NO_MEDUSA): (
        'Use `"method": "medusa"` only if it has Medusa heads and no EAGLE head: they draft in '
        "one pass, but fewer of their tokens are accepted."
    ),
    Case("proposer", place=2, when=lambda s: s.runs("medusa"), before=NO_MEDUSA): (
        "Medusa's heads guess without seeing each other's tokens, so late positions are seldom "
        "accepted."
    ),
    Case("interconnect", when=lambda s: s.suits_pcie_kernels, since="0.30"): (
        "On GPUs without NVLink, try `VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC=1`, which needs a "
        "FlashInfer with its PCIe kernels."
    ),
    Case("interconnect", when=lambda s: s.suits_pcie_kernels, before="0.30"): (
        f"Upgrade to vLLM 0.30, {phrases.ADDS_PCIE_KERNELS}."
    ),
    Case("interconnect", when=lambda s: s.forgoes_custom_all_reduce): phrases.CUSTOM_ALL_REDUCE,
    Case("interconnect", place=2): (
        "If the model fits, lower `--tensor-parallel-size` {fewer_ranks}, and run twice the "
        "replicas."
    ),
    Case("rank-skew", place=2, when=lambda s: s.is_cuda, since="0.20"): (
        "On a machine with several sockets, `--numa-bind` keeps each worker beside its GPU."
    ),
    Case("rank-skew", place=2, when=lambda s: s.is_cpu): (
        "Give each rank cores of its own with `VLLM_CPU_OMP_THREADS_BIND`."
    ),
    Case("host launch-bound lost-graphs", when=lambda s: s.could_gain_graphs and s.is_eager): (
        "Remove `--enforce-eager`, which turns CUDA graphs off."
    ),
    Case(
        "draft-cost host", when=lambda s: s.is_cuda and s.runs("ngram"), since="0.18", before="0.33"
    ): f'Set `"method": "ngram_gpu"` {CONFIG}, which moves the lookup off the host.',
    Case("draft-cost drafter-collectives", when=lambda s: s.runs("draft-model")): (
        f"{phrases.SMALLER_HEAD}, set {EAGLE3}."
    ),
    Case("draft-cost drafter-collectives", place=2, when=lambda s: s.has_model): NEW_LENGTH,
    Case("draft-cost", place=3, when=lambda s: s.is_cuda and _has_head(s), since="0.33"): (
        f'`"draft_lm_head_quantization": "fp8"` {CONFIG} makes an output layer that is shared '
        "with the target cheaper."
    ),
    Case("drafter-collectives", when=_has_head, since="0.17"): (
        f'If the head supports it, set `"use_local_argmax_reduction": true` {CONFIG}, so that it '
        "no longer gathers all its logits."
    ),
    Case("verify-cost draft-length"): NEW_LENGTH,
    Case(
        "verify-cost",
        place=2,
        when=lambda s: _has_head(s) and _is_one_replica(s) and s.shorter_length,
        since=LENGTH_BY_BATCH,
    ): (
        'If the load varies, `"num_speculative_tokens_per_batch_size"` shortens the draft for '
        "large batches only."
    ),
    Case("host", when=_could_be_async, since="0.13"): (
        f"Add `--async-scheduling`, {phrases.OVERLAPS}."
    ),
    Case(
        "launch-bound lost-graphs",
        when=lambda s: s.could_gain_graphs,
        since="0.11.1",
        values=_capture_size,
    ): "Raise `--max-cudagraph-capture-size` to {tokens}, the tokens in a batch of {batch}.",
    Case(
        "launch-bound lost-graphs",
        when=lambda s: s.could_gain_graphs and s.is_eager is False,
        since="0.13",
    ): "Try another `--attention-backend`: some fall back to piecewise graphs when verifying.",
    Case("not-speculating low-coverage", place=2, when=lambda s: s.only_looks_up, before="0.14"): (
        "This version drafts nothing for requests with penalties, min-p or log probabilities."
    ),
    Case("not-speculating low-coverage", values=_match_lengths): (
        f'Lower `"prompt_lookup_min"` {{shortest}} {CONFIG}, with `"prompt_lookup_max": '
        "{longest}`, so that shorter matches count."
    ),
    Case("low-coverage", when=lambda s: _shortest_match(s) in (1, 2)): phrases.TAKES_SHORT_MATCHES,
    Case(
        "not-speculating low-coverage", when=lambda s: s.has_model, since="0.11", before=ONLY_V2
    ): (
        f'Check `"max_model_len"` {CONFIG} and in the drafter\'s config: one request that '
        "outgrows it can stop a batch's drafts."
    ),
    Case(
        "not-speculating low-coverage nothing-accepted",
        place=2,
        when=lambda s: s.has_model,
        since=LENGTH_BY_BATCH,
    ): 'Check that no `"num_speculative_tokens_per_batch_size"` gives 0 at this load.',
    Case("low-coverage short-outputs", place=2, when=lambda s: s.uses("ngram"), since=ONLY_V2): (
        f"{SUFFIX}."
    ),
    Case("low-coverage short-outputs", place=2, when=lambda s: s.uses("ngram"), since="0.11.1"): (
        f"{SUFFIX} and needs Arctic Inference installed."
    ),
    Case(
        "short-outputs",
        when=lambda s: s.runs("suffix") and s.count("suffix_decoding_max_cached_requests") == 0,
        since="0.11.1",
    ): (
        f'Raise `"suffix_decoding_max_cached_requests"` from 0 to 10000 {CONFIG}, so that the '
        "lookup also searches earlier responses."
    ),
    Case("context-decay", when=lambda s: s.uses("ngram"), values=_match_lengths): (
        f'Raise `"prompt_lookup_max"` {{longer}} {CONFIG}, {phrases.AMBIGUOUS}.'
    ),
    Case("broken-pairing nothing-accepted", place=3, when=lambda s: s.uses("eagle")): (
        f'Check `"method"` {CONFIG}: {phrases.NOT_INTERCHANGEABLE}.'
    ),
    Case(
        "loses-at-load",
        when=_takes_a_schedule,
        since=LENGTH_BY_BATCH,
        names_releases=True,
        values=_schedule,
    ): SCHEDULE,
    Case(
        "loses-at-load", when=_is_one_replica, since=ONLY_V2, names_releases=True, values=_schedule
    ): SCHEDULE,
    Case(
        "length-by-load", when=_takes_a_schedule, since=LENGTH_BY_BATCH, values=_schedule
    ): LENGTHS_BY_BATCH,
    Case("length-by-load", when=_is_one_replica, since=ONLY_V2, values=_schedule): LENGTHS_BY_BATCH,
    Case(
        "loses-at-load length-by-load",
        place=2,
        when=lambda s: _takes_a_schedule(s) and not s.facts.traits.methods and s.depth,
        since=LENGTH_BY_BATCH,
        before=ONLY_V2,
        names_releases=True,
    ): "Do not use that with a suffix, GPU n-gram or Medusa drafter, which it can crash.",
    Case(
        "loses-at-load length-by-load",
        place=3,
        when=lambda s: _takes_a_schedule(s) and s.depth and not (s.is_cpu or s.is_eager),
        since=LENGTH_BY_BATCH,
        before=ONLY_V2,
        names_releases=True,
    ): "That setting can also cost the full CUDA graphs.",
    Case("loses-at-load", place=2, before="0.17"): (
        'This version accepts `"disable_by_batch_size"` but never reads it; vLLM '
        f"{LENGTH_BY_BATCH} adds a setting that works."
    ),
    Case("loses-at-load", place=2, before=LENGTH_BY_BATCH): (
        f"This version {phrases.NO_SETTING_BY_LOAD}; vLLM {LENGTH_BY_BATCH} adds one."
    ),
    Case("loses-at-load", place=2, when=lambda s: not _is_one_replica(s)): (
        "With data parallelism, vLLM may ignore its setting for a draft length by load."
    ),
    Case("loses-at-load", place=2, when=lambda s: not _takes_a_schedule(s), before=ONLY_V2): (
        f"For this drafter, this version {phrases.NO_SETTING_BY_LOAD}."
    ),
    Case("capacity", names_releases=True, values=lambda s: {"room": s.more_room("max_num_seqs")}): (
        "Raise `--max-num-seqs` {room}, so that the queued requests can run."
    ),
    Case("capacity", joins=True, when=lambda s: not s.is_cpu, names_releases=True): MORE_MEMORY,
    Case("kv-pressure", when=lambda s: s.is_cuda): MORE_MEMORY,
    Case("capacity", joins=True, when=lambda s: s.is_cpu, names_releases=True): MORE_CPU_MEMORY,
    Case("kv-pressure", when=lambda s: s.is_cpu): MORE_CPU_MEMORY,
    Case("turn-it-off"): f"Start without `--speculative-config`, {phrases.AS_BASELINE}.",
    Case("best-off"): "Start without `--speculative-config`.",
}
