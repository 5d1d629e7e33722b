"""What an engine's n-gram, suffix or prompt lookup looks in. See docs/advice.md."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from specprof.explain.advice.releases import checked_release
from specprof.model.facts import Facts


@dataclass(frozen=True)
class LookupTraits:
    """None is not known."""

    learns_from_output: bool | None
    is_shared: bool | None  # it keeps a cache from one request to the next


OWN_TEXT, ALL_TRAFFIC = LookupTraits(True, False), LookupTraits(True, True)
# The same in every release that was read, so these do not depend on the version.
FIXED = {
    ("vllm", "ngram"): OWN_TEXT,
    ("vllm", "ngram-gpu"): OWN_TEXT,
    ("sglang", "ngram"): ALL_TRAFFIC,
    ("llamacpp", "ngram-simple"): OWN_TEXT,
    ("llamacpp", "ngram-map-k"): OWN_TEXT,
    ("llamacpp", "ngram-map-k4v"): OWN_TEXT,
    ("llamacpp", "ngram-mod"): ALL_TRAFFIC,
    ("transformers", "prompt-lookup"): OWN_TEXT,
}
# These keep a cache across requests unless one of their settings is zero or false.
SHARING_SETTINGS = {
    ("vllm", "suffix"): ("suffix_decoding_max_cached_requests", "suffix_decoding_corpus_tokens"),
    ("tensorrt_llm", "ngram"): ("is_public_pool",),
}


def methods(facts: Facts) -> list[str]:
    """Several where they are chained. Engines differ in case, and in `_` or `-`."""
    return [name for name in (facts.method or "").lower().replace("_", "-").split(",") if name]


def is_lookup(method: str) -> bool:
    is_automaton = method == "sa"  # TensorRT-LLM's suffix automaton
    return is_automaton or any(word in method for word in ("ngram", "suffix", "lookup"))


def lookup_traits(facts: Facts) -> LookupTraits | None:
    """None where no method is a lookup. A chain has a trait if any of its lookups has it."""
    links = [_traits(facts, method) for method in methods(facts) if is_lookup(method)]
    if not links:
        return None
    return LookupTraits(
        _any(link.learns_from_output for link in links), _any(link.is_shared for link in links)
    )


def _traits(facts: Facts, method: str) -> LookupTraits:
    key = (facts.engine or "", method)
    if key == ("llamacpp", "ngram-cache"):
        # It counts n-grams only within each step's new tokens, and most steps have just one.
        # Some build after those that were checked put that right.
        return LookupTraits(False if checked_release(facts) else None, True)
    if key in SHARING_SETTINGS:
        values = [facts.settings[name] for name in SHARING_SETTINGS[key] if name in facts.settings]
        return LookupTraits(True, all(values) if values else None)
    return FIXED.get(key, LookupTraits(None, None))


def _any(values: Iterable[bool | None]) -> bool | None:
    known = set(values)
    return True if True in known else None if None in known else False


def only_looks_up(facts: Facts) -> bool:
    return bool(methods(facts)) and all(map(is_lookup, methods(facts)))
