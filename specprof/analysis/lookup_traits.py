"""What an engine's n-gram, suffix or prompt lookup looks in."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.recording.facts import Facts


@dataclass(frozen=True)
class LookupTraits:
    """None is not known."""

    learns_from_output: bool | None
    is_shared: bool | None  # between requests


def lookup_traits(facts: Facts) -> LookupTraits | None:
    """None where the method is not a lookup."""
    method = (facts.method or "").lower()
    if any(word in method for word in ("ngram", "suffix", "lookup")):
        return LookupTraits(None, None)
    return None
