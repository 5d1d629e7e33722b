"""Advice for vLLM."""

from __future__ import annotations

from specprof.explain.advice import phrases
from specprof.explain.advice.case import Advice, Case, Setup

CHECKED = ("0.10.2", "0.36.0")
FUSION_OFF = "vLLM 0.13 to 0.36 takes `--compilation-config.pass_config.fuse_allreduce_rms=false`"
NO_MEDUSA, ONLY_V2 = "0.33", "0.34"

CONFIG = "in `--speculative-config`"
EAGLE3 = f'`"method": "eagle3"` and its `"model"` {CONFIG}'
SHORTEN = f'Lower `"num_speculative_tokens"` {CONFIG}.'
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


def _match_lengths(setup: Setup) -> dict[str, int | None]:
    longest = setup.count("prompt_lookup_max") or None
    return {"longest": longest, "longer": longest and 2 * longest}


ADVICE: Advice = {
    Case("proposer", when=_has_weak_drafter): f"If this model has an EAGLE-3 head, set {EAGLE3}.",
    Case("proposer", place=2, when=lambda s: s.only_looks_up, before=NO_MEDUSA): (
        'Use `"method": "medusa"` only if it has Medusa heads and no EAGLE head: they draft in '
        "one pass, but fewer of their tokens are accepted."
    ),
    Case("proposer", place=2, when=lambda s: s.runs("medusa"), before=NO_MEDUSA): (
        "Medusa's heads guess without seeing each other's tokens, so late positions are seldom "
        "accepted."
    ),
    Case("interconnect", when=lambda s: s.suits_pcie_kernels, since="0.30"): (
        "On NVIDIA GPUs without NVLink, try `VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC=1`, which "
        "needs 2, 4 or 8 of them in one machine and a FlashInfer with its PCIe kernels."
    ),
    Case("interconnect", when=lambda s: s.suits_pcie_kernels, before="0.30"): (
        f"vLLM 0.30 {phrases.ADDS_PCIE_KERNELS}."
    ),
    Case("interconnect", when=lambda s: s.forgoes_custom_all_reduce): phrases.CUSTOM_ALL_REDUCE,
    Case("interconnect", place=2): (
        "If the model fits, use `--tensor-parallel-size {half}` and twice the replicas."
    ),
    Case("rank-skew", place=2, when=lambda s: s.is_cuda, since="0.20"): (
        "On a machine with several sockets, `--numa-bind` keeps each worker beside its GPU."
    ),
    Case("rank-skew", place=2, when=lambda s: s.is_cpu): (
        "Give each rank cores of its own with `VLLM_CPU_OMP_THREADS_BIND`."
    ),
    Case("host launch-bound lost-graphs", when=lambda s: s.is_cuda and s.is_on("enforce_eager")): (
        "Remove `--enforce-eager`, which turns CUDA graphs off."
    ),
    Case(
        "draft-cost host", when=lambda s: s.is_cuda and s.runs("ngram"), since="0.18", before="0.33"
    ): f'Set `"method": "ngram_gpu"` {CONFIG}, which moves the lookup off the host.',
    Case("draft-cost drafter-collectives", when=lambda s: s.runs("draft-model")): (
        f"{phrases.SMALLER_HEAD}, set {EAGLE3}."
    ),
    Case(
        "draft-cost drafter-collectives", place=2, when=lambda s: s.has_model and s.can_shorten
    ): SHORTEN,
    Case("draft-cost", place=3, when=lambda s: s.is_cuda and _has_head(s), since="0.33"): (
        f'`"draft_lm_head_quantization": "fp8"` {CONFIG} makes an output layer that is shared '
        "with the target cheaper."
    ),
    Case("drafter-collectives", when=_has_head, since="0.17"): (
        f'If the head supports it, set `"use_local_argmax_reduction": true` {CONFIG}, so that it '
        "no longer gathers all its logits."
    ),
    Case("verify-cost", when=lambda s: s.can_shorten): SHORTEN,
    Case("verify-cost", place=2, when=_has_head, since="0.24"): (
        'If the load varies, `"num_speculative_tokens_per_batch_size"` shortens the draft for '
        "large batches only."
    ),
    Case("draft-length"): f'Set `"num_speculative_tokens": {{length}}` {CONFIG}.',
    Case("host", when=_could_be_async, since="0.13"): (
        f"Add `--async-scheduling`, {phrases.OVERLAPS}."
    ),
    Case("lost-graphs", when=lambda s: s.is_cuda, since="0.11.1"): (
        "`--max-cudagraph-capture-size` counts tokens, so make it at least {todays_width} times "
        "your largest batch."
    ),
    Case(
        "launch-bound lost-graphs",
        place=2,
        when=lambda s: s.is_cuda and not s.is_on("enforce_eager"),
        since="0.13",
    ): (
        "Some attention backends fall back to piecewise graphs when verifying, so try another "
        "`--attention-backend`."
    ),
    Case("not-speculating low-coverage", place=0, when=lambda s: s.only_looks_up, before="0.14"): (
        "This version drafts nothing for requests with penalties, min-p or log probabilities."
    ),
    Case(
        "not-speculating low-coverage",
        when=lambda s: _shortest_match(s) > 2,
        numbers=_match_lengths,
    ): (
        f'Set `"prompt_lookup_min": 2` and `"prompt_lookup_max": {{longest}}` {CONFIG}, so that '
        "shorter matches count."
    ),
    Case("low-coverage", when=lambda s: _shortest_match(s) in (1, 2)): phrases.TAKES_SHORT_MATCHES,
    Case(
        "not-speculating low-coverage", when=lambda s: s.has_model, since="0.11", before=ONLY_V2
    ): (
        "A batch can go without drafts once one request outgrows the drafter, so check "
        f'`"max_model_len"` {CONFIG} and in the drafter\'s own config.'
    ),
    Case("not-speculating low-coverage", place=2, when=lambda s: s.has_model, since="0.24"): (
        'Check that no `"num_speculative_tokens_per_batch_size"` gives 0 at this load.'
    ),
    Case("low-coverage cold-cache", place=2, when=lambda s: s.uses("ngram"), since=ONLY_V2): (
        f"{SUFFIX}."
    ),
    Case("low-coverage cold-cache", place=2, when=lambda s: s.uses("ngram"), since="0.11.1"): (
        f"{SUFFIX} and needs Arctic Inference installed."
    ),
    Case(
        "cold-cache",
        place=2,
        when=lambda s: s.runs("suffix") and s.lookup and not s.lookup.is_shared,
        since="0.11.1",
    ): 'Keep `"suffix_decoding_max_cached_requests"` above 0, or each request starts from nothing.',
    Case("context-decay", when=lambda s: s.uses("ngram"), numbers=_match_lengths): (
        f'Raise `"prompt_lookup_max"` {CONFIG} to {{longer}}, {phrases.AMBIGUOUS}.'
    ),
    Case("broken-pairing", place=3, when=lambda s: s.uses("eagle")): (
        f'Check `"method"` {CONFIG}: {phrases.NOT_INTERCHANGEABLE}.'
    ),
    Case("kv-pressure", when=lambda s: s.is_cuda): (
        f"Raise `--gpu-memory-utilization` {phrases.OR_IN_8_BITS}."
    ),
    Case("kv-pressure", when=lambda s: s.is_cpu): (
        "Give the KV cache more GiB with `VLLM_CPU_KVCACHE_SPACE`."
    ),
    Case("turn-it-off"): f"Start without `--speculative-config`, {phrases.AS_BASELINE}.",
}
