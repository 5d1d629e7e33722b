"""The advice table's rows for any engine. They name no flag, and fill the places left open."""

from __future__ import annotations

from specprof.explain.advice.row import Row

GENERAL = (
    Row(
        "proposer",
        1,
        "Use a trained drafter, such as an EAGLE-3 head, if the engine and model have one.",
        lambda s: s.only_looks_up,
    ),
    Row(
        "proposer",
        1,
        "Use a drafter that was trained on traffic like yours, with the same chat template.",
    ),
    Row(
        "proposer",
        3,
        "Lookup helps only where the output repeats earlier text, which `specprof replay TRAFFIC` "
        "shows.",
        lambda s: s.lookup,
    ),
    Row(
        "proposer",
        3,
        "If the output often copies the prompt, see what n-gram lookup would earn with "
        "`specprof replay TRAFFIC`.",
    ),
    Row("interconnect", 2, "If the model fits, use fewer tensor-parallel ranks and more replicas."),
    Row(
        "interconnect",
        3,
        "`specprof linkbench` shows whether the link itself is slow at this message size.",
    ),
    Row(
        "rank-skew",
        1,
        "See what else uses the device or cores of the rank that the others wait for; "
        "`specprof export` shows it step by step.",
    ),
    Row("rank-skew", 3, "A faster link would not help."),
    Row(
        "draft-cost",
        1,
        "A lookup's cost grows with the context and the batch, so try another kind of lookup if "
        "the engine has one.",
        lambda s: s.only_looks_up,
    ),
    Row("draft-cost", 1, "Use a smaller or quantised drafter."),
    Row(
        "draft-cost drafter-collectives",
        2,
        "Use a shorter draft.",
        lambda s: s.can_shorten and not s.only_looks_up,
    ),
    Row(
        "verify-cost",
        1,
        "Verify fewer tokens a step, with a shorter draft.",
        lambda s: s.can_shorten,
    ),
    Row(
        "verify-cost",
        1,
        "The draft is already one token, so speculate only at loads where that pays.",
    ),
    Row(
        "verify-cost",
        3,
        "`specprof attach --kernels STEPS` shows which kernels grow: often experts, quantised "
        "weights or attention.",
        lambda s: s.is_cuda and s.facts.engine != "llamacpp",
    ),
    Row(
        "verify-cost",
        3,
        "On a CPU each verified token can cost nearly as much as a plain step.",
        lambda s: s.is_cpu,
    ),
    Row(
        "host",
        2,
        "Check requests for costly sampling options: penalties, log probabilities and grammars.",
    ),
    Row(
        "launch-bound",
        1,
        "Run the phases that idle as full CUDA graphs, each of which takes one launch.",
    ),
    Row(
        "host launch-bound", 3, "Give the server's main thread a fast core that nothing else uses."
    ),
    Row("draft-length", 1, "Limit the draft length to {length}."),
    Row(
        "draft-length",
        1,
        "Keep the draft length as it is.",
        lambda s: s.best_length and s.best_length == s.facts.draft_depth,
    ),
    Row("draft-length", 1, "Shorten the draft to the positions that are often accepted."),
    Row(
        "not-speculating",
        2,
        "A lookup drafts nothing until text repeats, so try a request that copies its prompt.",
        lambda s: s.only_looks_up,
    ),
    Row(
        "not-speculating", 3, "Look in the start-up log for a warning that turned speculation off."
    ),
    Row(
        "nothing-accepted",
        1,
        "Either speculation is switched off at this load, or the drafter does not belong to this "
        "model: `specprof attach --pid` counts the drafts, and tells which.",
    ),
    Row(
        "broken-pairing",
        1,
        "A lookup has no weights that could mismatch: its matches do not predict this output, so "
        "use a trained drafter.",
        lambda s: s.only_looks_up,
    ),
    Row(
        "broken-pairing",
        1,
        "Check that the drafter was made for this exact model, tokenizer and chat template.",
    ),
    Row(
        "broken-pairing",
        2,
        "Check that the head gets the target layers and draft vocabulary that it was trained with.",
        lambda s: s.uses("eagle"),
    ),
    Row("broken-pairing", 3, "Check that the target's own output is sound."),
    Row(
        "cold-cache",
        1,
        "This lookup starts each request with that request's text alone, so short requests need a "
        "trained drafter, or a lookup that keeps a cache across them.",
        lambda s: s.lookup and s.lookup.is_shared is False,
    ),
    Row(
        "cold-cache",
        1,
        "Send typical traffic after each start, and measure once the lookup has filled.",
    ),
    Row(
        "cache-not-learning",
        1,
        "This lookup does search the output, so the output may not repeat itself: check with "
        "`specprof replay TRAFFIC`.",
        lambda s: s.lookup and s.lookup.learns_from_output,
    ),
    Row(
        "cache-not-learning",
        1,
        "Use a lookup that adds generated tokens to what it searches, or a newer release of the "
        "engine.",
    ),
    Row(
        "low-coverage",
        1,
        "If the lookup has a shortest match, lower it, so that more steps find a draft.",
        lambda s: s.lookup,
    ),
    Row(
        "low-coverage",
        1,
        "Find out why steps have no draft: engines skip it at high load, at long context, or when "
        "the drafter is unsure.",
    ),
    Row(
        "low-coverage",
        3,
        "If `specprof replay TRAFFIC` finds few matches too, use a trained drafter.",
        lambda s: s.only_looks_up,
    ),
    Row(
        "context-decay",
        1,
        "Match longer n-grams if the lookup allows it: short ones turn ambiguous in a long text.",
        lambda s: s.only_looks_up,
    ),
    Row("context-decay", 1, "Use a drafter that was trained on contexts this long."),
    Row("context-decay", 3, "Failing that, send long requests to a server without speculation."),
    Row(
        "lost-graphs",
        1,
        "A CPU has no CUDA graphs to lose, so look at host time instead.",
        lambda s: s.is_cpu,
    ),
    Row(
        "lost-graphs",
        1,
        "If the server was started in eager mode, start it with CUDA graphs.",
        lambda s: s.is_cuda,
    ),
    Row(
        "lost-graphs",
        3,
        "Look in the start-up log for why graphs are off, and for the largest batch that they "
        "cover.",
        lambda s: not s.is_cpu,
    ),
    Row(
        "drafter-collectives",
        3,
        "Each layer of a split drafter has its own all-reduces, so use one with fewer layers, or "
        "fewer ranks.",
    ),
    Row("kv-pressure", 1, "Give the KV cache more memory, or store it in 8 bits."),
    Row(
        "kv-pressure",
        3,
        "A smaller drafter leaves more room, since it keeps weights and a KV cache of its own.",
        lambda s: s.has_model,
    ),
    Row("too-little-data", 1, "Record for longer, while the server has its usual traffic."),
    Row("turn-it-off", 1, "Run without speculation, and record that as the baseline."),
)
