"""Whether speculation pays, and what limits tok/s. docs/reference/diagnosis.md has the rules."""

from __future__ import annotations

from dataclasses import dataclass, replace

from specprof.analysis.diagnose.doubts import Doubt, find_doubts, steps_with_tokens
from specprof.analysis.diagnose.faults import NOT_WORKING, Fault, find_faults, warm_up_gain
from specprof.analysis.diagnose.limit import PricedLimit, Prices, WhyUnknown, choose_limit
from specprof.analysis.measure.against_plain.baseline import Baseline
from specprof.analysis.measure.against_plain.speedup import pays
from specprof.analysis.predict.pricing import Measurements, by_falling_gain, is_worthwhile
from specprof.analysis.predict.what_if import CAUSES
from specprof.analysis.references import FEWEST_STEPS
from specprof.model.figure import Absent

HEALTHY, UNKNOWN = "healthy", "unknown"
LIMITS = tuple(dict.fromkeys([*CAUSES, *(fault.limit for fault in Fault), HEALTHY, UNKNOWN]))


@dataclass(frozen=True)
class Verdict:
    pays: bool | None
    priced: PricedLimit
    faults: list[Fault]
    doubts: list[Doubt]
    leading_fault: Fault | None = None  # it is the limit, in place of any priced cause

    @property
    def limit(self) -> str:
        """One of LIMITS."""
        if self.leading_fault:
            return self.leading_fault.limit
        if self.priced.leaders:
            return self.priced.leaders[0]
        return UNKNOWN if self.priced.why_unknown else HEALTHY

    @property
    def is_losing(self) -> bool:
        """On the whole, and not just at some loads."""
        return self.pays is False and Fault.LOSES_AT_LOAD not in self.faults


def diagnose(m: Measurements, ranked: Prices) -> Verdict:
    faults, doubts, timed_steps = find_faults(m), find_doubts(m), steps_with_tokens(m.budget)
    baseline = m.baseline if m.acceptance.speculating else None
    does_pay = None
    if isinstance(baseline, Baseline) and timed_steps >= FEWEST_STEPS:
        does_pay = pays(baseline.speedup)
    # Of windows, counts alone can show that the proposer is the limit.
    counted_steps = 0 if m.seen.source.has_single_steps else m.seen.counts.seen_steps
    if max(timed_steps, counted_steps) < FEWEST_STEPS:
        priced = PricedLimit(WhyUnknown.TOO_FEW_STEPS)
    else:
        priced = _priced_limit(m, ranked, is_losing=does_pay is False)
    if not priced.leaders and not priced.why_unknown:
        if doubts:
            priced = replace(priced, why_unknown=WhyUnknown.TOO_NOISY)
        elif isinstance(baseline, Baseline) and not does_pay:
            is_in_doubt = baseline.has_drifted or (does_pay is None and baseline.speedup.bound)
            why = WhyUnknown.DRIFTED if is_in_doubt else WhyUnknown.UNEXPLAINED_LOSS
            priced = replace(priced, why_unknown=why)
    # On a GPU, a thread loses nothing by waiting for a core while it waits for the GPU anyway.
    could_hide_a_cause = not {"interconnect", "rank-skew"} <= set(ranked)
    if m.timed.is_on_gpu and not ("host" in priced.worthwhile or could_hide_a_cause):
        faults = [fault for fault in faults if fault is not Fault.CPU_CONTENTION]
    leading = next((fault for fault in faults if _leads(fault, m, priced, ranked)), None)
    return Verdict(does_pay, priced, faults, doubts, leading)


def _priced_limit(m: Measurements, ranked: Prices, is_losing: bool) -> PricedLimit:
    """Another draft length is a finding by its likeliest gain, but the limit only by its least.

    What a draft token costs may be a slow link's doing. And a longer draft is never the limit,
    since it mends no part of the step.
    """
    lengths, price = m.draft_lengths, ranked.get("draft-length")
    if isinstance(lengths, Absent) or price is None:
        return choose_limit(m, ranked, is_losing)
    least = price.least_gain if lengths.best_k <= lengths.todays_k else 1.0
    cautious = replace(price, gain=replace(price.gain, value=least))
    priced = choose_limit(m, by_falling_gain({**ranked, "draft-length": cautious}), is_losing)
    if is_worthwhile(price) and "draft-length" not in priced.worthwhile:
        return replace(priced, worthwhile=[*priced.worthwhile, "draft-length"])
    return priced


def _leads(fault: Fault, m: Measurements, priced: PricedLimit, ranked: Prices) -> bool:
    if fault in (*NOT_WORKING, Fault.STOPPED_SPECULATING, Fault.CAPACITY) or not priced.leaders:
        return True
    if fault is Fault.CPU_CONTENTION:
        return priced.leaders[0] == "host"
    return fault is Fault.COLD_CACHE and warm_up_gain(m) >= ranked[priced.leaders[0]].gain.value
