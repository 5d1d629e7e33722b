"""Refusing runs that differ in more than their draft length and their load."""

from __future__ import annotations

from collections.abc import Sequence

from specprof.analysis.measure.against_plain.likeness import why_unfit
from specprof.analysis.observe.observations import Observations
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.reasons import Why


def run_name(seen: Observations) -> str:
    facts, name = seen.facts, seen.recording.name
    return facts.label if facts.label and len(facts.runs) > 1 else name


def check_same_server(seen: Observations, others: Sequence[Observations]) -> None:
    for other in others:
        reason = why_unfit(other, seen)
        difference = (
            reason.details if reason and reason.code is Why.BASELINE_OF_OTHER_SERVER else ()
        )
        methods = ["+".join(each.facts.traits.methods) for each in (other, seen)]
        if all(methods) and methods[0] != methods[1]:
            difference = ("drafter", *methods)
        elif _differ_in_shape(other.facts, seen.facts):
            shapes = (
                f"{e.facts.traits.verified_tokens} tokens at a depth of {e.facts.draft_depth}"
                for e in (other, seen)
            )
            difference = ("drafts' shape", *shapes)
        if difference:
            what, theirs, ours = difference
            raise SpecprofError(
                f"the runs differ in their {what}: {run_name(other)} has {theirs}, and "
                f"{run_name(seen)} has {ours}. Name only the runs of one server and one drafter, "
                "with its plain runs. `specprof compare` takes any two."
            )


def _differ_in_shape(*both: Facts) -> bool:
    """As a chain and a tree do, or two trees of one depth."""
    shapes = {(each.draft_depth or 0, each.traits.verified_tokens or 0) for each in both}
    if len(shapes) < 2 or not all(map(all, shapes)):
        return False
    (depth, tokens), (other_depth, other_tokens) = shapes
    return depth == other_depth or (tokens > depth + 1) != (other_tokens > other_depth + 1)
