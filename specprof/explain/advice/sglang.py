"""The advice table's rows for SGLang."""

from __future__ import annotations

from specprof.explain.advice.row import Row
from specprof.explain.advice.server import Server

EAGLE3 = "`--speculative-algorithm EAGLE3` with `--speculative-draft-model-path`"
PCIE_KERNELS = "0.5.21"
GRAPHS_BY_PHASE = "0.5.14"


def _drafts_in_steps(server: Server) -> bool:
    """Workers such as DFlash draft a whole block at once, and have flags of their own."""
    return server.uses("eagle", "standalone")


def _is_tree(server: Server) -> bool:
    return (server.count("topk") or 1) > 1


def _splits_attention(server: Server) -> bool:
    return server.is_on("enable_dp_attention") or (server.count("attn_dp_size") or 1) > 1


def _suits_pcie_kernels(server: Server) -> bool:
    # The custom all-reduce is asked first, and takes any two GPUs with P2P.
    has_custom = server.tp == 2 and not server.is_on("disable_custom_all_reduce")
    return (
        server.suits_pcie_kernels
        and server.facts.settings.get("dtype", "auto") in ("auto", "bfloat16")
        and not _splits_attention(server)  # only the plain tensor-parallel group is served
        and not (has_custom and any(pair.has_p2p for pair in server.pairs))
    )


def _lacks_overlap(server: Server) -> bool:
    is_off = server.is_on("disable_overlap_schedule")
    return server.is_cuda and is_off and not server.is_pipelined


def _shallower_tree(server: Server) -> dict[str, int | None]:
    topk, tokens = server.count("topk"), server.count("speculative_num_draft_tokens") or None
    if topk and tokens and server.new_length:
        # The tree cannot have more nodes than were drafted: topk, and then topk² a step.
        tokens = min(tokens, 1 + topk + (server.new_length - 1) * topk**2)
    return {"topk": topk, "tokens": tokens}


SGLANG = (
    Row(
        "proposer",
        1,
        f"If this model has an EAGLE-3 head, use {EAGLE3}.",
        lambda s: s.runs("ngram", "standalone"),
    ),
    # SGLang runs a model's own MTP layers as EAGLE, so the two cannot be told apart.
    Row(
        "proposer",
        2,
        f"If this model has an EAGLE-3 head, try {EAGLE3}.",
        lambda s: s.runs("eagle"),
    ),
    Row(
        "proposer low-coverage cold-cache",
        2,
        "This version learns only the last few tokens of a prompt, so it misses copies of it; "
        "SGLang 1.0.1 learns the last 1,024.",
        lambda s: s.runs("ngram"),
        before="1.0",
    ),
    Row(
        "interconnect",
        1,
        "On NVIDIA GPUs without NVLink, try `SGLANG_ENABLE_PCIE_IPC_ALLREDUCE=1`, which needs 2, "
        "4 or 8 of them in one machine, bf16, deterministic inference off, and a FlashInfer with "
        "its PCIe kernels.",
        _suits_pcie_kernels,
        since=PCIE_KERNELS,
    ),
    Row(
        "interconnect",
        1,
        f"SGLang {PCIE_KERNELS} adds an all-reduce for GPUs without NVLink, so consider upgrading.",
        _suits_pcie_kernels,
        before=PCIE_KERNELS,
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
        "If the model fits, use `--tp-size {half}` and twice the replicas.",
        lambda s: not _splits_attention(s),
    ),
    Row(
        "rank-skew",
        2,
        "On a machine with several sockets, check that each rank runs beside its GPU, which "
        "`--numa-node` sets.",
        lambda s: s.is_cuda,
    ),
    Row(
        "draft-cost drafter-collectives",
        1,
        "An EAGLE-3 head is far smaller than a draft model, so if this model has one, use "
        f"{EAGLE3}.",
        lambda s: s.runs("standalone"),
    ),
    Row(
        "draft-cost",
        1,
        "Lower `--speculative-num-draft-tokens`: the host builds a mask of that many rows for "
        "each request.",
        lambda s: s.runs("ngram") and s.can_shorten,
    ),
    Row(
        "draft-cost drafter-collectives",
        2,
        "Lower `--speculative-num-steps`: each step is a pass of the drafter.",
        lambda s: _drafts_in_steps(s) and s.can_shorten,
    ),
    Row(
        "draft-cost",
        3,
        "`--speculative-token-map` cuts the drafter's vocabulary to its frequent tokens.",
        lambda s: s.runs("eagle"),
    ),
    Row(
        "verify-cost",
        1,
        "Lower `--speculative-num-draft-tokens`: all of them are verified, even when the lookup "
        "finds nothing.",
        lambda s: s.runs("ngram") and s.can_shorten,
    ),
    Row(
        "verify-cost",
        1,
        "Lower `--speculative-num-draft-tokens`, or make the tree a chain with "
        "`--speculative-eagle-topk 1`.",
        lambda s: _drafts_in_steps(s) and _is_tree(s),
    ),
    Row(
        "verify-cost",
        1,
        "Lower `--speculative-num-steps` and `--speculative-num-draft-tokens` together.",
        lambda s: _drafts_in_steps(s) and s.can_shorten,
    ),
    Row(
        "draft-length",
        1,
        "Set `--speculative-num-draft-tokens {width} --speculative-ngram-max-bfs-breadth 1`, "
        "which makes the draft one chain of {length}.",
        lambda s: s.runs("ngram"),
    ),
    Row(
        "draft-length",
        1,
        "Set `--speculative-num-steps {length} --speculative-eagle-topk {topk} "
        "--speculative-num-draft-tokens {tokens}`.",
        lambda s: _drafts_in_steps(s) and _is_tree(s),
        numbers=_shallower_tree,
    ),
    Row(
        "draft-length",
        1,
        "Set `--speculative-num-steps {length} --speculative-eagle-topk 1 "
        "--speculative-num-draft-tokens {width}`.",
        lambda s: _drafts_in_steps(s) and not _is_tree(s),
    ),
    Row(
        "host",
        1,
        "Set `SGLANG_ENABLE_SPEC_V2=1`, so that scheduling overlaps the GPU's work.",
        lambda s: _lacks_overlap(s) and s.uses("eagle") and not _is_tree(s),
        since="0.5.6",
        before="0.5.11",
    ),
    Row(
        "host",
        1,
        "Remove `--disable-overlap-schedule`, so that scheduling overlaps the GPU's work.",
        _lacks_overlap,
        since="0.5.14",
    ),
    Row(
        "launch-bound lost-graphs",
        1,
        "Raise `--cuda-graph-max-bs` to your largest batch, and remove any `--disable-cuda-graph`.",
        lambda s: s.is_cuda,
        before=GRAPHS_BY_PHASE,
    ),
    Row(
        "launch-bound lost-graphs",
        1,
        "Raise `--cuda-graph-max-bs-decode` to your largest batch, and remove any "
        "`--disable-decode-cuda-graph`.",
        lambda s: s.is_cuda,
        since=GRAPHS_BY_PHASE,
    ),
    Row(
        "broken-pairing",
        3,
        "Check `--speculative-algorithm`: EAGLE and EAGLE-3 heads are not interchangeable.",
        lambda s: s.uses("eagle"),
    ),
    Row("low-coverage", 1, "The lookup already takes short matches.", lambda s: s.runs("ngram")),
    Row(
        "cold-cache",
        1,
        "Preload typical output, one JSON string a line, with "
        "`--speculative-ngram-external-corpus-path FILE --speculative-ngram-external-sam-budget "
        "{budget}`.",
        lambda s: s.runs("ngram"),
        since="0.5.11",
        numbers=lambda s: {"budget": ((s.facts.draft_depth or 1) + 1) // 2},
    ),
    Row(
        "context-decay",
        1,
        "Raise `--speculative-ngram-max-trie-depth`, since short matches turn ambiguous in a long "
        "text.",
        lambda s: s.runs("ngram"),
        since="0.5.10",
    ),
    Row(
        "context-decay",
        2,
        "With a Llama-style head, set `--speculative-draft-window-size` to the length that it was "
        "trained on.",
        lambda s: s.runs("eagle3"),
        since="0.5.12",
    ),
    Row(
        "kv-pressure",
        1,
        "Raise `--mem-fraction-static` if memory is free, or store the cache in 8 bits with "
        "`--kv-cache-dtype`.",
        lambda s: s.is_cuda,
    ),
    Row(
        "turn-it-off",
        1,
        "Start without `--speculative-algorithm` and the other speculative flags, and record that "
        "as the baseline.",
    ),
)
