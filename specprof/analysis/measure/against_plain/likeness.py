"""Whether two sources are of the same server, and how their settings differ."""

from __future__ import annotations

from typing import NamedTuple

from specprof.analysis.observe.observations import Observations
from specprof.model.facts import Facts, Setting
from specprof.model.reasons import Reason, Why


class Difference(NamedTuple):
    name: str
    first: Setting
    second: Setting


def why_unfit(plain: Observations, seen: Observations) -> Reason | None:
    """Why no step of `plain` can stand for one of `seen` without speculation."""
    for name in ("engine", "model", "device", "ranks"):
        theirs, ours = getattr(plain.facts, name), getattr(seen.facts, name)
        if theirs != ours and not _may_be_alike(name, plain, seen):
            return Why.BASELINE_OF_OTHER_SERVER(name, str(theirs), str(ours))
    if seen.timed.holds_prefill and plain.source.has_single_steps:
        return Why.BASELINE_LACKS_PREFILL()
    if plain.timed.steps.empty and not plain.source.has_single_steps:
        stated = plain.facts.absent.get("step_ms")
        return Why.BASELINE_IS_UNTIMED(Why.STATED(stated) if stated else Why.ALL_HOLD_PREFILL())
    if plain.source.traces_every_step and plain.timed.steps.empty:
        return Why.BASELINE_IS_UNTIMED(plain.lacking("step_ms").reason)
    if plain.source.traces_every_step and plain.counts.speculating:
        return Why.BASELINE_NOT_SHOWN_PLAIN()
    return None


def is_same_asked_load(one: Facts, other: Facts) -> bool:
    """Whether both are benchmarks whose clients sent their requests alike."""
    ours, theirs = one.asked_load, other.asked_load
    limits = ("concurrency", "requests_per_s")
    # With neither limit, all the requests come at once.
    names = limits if any(map(ours.get, limits)) else (*limits, "requests")
    return any(ours.values()) and all(ours.get(name) == theirs.get(name) for name in names)


def states_everything(*sides: Observations) -> bool:
    return all(side.source.states_everything for side in sides)


def _may_be_alike(name: str, one: Observations, other: Observations) -> bool:
    has_alias = one.source.names_model_as_served or other.source.names_model_as_served
    if name == "model" and has_alias and one.source != other.source:
        return True
    is_unstated = None in (getattr(one.facts, name), getattr(other.facts, name))
    return is_unstated and not states_everything(one, other)


def setting_differences(first: Observations, second: Observations) -> list[Difference]:
    """Where a source does not state every setting, only those of both count."""
    one, other = (
        {"version": side.facts.version or "unknown", **side.facts.settings}
        for side in (first, second)
    )
    names = list(one | other)
    if not states_everything(first, second):
        names = [
            n for n in names if "unknown" not in (one.get(n, "unknown"), other.get(n, "unknown"))
        ]
    return [
        Difference(name, one.get(name, "unset"), other.get(name, "unset"))
        for name in names
        if one.get(name) != other.get(name)
    ]
