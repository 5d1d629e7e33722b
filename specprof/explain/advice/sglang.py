"""Advice for SGLang."""

from __future__ import annotations

import json
import math
from functools import partial

from specprof.explain.advice import phrases
from specprof.explain.advice.case import Advice, Case, Setup
from specprof.explain.advice.values import Values, lowered

NAME = "SGLang"
CHECKED = ("0.5.3", "1.0.1")
FUSION_OFF = "SGLang 0.5.23 to 1.0.1 takes `--enforce-disable-flashinfer-allreduce-fusion`"
GRAPHS_BY_PHASE, ZERO_STEPS, PCIE_KERNELS = "0.5.14", "0.5.14", "0.5.21"
DEFAULT_RUNNING = 48  # with speculation on

EAGLE3 = "`--speculative-algorithm EAGLE3` with `--speculative-draft-model-path`"
MORE_MEMORY = f"Raise `--mem-fraction-static` {phrases.MORE_GPU_MEMORY}."
MORE_STATES = "if the model has Mamba layers, make `--max-mamba-cache-size` {times} times as large"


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


def _draft_tokens(setup: Setup) -> Values:
    """SGLang counts the bonus token among its draft tokens."""
    length, topk = setup.length, setup.count("topk") or 1
    tokens = setup.count("speculative_num_draft_tokens") or None
    if _drafts_a_tree(setup):
        if not (length and tokens and setup.depth):
            return {"draft_tokens": None}
        # It keeps its width, as in the forecast. But it cannot have more nodes than were drafted:
        # topk, and then topk² a step.
        nodes = min(round((tokens - 1) * length / setup.depth), topk + (length - 1) * topk**2)
        return {"draft_tokens": setup.moved(tokens, 1 + max(nodes, length))}
    present = tokens or (setup.depth and setup.depth + 1)
    return {"draft_tokens": setup.moved(present, length and length + 1)}


def _of_steps(causes: str, place: int) -> Advice:
    steps = "{Move} `--speculative-num-steps` {new_length}"
    return {
        Case(causes, place=place, when=_drafts_in_steps, values=_draft_tokens): (
            f"{steps}, and `--speculative-num-draft-tokens` {{draft_tokens}}."
        ),
        Case(causes, place=place, when=_drafts_in_steps): f"{steps}.",
    }


def _of_graphs(off: str, most: str, since: str | None = None, before: str | None = None) -> Advice:
    """`off` is the flag that turns graphs off, and `most` that for their largest batch."""
    case = partial(Case, "launch-bound lost-graphs", since=since, before=before)
    setting = off.removeprefix("--").replace("-", "_")
    return {
        case(when=lambda s: s.could_gain_graphs and s.is_on(setting)): (
            f"Remove `{off}`, so that decode steps run as CUDA graphs."
        ),
        case(
            when=lambda s: s.could_gain_graphs,
            values=lambda s: {"batch": s.situation.ungraphed_batch},
        ): f"Raise `{most}` to {{batch}}, the largest batch that ran without a graph.",
    }


def _could_adapt(setup: Setup) -> bool:
    """A pasted log may not name the drafter."""
    is_eagle = setup.runs("eagle", "eagle3") or not setup.facts.traits.methods
    return is_eagle and not (_drafts_a_tree(setup) or _splits_attention(setup))


def _steps_by_batch(setup: Setup) -> Values:
    slots = {
        each.first: {"candidate_steps": ["STEPS" if each.length is None else each.length]}
        for each in setup.batch_ranges()
    }
    return {"slots": json.dumps(slots).replace('"STEPS"', "STEPS") if slots else None}


def _replicas_sharing_limit(setup: Setup) -> int:
    """Data-parallel attention divides the limit on running requests among its replicas."""
    return setup.count("dp_size" if setup.is_on("enable_dp_attention") else "attn_dp_size") or 1


def _room(setup: Setup) -> Values:
    running, wanted = setup.situation.running_batch, setup.situation.wanted_batch
    has_memory = not setup.situation.is_cache_full
    return {
        "room": setup.more_room("max_running_requests", _replicas_sharing_limit(setup)),
        "times": math.ceil(wanted / running) if running and wanted and has_memory else None,
    }


def _runs_its_limit(setup: Setup) -> bool:
    limit = setup.count("max_running_requests") or DEFAULT_RUNNING
    limit //= _replicas_sharing_limit(setup)
    return setup.situation.running_batch in (limit - 1, limit)  # it is a mean


ADVICE: Advice = {
    Case("proposer", when=lambda s: s.runs("ngram", "standalone")): (
        f"If this model has an EAGLE-3 head, use {EAGLE3}."
    ),
    Case("nothing-accepted", place=2, when=_is_ngram): (
        f"If this model has an EAGLE-3 head, use {EAGLE3}."
    ),
    # SGLang runs a model's own MTP layers as EAGLE, so the two cannot be told apart.
    Case("proposer", place=2, when=lambda s: s.runs("eagle")): (
        f"If this model has an EAGLE-3 head, try {EAGLE3}."
    ),
    Case("proposer low-coverage short-outputs", place=2, when=_is_ngram, before="1.0"): (
        "This version learns only the last few tokens of a prompt, so it misses copies of it; "
        "SGLang 1.0.1 learns the last 1,024."
    ),
    Case("interconnect", when=_suits_pcie_kernels, since=PCIE_KERNELS): (
        "On GPUs without NVLink, try `SGLANG_ENABLE_PCIE_IPC_ALLREDUCE=1`, which needs "
        "FlashInfer's PCIe kernels and deterministic inference off."
    ),
    Case("interconnect", when=_suits_pcie_kernels, before=PCIE_KERNELS): (
        f"Upgrade to SGLang {PCIE_KERNELS}, {phrases.ADDS_PCIE_KERNELS}."
    ),
    Case("interconnect", when=lambda s: s.forgoes_custom_all_reduce): phrases.CUSTOM_ALL_REDUCE,
    Case("interconnect", place=2, when=lambda s: not _splits_attention(s)): (
        "If the model fits, lower `--tp-size` {fewer_ranks}, and run twice the replicas."
    ),
    Case("rank-skew", place=2, when=lambda s: s.is_cuda): (
        "On a machine with several sockets, check that each rank runs beside its GPU, which "
        "`--numa-node` sets."
    ),
    Case("draft-cost drafter-collectives", when=lambda s: s.runs("standalone")): (
        f"{phrases.SMALLER_HEAD}, use {EAGLE3}."
    ),
    # The runs of `tune` had the server's own breadth, so that stays.
    Case(
        "draft-length",
        when=lambda s: _is_ngram(s) and s.situation.chosen_length,
        values=lambda s: {"tokens": (s.length or 0) + 1},
    ): "Set `--speculative-num-draft-tokens` to {tokens}, which counts the bonus token.",
    Case("draft-cost verify-cost draft-length", when=_is_ngram, values=_draft_tokens): (
        "{Move} `--speculative-num-draft-tokens` {draft_tokens}, and set "
        "`--speculative-ngram-max-bfs-breadth 1`, for one chain of {length}."
    ),
    **_of_steps("draft-cost drafter-collectives", place=2),
    **_of_steps("verify-cost draft-length", place=1),
    Case("draft-cost", place=3, when=lambda s: s.runs("eagle")): (
        "`--speculative-token-map` cuts the drafter's vocabulary to its frequent tokens."
    ),
    Case(
        "verify-cost",
        joins=True,
        when=_drafts_a_tree,
        values=lambda s: {"chain": lowered(s.count("topk"), 1)},
    ): "Lower `--speculative-eagle-topk` {chain}, which makes the tree a chain of the same depth.",
    Case(
        "host",
        when=lambda s: _lacks_overlap(s) and s.uses("eagle") and not _drafts_a_tree(s),
        since="0.5.6",
        before="0.5.11",
    ): f"Set `SGLANG_ENABLE_SPEC_V2=1`, {phrases.OVERLAPS}.",
    Case("host", when=_lacks_overlap, since="0.5.14"): (
        f"Remove `--disable-overlap-schedule`, {phrases.OVERLAPS}."
    ),
    **_of_graphs("--disable-cuda-graph", "--cuda-graph-max-bs", before=GRAPHS_BY_PHASE),
    **_of_graphs(
        "--disable-decode-cuda-graph", "--cuda-graph-max-bs-decode", since=GRAPHS_BY_PHASE
    ),
    Case("broken-pairing nothing-accepted", place=3, when=lambda s: s.uses("eagle")): (
        f"Check `--speculative-algorithm`: {phrases.NOT_INTERCHANGEABLE}."
    ),
    Case("low-coverage", when=_is_ngram): phrases.TAKES_SHORT_MATCHES,
    Case(
        "nothing-accepted",
        place=2,
        when=lambda s: s.has_model and _could_adapt(s),
        since=ZERO_STEPS,
    ): (
        "If you pass `--speculative-adaptive`, check that it does not choose 0 steps at this load."
    ),
    Case(
        "cold-cache short-outputs",
        when=_is_ngram,
        since="0.5.11",
        values=lambda s: {"budget": ((s.depth or 1) + 1) // 2},
    ): (
        "Preload typical output, one JSON string a line, with "
        "`--speculative-ngram-external-corpus-path FILE --speculative-ngram-external-sam-budget "
        "{budget}`."
    ),
    Case("context-decay", when=_is_ngram, since="0.5.10"): (
        f"Raise `--speculative-ngram-max-trie-depth` to 36, twice its default, {phrases.AMBIGUOUS}."
    ),
    Case("context-decay", place=2, when=lambda s: s.runs("eagle3"), since="0.5.12"): (
        "With a Llama-style head, set `--speculative-draft-window-size` to the length that it was "
        "trained on."
    ),
    Case("loses-at-load", when=_could_adapt, since=ZERO_STEPS, names_releases=True): (
        "Add `--speculative-adaptive`, with a `--speculative-adaptive-config` file that gives 0 "
        "steps {at_losing_batches}."
    ),
    Case(
        "loses-at-load",
        place=2,
        when=_could_adapt,
        since=ZERO_STEPS,
        names_releases=True,
        values=_steps_by_batch,
    ): "The file holds `{slots}`.",
    Case(
        "loses-at-load",
        place=3,
        when=lambda s: _could_adapt(s) and not (s.has_model and s.depth),
        since=ZERO_STEPS,
        names_releases=True,
    ): (
        "That takes an EAGLE or MTP drafter with a top-k of 1, and the steps in the file are those "
        "of `--speculative-num-steps`."
    ),
    Case("loses-at-load", place=2, when=lambda s: not _could_adapt(s)): (
        "SGLang stops drafting by load only for an EAGLE or MTP chain, without data-parallel "
        "attention."
    ),
    Case("loses-at-load", place=2, before=ZERO_STEPS): (
        f"This version {phrases.NO_SETTING_BY_LOAD}; SGLang {ZERO_STEPS} adds one."
    ),
    Case("length-by-load", when=_could_adapt, since=ZERO_STEPS, values=_steps_by_batch): (
        "Add `--speculative-adaptive`, with a `--speculative-adaptive-config` file that holds "
        "`{slots}`."
    ),
    # It refuses to start at a number of steps that the file lacks.
    Case("length-by-load", place=2, when=_could_adapt, since=ZERO_STEPS, values=_draft_tokens): (
        "Set `--speculative-num-steps` {new_length}, and `--speculative-num-draft-tokens` "
        "{draft_tokens}."
    ),
    Case("length-by-load", place=3, when=_could_adapt, since=ZERO_STEPS): (
        "That does not work with multi-layer EAGLE or two-batch overlap."
    ),
    Case("capacity", when=_runs_its_limit, names_releases=True, values=_room): (
        "Raise `--max-running-requests` {room}: speculation lowers its default to "
        f"{DEFAULT_RUNNING}."
    ),
    Case("capacity", names_releases=True, values=_room): (
        f"Change `--max-running-requests` {{room}} and, {MORE_STATES}."
    ),
    Case("capacity", names_releases=True, values=_room): (
        f"Give the running requests more room: {MORE_STATES}."
    ),
    Case(
        "capacity",
        place=2,
        when=lambda s: not (s.situation.is_cache_full or _runs_its_limit(s)),
        since="0.5.4",
        names_releases=True,
    ): "Where no size is given, a higher `--mamba-full-memory-ratio` moves memory to that cache.",
    Case(
        "capacity", when=lambda s: s.situation.is_cache_full and not s.is_cpu, names_releases=True
    ): MORE_MEMORY,
    Case("kv-pressure", when=lambda s: s.is_cuda): MORE_MEMORY,
    Case("best-off"): "Start without `--speculative-algorithm` and the other speculative flags.",
    Case("turn-it-off"): (
        "Start without `--speculative-algorithm` and the other speculative flags, "
        f"{phrases.AS_BASELINE}."
    ),
}
