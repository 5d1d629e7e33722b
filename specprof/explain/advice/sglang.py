"""Advice for SGLang."""

from __future__ import annotations

from specprof.explain.advice import phrases
from specprof.explain.advice.case import Advice, Case, Setup

CHECKED = ("0.5.3", "1.0.1")
FUSION_OFF = "SGLang 0.5.23 to 1.0.1 takes `--enforce-disable-flashinfer-allreduce-fusion`"
GRAPHS_BY_PHASE, PCIE_KERNELS = "0.5.14", "0.5.21"

EAGLE3 = "`--speculative-algorithm EAGLE3` with `--speculative-draft-model-path`"


def _is_ngram(setup: Setup) -> bool:
    return setup.runs("ngram")


def _drafts_in_steps(setup: Setup) -> bool:
    """Workers such as DFlash draft a whole block at once, and have flags of their own."""
    return setup.uses("eagle", "standalone")


def _drafts_a_tree(setup: Setup) -> bool:
    return _drafts_in_steps(setup) and (setup.count("topk") or 1) > 1


def _splits_attention(setup: Setup) -> bool:
    return setup.is_on("enable_dp_attention") or (setup.count("attn_dp_size") or 1) > 1


def _suits_pcie_kernels(setup: Setup) -> bool:
    # The custom all-reduce is asked first, and takes any two GPUs with P2P.
    has_custom = setup.tp == 2 and not setup.is_on("disable_custom_all_reduce")
    return (
        setup.suits_pcie_kernels
        and setup.facts.settings.get("dtype", "auto") in ("auto", "bfloat16")
        and not _splits_attention(setup)  # only the plain tensor-parallel group is served
        and not (has_custom and any(pair.has_p2p for pair in setup.pairs))
    )


def _lacks_overlap(setup: Setup) -> bool:
    is_off = setup.is_on("disable_overlap_schedule")
    return setup.is_cuda and is_off and not setup.is_pipelined


def _shallower_tree(setup: Setup) -> dict[str, int | None]:
    topk, tokens = setup.count("topk"), setup.count("speculative_num_draft_tokens") or None
    if topk and tokens and setup.new_length:
        # The tree cannot have more nodes than were drafted: topk, and then topk² a step.
        tokens = min(tokens, 1 + topk + (setup.new_length - 1) * topk**2)
    return {"topk": topk, "tokens": tokens}


ADVICE: Advice = {
    Case("proposer", when=lambda s: s.runs("ngram", "standalone")): (
        f"If this model has an EAGLE-3 head, use {EAGLE3}."
    ),
    # SGLang runs a model's own MTP layers as EAGLE, so the two cannot be told apart.
    Case("proposer", place=2, when=lambda s: s.runs("eagle")): (
        f"If this model has an EAGLE-3 head, try {EAGLE3}."
    ),
    Case("proposer low-coverage cold-cache", place=2, when=_is_ngram, before="1.0"): (
        "This version learns only the last few tokens of a prompt, so it misses copies of it; "
        "SGLang 1.0.1 learns the last 1,024."
    ),
    Case("interconnect", when=_suits_pcie_kernels, since=PCIE_KERNELS): (
        "On NVIDIA GPUs without NVLink, try `SGLANG_ENABLE_PCIE_IPC_ALLREDUCE=1`, which needs 2, "
        "4 or 8 of them in one machine, bf16, deterministic inference off, and a FlashInfer with "
        "its PCIe kernels."
    ),
    Case("interconnect", when=_suits_pcie_kernels, before=PCIE_KERNELS): (
        f"SGLang {PCIE_KERNELS} {phrases.ADDS_PCIE_KERNELS}."
    ),
    Case("interconnect", when=lambda s: s.forgoes_custom_all_reduce): phrases.CUSTOM_ALL_REDUCE,
    Case("interconnect", place=2, when=lambda s: not _splits_attention(s)): (
        "If the model fits, use `--tp-size {half}` and twice the replicas."
    ),
    Case("rank-skew", place=2, when=lambda s: s.is_cuda): (
        "On a machine with several sockets, check that each rank runs beside its GPU, which "
        "`--numa-node` sets."
    ),
    Case("draft-cost drafter-collectives", when=lambda s: s.runs("standalone")): (
        f"{phrases.SMALLER_HEAD}, use {EAGLE3}."
    ),
    Case("draft-cost", when=lambda s: _is_ngram(s) and s.can_shorten): (
        "Lower `--speculative-num-draft-tokens`: the host builds a mask of that many rows for "
        "each request."
    ),
    Case(
        "draft-cost drafter-collectives",
        place=2,
        when=lambda s: _drafts_in_steps(s) and s.can_shorten,
    ): "Lower `--speculative-num-steps`: each step is a pass of the drafter.",
    Case("draft-cost", place=3, when=lambda s: s.runs("eagle")): (
        "`--speculative-token-map` cuts the drafter's vocabulary to its frequent tokens."
    ),
    Case("verify-cost", when=lambda s: _is_ngram(s) and s.can_shorten): (
        "Lower `--speculative-num-draft-tokens`: all of them are verified, even when the lookup "
        "finds nothing."
    ),
    Case("verify-cost", when=_drafts_a_tree): (
        "Lower `--speculative-num-draft-tokens`, or make the tree a chain with "
        "`--speculative-eagle-topk 1`."
    ),
    Case("verify-cost", when=lambda s: _drafts_in_steps(s) and s.can_shorten): (
        "Lower `--speculative-num-steps` and `--speculative-num-draft-tokens` together."
    ),
    Case("draft-length", when=_is_ngram): (
        "Set `--speculative-num-draft-tokens {width} --speculative-ngram-max-bfs-breadth 1`, "
        "which makes the draft one chain of {length}."
    ),
    Case("draft-length", when=_drafts_a_tree, numbers=_shallower_tree): (
        "Set `--speculative-num-steps {length} --speculative-eagle-topk {topk} "
        "--speculative-num-draft-tokens {tokens}`."
    ),
    Case("draft-length", when=lambda s: _drafts_in_steps(s) and not _drafts_a_tree(s)): (
        "Set `--speculative-num-steps {length} --speculative-eagle-topk 1 "
        "--speculative-num-draft-tokens {width}`."
    ),
    Case(
        "host",
        when=lambda s: _lacks_overlap(s) and s.uses("eagle") and not _drafts_a_tree(s),
        since="0.5.6",
        before="0.5.11",
    ): f"Set `SGLANG_ENABLE_SPEC_V2=1`, {phrases.OVERLAPS}.",
    Case("host", when=_lacks_overlap, since="0.5.14"): (
        f"Remove `--disable-overlap-schedule`, {phrases.OVERLAPS}."
    ),
    Case("launch-bound lost-graphs", when=lambda s: s.is_cuda, before=GRAPHS_BY_PHASE): (
        "Raise `--cuda-graph-max-bs` to your largest batch, and remove any `--disable-cuda-graph`."
    ),
    Case("launch-bound lost-graphs", when=lambda s: s.is_cuda, since=GRAPHS_BY_PHASE): (
        "Raise `--cuda-graph-max-bs-decode` to your largest batch, and remove any "
        "`--disable-decode-cuda-graph`."
    ),
    Case("broken-pairing", place=3, when=lambda s: s.uses("eagle")): (
        f"Check `--speculative-algorithm`: {phrases.NOT_INTERCHANGEABLE}."
    ),
    Case("low-coverage", when=_is_ngram): phrases.TAKES_SHORT_MATCHES,
    Case(
        "cold-cache",
        when=_is_ngram,
        since="0.5.11",
        numbers=lambda s: {"budget": ((s.facts.draft_depth or 1) + 1) // 2},
    ): (
        "Preload typical output, one JSON string a line, with "
        "`--speculative-ngram-external-corpus-path FILE --speculative-ngram-external-sam-budget "
        "{budget}`."
    ),
    Case("context-decay", when=_is_ngram, since="0.5.10"): (
        f"Raise `--speculative-ngram-max-trie-depth`, {phrases.AMBIGUOUS}."
    ),
    Case("context-decay", place=2, when=lambda s: s.runs("eagle3"), since="0.5.12"): (
        "With a Llama-style head, set `--speculative-draft-window-size` to the length that it was "
        "trained on."
    ),
    Case("kv-pressure", when=lambda s: s.is_cuda): (
        f"Raise `--mem-fraction-static` {phrases.OR_IN_8_BITS}."
    ),
    Case("turn-it-off"): (
        "Start without `--speculative-algorithm` and the other speculative flags, "
        f"{phrases.AS_BASELINE}."
    ),
}
