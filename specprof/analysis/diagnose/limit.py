"""Which cause is named as the limit, and what could not be judged beside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from specprof.analysis.diagnose.upper_bounds import upper_bound
from specprof.analysis.measure.baseline import Baseline
from specprof.analysis.measure.budget import Budget
from specprof.analysis.observe.timed import TimedSteps
from specprof.analysis.predict.pricing import WhatIf
from specprof.explain.figures import UNDER_HEADING, shown
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Bound

DECISIVE_GAIN = 2.0  # enough to name a cause although another part is not measured
DECISIVE_IDLE_GAIN = 1.5  # likewise where the GPU idles: no other cure would make it busy
NEAR_LEADER = 0.8

NAMES = {
    "proposer": "the proposer",
    "interconnect": "the interconnect",
    "rank-skew": "waiting between ranks",
    "draft-cost": "the cost of drafting",
    "verify-cost": "the cost of verifying",
    "host": "host work",
    "draft-length": "the draft length",
}
PRICED_WITHOUT_COLLECTIVES = ("proposer", "host", "draft-length", "draft-cost")
PHASE_OF = {"draft-cost": "draft", "verify-cost": "verify"}

Prices = list[tuple[str, WhatIf]]  # the worthwhile causes, by falling gain


class Limit(NamedTuple):
    name: str  # a cause, "healthy" or "unknown"
    clause: str  # that states it
    rest: str = ""  # any sentences to follow

    def followed_by(self, sentences: str) -> Limit:
        return self._replace(rest=f"{self.rest} {sentences}".strip())


def choose_limit(
    budget: Budget,
    worthwhile: Prices,
    baseline: Baseline | None,
    losing: bool,
    missing: str,
    facts: Facts,
) -> Limit:
    """`missing` says what is not measured, and is empty if all is."""
    firm = [price for _, price in worthwhile if price.gain.bound is not Bound.AT_MOST]
    decisive = max(DECISIVE_GAIN, baseline.break_even.value if baseline else 0)
    if firm and firm[0].is_launch_bound:
        decisive = DECISIVE_IDLE_GAIN
    if missing and not (firm and firm[0].gain.value >= decisive):
        return _unknown("part of the step is not measured", missing)
    if worthwhile and not (
        firm and firm[0].gain.value >= NEAR_LEADER * worthwhile[0][1].gain.value
    ):
        figure, remedy = upper_bound(worthwhile[0][0], budget, facts)
        return _unknown(f"{figure} is only an upper bound", remedy)
    if firm:
        return _named(worthwhile)
    if losing:
        remedy = "Record with speculation off and add --baseline, or try a shorter draft."
        return _unknown("no priced cause explains it", remedy)
    return Limit("healthy", "the decode steps are healthy: no priced change would gain 15%")


def without_collectives(
    limit: Limit, worthwhile: Prices, timed: TimedSteps, doubted: Sequence[str], remedy: str
) -> Limit:
    """Where they are all that is absent. `doubted` are the phases that may be launch-bound."""
    sound = [
        (cause, price)
        for cause, price in worthwhile
        if cause in PRICED_WITHOUT_COLLECTIVES and PHASE_OF.get(cause) not in doubted
    ]
    is_leading = sound and sound[0][1].gain.value >= NEAR_LEADER * worthwhile[0][1].gain.value
    # Kernels that were traced and not recognised need a closer look first.
    if limit.name == "unknown" and is_leading and timed.tracing is None:
        limit = _named(sound, ", at least,")
    if limit.name == "unknown":
        return limit
    unjudged = "Waiting between ranks" if "collectives" in timed.measured else "The link"
    return limit.followed_by(f"{unjudged} was not judged, and may matter more. {remedy}")


def beside_unknown_collectives(limit: Limit, budget: Budget) -> Limit:
    if limit.name == "healthy":
        limit = _unknown("the link was not judged")
    found = "Kernels of no known family may be collectives (the notes name them)"
    if isinstance(budget.parts_ms["transfer"], Absent):
        return limit.followed_by(f"{found}.")
    doubt = "" if limit.name in ("interconnect", "unknown") else ", and the link may matter more"
    return limit.followed_by(f"{found}, so transfer may be too low{doubt}.")


def beside_launch_gaps(limit: Limit, doubted: Sequence[str], remedy: str) -> Limit:
    if limit.name == "healthy" and "verify" in doubted:
        rest = "It has no full CUDA graph, and no priced change would gain 15%."
        return _unknown("verify may be launch-bound", rest).followed_by(remedy)
    if (phase := PHASE_OF.get(limit.name)) in doubted:
        doubt = f"The {phase} phase has no full CUDA graph, so may be launch-bound."
        return limit.followed_by(doubt if "--kernels" in limit.rest else f"{doubt} {remedy}")
    return limit


def in_words(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _unknown(reason: str, rest: str = "") -> Limit:
    return Limit("unknown", f"the limit is unknown, because {reason}", rest)


def _named(worthwhile: Prices, caveat: str = "") -> Limit:
    """The first firm cause, with those near it."""
    cause, leader = next(item for item in worthwhile if item[1].gain.bound is not Bound.AT_MOST)
    together = [
        item for item in worthwhile if item[1].gain.value >= NEAR_LEADER * leader.gain.value
    ]
    together.sort(key=lambda item: item[0] != cause)
    names = in_words([NAMES[name] for name, _ in together])
    gains = "; ".join(
        f"{shown(price.gain, '.2f', 'x', UNDER_HEADING)} with {price.assumption}"
        for _, price in together
    )
    verb = "limits" if len(together) == 1 else "limit"
    clause = f"{names}{caveat} {verb} tok/s"
    if any(price.is_launch_bound for _, price in together):
        clause += ": the server is launch-bound, so its GPU idles between kernels"
    return Limit(cause, clause, f"Estimated gain: {gains}.")
