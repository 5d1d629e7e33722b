"""What is wrong on its face, with no what-if. No server with one of these is healthy."""

from __future__ import annotations

from enum import Enum

from specprof.analysis.measure.against_plain.baseline import Baseline
from specprof.analysis.measure.against_plain.speedup import pays
from specprof.analysis.measure.breakdown import PERIODS
from specprof.analysis.measure.warm_up import by_period
from specprof.analysis.predict.pricing import Measurements
from specprof.analysis.references import ALMOST_NOTHING, FEWEST_STEPS, WORTHWHILE_GAIN
from specprof.model.figure import Absent, Known, unless_absent
from specprof.model.reasons import Why

FEWEST_DRAFTS = 30  # none accepted of so many is unlikely above a rate of 0.1
LIKE_BATCH = 1.5


class Fault(Enum):
    """The gravest first. Each value is the name of its finding."""

    NOT_SPECULATING = "not-speculating"
    BROKEN_PAIRING = "broken-pairing"
    NOTHING_ACCEPTED = "nothing-accepted"
    STOPPED_SPECULATING = "stopped-speculating"
    CPU_CONTENTION = "cpu-contention"
    CAPACITY = "capacity"
    COLD_CACHE = "cold-cache"
    UNEVEN_REPLICAS = "uneven-replicas"
    LOSES_AT_LOAD = "loses-at-load"

    @property
    def limit(self) -> str:
        """What the verdict's limit is called where this fault is it."""
        if self in (*NOT_WORKING, Fault.STOPPED_SPECULATING, Fault.COLD_CACHE):
            return "proposer"
        return "host" if self is Fault.CPU_CONTENTION else self.value


NOT_WORKING = (Fault.NOT_SPECULATING, Fault.BROKEN_PAIRING, Fault.NOTHING_ACCEPTED)


def find_faults(m: Measurements) -> list[Fault]:
    is_found = {
        Fault.STOPPED_SPECULATING: _has_stopped(m),
        Fault.CPU_CONTENTION: m.starved_share > 0,
        Fault.CAPACITY: isinstance(m.baseline, Baseline) and m.baseline.capacity is not None,
        Fault.COLD_CACHE: warm_up_gain(m) >= WORTHWHILE_GAIN,
        Fault.UNEVEN_REPLICAS: m.ranks.uneven is not None,
        Fault.LOSES_AT_LOAD: _loses_at_some_load(m),
    }
    broken = _why_not_working(m)
    return [fault for fault in Fault if fault is broken or is_found.get(fault)]


def _loses_at_some_load(m: Measurements) -> bool:
    """And not at all of them."""
    if any(load.pays for load in m.by_load):
        return any(load.loses for load in m.by_load)
    is_losing = isinstance(m.baseline, Baseline) and pays(m.baseline.speedup) is False
    has_others = any(load.pays is None and load.speedup.value for load in m.by_load)
    return not is_losing and has_others and any(load.loses_much for load in m.by_load)


def _has_stopped(m: Measurements) -> bool:
    """A lookup finds nothing in some texts, and an engine may stop drafting at a high load."""
    if m.seen.facts.traits.lookup or m.budget.steps < PERIODS * FEWEST_STEPS:
        return False
    if (periods := by_period(m.seen)) is None:
        return False
    first, last = periods.iloc[0], periods.iloc[-1]
    has_fallen = first["tokens"] >= WORTHWHILE_GAIN and last["tokens"] < 1 + ALMOST_NOTHING
    return bool(has_fallen and last["batch"] < LIKE_BATCH * first["batch"])


def warm_up_gain(m: Measurements) -> float:
    """In tokens per step, had the cache been warm from the start."""
    if m.warm_up is None or not (tokens := m.acceptance.tokens_per_step.value):
        return 1.0
    return m.warm_up.warm_tokens_per_step.value / tokens


def speculating_steps(m: Measurements) -> Known | None:
    """The request steps with speculation on, where they are enough to judge by."""
    steps = m.acceptance.request_steps
    if isinstance(steps, Absent) or not steps.value:
        steps = Known(round(m.seen.counts.seen_steps), Why.RUNNING_REQUESTS())
    return steps if m.acceptance.speculating and steps.value >= FEWEST_STEPS else None


def real_drafts(m: Measurements) -> float | None:
    """The drafts, or 0 if all were padding. None where they are not counted, or steps are few."""
    drafts = m.acceptance.drafts.value
    if drafts is None or speculating_steps(m) is None:
        return None
    return 0 if m.acceptance.coverage.value == 0 else drafts


def _why_not_working(m: Measurements) -> Fault | None:
    drafts, shares = real_drafts(m), unless_absent(m.acceptance.by_position)
    if drafts == 0:
        return Fault.NOT_SPECULATING
    can_mismatch = (drafts or 0) >= FEWEST_DRAFTS and not m.seen.facts.traits.only_looks_up
    if can_mismatch and shares and shares[0].value < ALMOST_NOTHING:
        return Fault.BROKEN_PAIRING
    tokens = m.acceptance.tokens_per_step.value
    if (
        speculating_steps(m) is not None
        and tokens
        and not m.warm_up
        and tokens < 1 + ALMOST_NOTHING
    ):
        return Fault.NOTHING_ACCEPTED
    return None
