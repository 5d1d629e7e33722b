"""The advice table's rows for vLLM."""

from __future__ import annotations

from specprof.explain.advice.row import Row
from specprof.explain.advice.server import Server

CONFIG = "in `--speculative-config`"
EAGLE3 = f'`"method": "eagle3"` and its `"model"` {CONFIG}'
SUFFIX = f'If requests repeat each other, set `"method": "suffix"` {CONFIG}, which also searches'
NO_MEDUSA = "0.33"
ONLY_V2 = "0.34"


def _has_head(server: Server) -> bool:
    return server.uses("eagle") or server.has_mtp


def _could_be_async(server: Server) -> bool:
    is_off = server.facts.settings.get("async_scheduling") is False
    return server.is_cuda and is_off and _has_head(server) and not server.is_pipelined


def _match_lengths(server: Server) -> dict[str, int | None]:
    longest = server.count("prompt_lookup_max") or None
    return {"longest": longest, "longer": longest and 2 * longest}


VLLM = (
    Row(
        "proposer",
        1,
        f"If this model has an EAGLE-3 head, set {EAGLE3}.",
        lambda s: s.only_looks_up or s.runs("medusa", "eagle", "draft-model", "mlp-speculator"),
    ),
    Row(
        "proposer",
        2,
        'Use `"method": "medusa"` only if it has Medusa heads and no EAGLE head: they draft in '
        "one pass, but fewer of their tokens are accepted.",
        lambda s: s.only_looks_up,
        before=NO_MEDUSA,
    ),
    Row(
        "proposer",
        2,
        "Medusa's heads guess without seeing each other's tokens, so late positions are seldom "
        "accepted.",
        lambda s: s.runs("medusa"),
        before=NO_MEDUSA,
    ),
    Row(
        "interconnect",
        1,
        "On NVIDIA GPUs without NVLink, try `VLLM_ALLREDUCE_USE_FLASHINFER_PCIE_IPC=1`, which "
        "needs 2, 4 or 8 of them in one machine and a FlashInfer with its PCIe kernels.",
        lambda s: s.suits_pcie_kernels,
        since="0.30",
    ),
    Row(
        "interconnect",
        1,
        "vLLM 0.30 adds an all-reduce for GPUs without NVLink, so consider upgrading.",
        lambda s: s.suits_pcie_kernels,
        before="0.30",
    ),
    Row(
        "interconnect",
        1,
        "If you pass `--disable-custom-all-reduce`, remove it.",
        lambda s: s.has_nvlink and s.is_on("disable_custom_all_reduce"),
    ),
    Row(
        "interconnect",
        2,
        "If the model fits, use `--tensor-parallel-size {half}` and twice the replicas.",
    ),
    Row(
        "rank-skew",
        2,
        "On a machine with several sockets, `--numa-bind` keeps each worker beside its GPU.",
        lambda s: s.is_cuda,
        since="0.20",
    ),
    Row(
        "rank-skew",
        2,
        "Give each rank cores of its own with `VLLM_CPU_OMP_THREADS_BIND`.",
        lambda s: s.is_cpu,
    ),
    Row(
        "host launch-bound lost-graphs",
        1,
        "Remove `--enforce-eager`, which turns CUDA graphs off.",
        lambda s: s.is_cuda and s.is_on("enforce_eager"),
    ),
    Row(
        "draft-cost host",
        1,
        f'Set `"method": "ngram_gpu"` {CONFIG}, which moves the lookup off the host.',
        lambda s: s.is_cuda and s.runs("ngram"),
        since="0.18",
        before="0.33",
    ),
    Row(
        "draft-cost drafter-collectives",
        1,
        "An EAGLE-3 head is far smaller than a draft model, so if this model has one, set "
        f"{EAGLE3}.",
        lambda s: s.runs("draft-model"),
    ),
    Row(
        "draft-cost drafter-collectives",
        2,
        f'Lower `"num_speculative_tokens"` {CONFIG}.',
        lambda s: s.has_model and s.can_shorten,
    ),
    Row(
        "draft-cost",
        3,
        f'`"draft_lm_head_quantization": "fp8"` {CONFIG} makes an output layer that is shared '
        "with the target cheaper.",
        lambda s: s.is_cuda and _has_head(s),
        since="0.33",
    ),
    Row(
        "drafter-collectives",
        1,
        f'If the head supports it, set `"use_local_argmax_reduction": true` {CONFIG}, so that it '
        "no longer gathers all its logits.",
        _has_head,
        since="0.17",
    ),
    Row("verify-cost", 1, f'Lower `"num_speculative_tokens"` {CONFIG}.', lambda s: s.can_shorten),
    Row(
        "verify-cost",
        2,
        'If the load varies, `"num_speculative_tokens_per_batch_size"` shortens the draft for '
        "large batches only.",
        _has_head,
        since="0.24",
    ),
    Row("draft-length", 1, f'Set `"num_speculative_tokens": {{length}}` {CONFIG}.'),
    Row(
        "host",
        1,
        "Add `--async-scheduling`, so that scheduling overlaps the GPU's work.",
        _could_be_async,
        since="0.13",
    ),
    Row(
        "lost-graphs",
        1,
        "`--max-cudagraph-capture-size` counts tokens, so make it at least {todays_width} times "
        "your largest batch.",
        lambda s: s.is_cuda,
        since="0.11.1",
    ),
    Row(
        "launch-bound lost-graphs",
        2,
        "Some attention backends fall back to piecewise graphs when verifying, so try another "
        "`--attention-backend`.",
        lambda s: s.is_cuda and not s.is_on("enforce_eager"),
        since="0.13",
    ),
    Row(
        "not-speculating low-coverage",
        0,
        "This version drafts nothing for requests with penalties, min-p or log probabilities.",
        lambda s: s.only_looks_up,
        before="0.14",
    ),
    Row(
        "not-speculating low-coverage",
        1,
        f'Set `"prompt_lookup_min": 2` and `"prompt_lookup_max": {{longest}}` {CONFIG}, so that '
        "shorter matches count.",
        lambda s: s.uses("ngram") and (s.count("prompt_lookup_min") or 0) > 2,
        numbers=_match_lengths,
    ),
    Row(
        "low-coverage",
        1,
        "The lookup already takes short matches.",
        lambda s: s.uses("ngram") and s.count("prompt_lookup_min") in (1, 2),
    ),
    Row(
        "not-speculating low-coverage",
        1,
        "A batch can go without drafts once one request outgrows the drafter, so check "
        f'`"max_model_len"` {CONFIG} and in the drafter\'s own config.',
        lambda s: s.has_model,
        since="0.11",
        before=ONLY_V2,
    ),
    Row(
        "not-speculating low-coverage",
        2,
        'Check that no `"num_speculative_tokens_per_batch_size"` gives 0 at this load.',
        lambda s: s.has_model,
        since="0.24",
    ),
    Row(
        "low-coverage cold-cache",
        2,
        f"{SUFFIX} earlier responses and needs Arctic Inference installed.",
        lambda s: s.uses("ngram"),
        since="0.11.1",
        before=ONLY_V2,
    ),
    Row(
        "low-coverage cold-cache",
        2,
        f"{SUFFIX} earlier responses.",
        lambda s: s.uses("ngram"),
        since=ONLY_V2,
    ),
    Row(
        "cold-cache",
        2,
        'Keep `"suffix_decoding_max_cached_requests"` above 0, or each request starts from '
        "nothing.",
        lambda s: s.runs("suffix") and s.lookup and not s.lookup.is_shared,
        since="0.11.1",
    ),
    Row(
        "context-decay",
        1,
        f'Raise `"prompt_lookup_max"` {CONFIG} to {{longer}}, since short matches turn ambiguous '
        "in a long text.",
        lambda s: s.uses("ngram"),
        numbers=_match_lengths,
    ),
    Row(
        "broken-pairing",
        3,
        f'Check `"method"` {CONFIG}: EAGLE and EAGLE-3 heads are not interchangeable.',
        lambda s: s.uses("eagle"),
    ),
    Row(
        "kv-pressure",
        1,
        "Raise `--gpu-memory-utilization` if memory is free, or store the cache in 8 bits with "
        "`--kv-cache-dtype`.",
        lambda s: s.is_cuda,
    ),
    Row(
        "kv-pressure",
        1,
        "Give the KV cache more GiB with `VLLM_CPU_KVCACHE_SPACE`.",
        lambda s: s.is_cpu,
    ),
    Row("turn-it-off", 1, "Start without `--speculative-config`, and record that as the baseline."),
)
