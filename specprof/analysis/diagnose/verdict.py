"""Which cause limits tok/s, in one sentence."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from specprof.analysis.diagnose.limit import (
    beside_launch_gaps,
    beside_unknown_collectives,
    choose_limit,
    in_words,
    without_collectives,
)
from specprof.analysis.diagnose.upper_bounds import upper_bound
from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.baseline import Baseline
from specprof.analysis.measure.budget import Budget
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import TimedSteps
from specprof.analysis.predict.ceilings import Ceilings
from specprof.analysis.predict.forecast import FEWEST_STEPS
from specprof.analysis.predict.pricing import Measurements, WhatIf
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.explain.advice.choosing import advise
from specprof.explain.advice.table import CONFIRM
from specprof.explain.figures import PROSE, UNDER_HEADING, shown
from specprof.explain.finding import Finding
from specprof.explain.names import BASELINE_ORIGINS
from specprof.explain.reasons import as_sentence, explained
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Bound, Known, unless_absent

NOTICEABLE_GAIN = 1.05  # enough where speculation loses
LOSING_SPEEDUP = 0.95

# Signs that change what a poor acceptance means, and how the summary says so.
EXCUSES = {
    "not-speculating": "Speculation is configured, but no draft was made.",
    "broken-pairing": "Almost no draft is accepted, so the drafter may not belong to this model.",
    "nothing-accepted": "Almost nothing is accepted: drafting may be off at this load, or broken.",
    "cold-cache": "The n-gram cache was cold, so this does not condemn the proposer on more text.",
}


@dataclass(frozen=True)
class Context:
    """What a verdict says besides the limit."""

    facts: Facts
    signs: Mapping[str, str]  # the evidence for each
    ceilings: Ceilings
    best_length: int | None
    waited_for: str  # the ranks, with their nodes

    def finding(self, cause: str, evidence: str, is_launch_bound: bool = False) -> Finding:
        advice = advise("launch-bound" if is_launch_bound else cause, self.facts, self.best_length)
        excuses = [name for name in EXCUSES if name in self.signs and cause == "proposer"]
        first = f"See {excuses[0]} first. " if excuses else ""
        return Finding(cause, evidence, first + advice.change, advice.confirm)


@dataclass(frozen=True)
class Verdict:
    limit: str  # a cause, "healthy" or "unknown"
    summary: str
    findings: list[Finding]


def decide(m: Measurements, what_if: Mapping[str, WhatIf | Absent], context: Context) -> Verdict:
    seen, timed, budget, acceptance = m.seen, m.timed, m.budget, m.acceptance
    speculating, baseline = acceptance.speculating, unless_absent(m.baseline)
    next_measurement = as_sentence(seen.to_measure_parts)
    signs = [context.finding(cause, evidence) for cause, evidence in context.signs.items()]
    signs += [context.finding(cause, text) for cause, text in _warnings(context.facts)]
    warned = "".join(f" At start-up {text}." for text in context.facts.server_warnings.values())
    steps = steps_with_tokens(budget)
    if not seen.source.has_single_steps:
        # Counts alone can show that the proposer is the limit.
        if max(steps, seen.counts.seen_steps) < FEWEST_STEPS:
            return Verdict("unknown", _too_few_windows(acceptance, seen) + warned, signs)
    elif steps < FEWEST_STEPS:
        remedy = "Record for longer while the server has traffic."
        if isinstance(acceptance.accepted, Absent):
            remedy = next_measurement
        return Verdict("unknown", f"The limit is unknown: {too_few(steps)}. {remedy}", signs)

    priced = {cause: price for cause, price in what_if.items() if isinstance(price, WhatIf)}
    ranked = [(cause, priced[cause]) for cause in ranking(what_if)]
    losing = speculating and baseline is not None and baseline.speedup.value < LOSING_SPEEDUP
    worthwhile = [
        (cause, price)
        for at, (cause, price) in enumerate(ranked)
        if price.gain.value >= WORTHWHILE_GAIN
        or (losing and at == 0 and price.gain.value >= NOTICEABLE_GAIN)
    ]
    # Phases that an engine printed give no shares while the step is not timed.
    absent = [
        name.replace("_", " ")
        for name, ms in budget.parts_ms.items()
        if isinstance(ms, Absent) or not budget.steps
    ]
    wanted = [f"{in_words(absent)} time"] if absent else []
    wanted += ["acceptance"] * (not acceptance.is_measured)
    missing = f"It takes a measurement of {', and of '.join(wanted)}. {next_measurement}"
    if not seen.source.has_single_steps:
        missing = f"{_what_counts_say(acceptance, priced.get('proposer'))} {next_measurement}"
    found_limit = choose_limit(
        budget, worthwhile, baseline, losing, missing.strip() if wanted else "", context.facts
    )
    doubted = m.possibly_launch_bound
    if acceptance.is_measured and _lacks_only_collectives(absent, timed):
        found_limit = without_collectives(found_limit, worthwhile, timed, doubted, next_measurement)
    if budget.has_unknown_collectives:
        found_limit = beside_unknown_collectives(found_limit, budget)
    how = as_sentence(seen.to_measure_idle)
    limit, clause, rest = beside_launch_gaps(found_limit, doubted, how)
    if limit == "healthy" and speculating and "verify-cost" not in priced:
        rest = "The cost of verifying was not judged."
    if context.waited_for and "rank-skew" in dict(worthwhile):
        rest += f" The others wait for {context.waited_for}."
    length = priced.get("draft-length")
    ends = length.gain.interval if length and length.gain.bound is Bound.AT_LEAST else None
    if limit in ("healthy", "unknown") and ends and ends[1] >= WORTHWHILE_GAIN:
        rest += " The data leave open whether a shorter draft would gain; try one and compare."
    if speculating and baseline is not None:
        rest = f"{_break_even(baseline, acceptance)} {rest}".strip()
        rest += _even_if(context.ceilings, baseline) * losing
    rest += "".join(f" {text}" for cause, text in EXCUSES.items() if cause in context.signs)
    rest += warned
    if timed.collectives_origin:
        parts = "Transfer is" if "rank wait" in absent else "Transfer and rank wait are"
        rest += f" {parts} estimated from {explained(timed.collectives_origin)}."
    if speculating and baseline is None:
        rest += " The speed-up over plain decoding is not measured."

    sentence = clause
    if not speculating:
        sentence = f"speculation is off, and {clause}"
    elif baseline is not None:
        advice = " (turn it off for now)" if baseline.speedup.value < LOSING_SPEEDUP else ""
        speed = f"{shown(baseline.speedup, '.2f', 'x', PROSE)} the speed of plain decoding{advice}"
        sentence = f"speculation gives {speed}, and {clause}"
    if (timed.prefill_share.value or 0) > 0.5:
        share = shown(timed.prefill_share, ".0%", notation=PROSE)
        sentence = f"prefill takes {share} of the time; in decode steps, {sentence}"
    summary = f"{sentence[0].upper()}{sentence[1:]}. {rest.strip()}".strip()
    findings = []
    for cause, price in worthwhile:
        evidence = price.evidence
        if cause == "rank-skew" and context.waited_for:
            wait, stop, remarks = evidence.partition(";")
            evidence = f"{wait}, most for {context.waited_for}{stop}{remarks}"
        found, first = context.finding(cause, evidence, price.is_launch_bound), ""
        if price.gain.bound is Bound.AT_MOST:
            first = f"{upper_bound(cause, budget, context.facts).remedy} If it holds: "
        findings.append(replace(found, advice=first + found.advice))
    if losing and baseline is not None:
        cost = baseline.break_even.value
        evidence = f"a step costs {cost:.2f} plain steps, and gives fewer tokens"
        if baseline.speedup.is_estimate:
            evidence += ", by estimate"
        signs.append(context.finding("turn-it-off", evidence))
    return Verdict(limit, summary, findings + signs)


def steps_with_tokens(budget: Budget) -> int:
    return 0 if budget.tokens_per_s.value == 0 else budget.steps


def too_few(steps: int) -> str:
    were = "step was" if steps == 1 else "steps were"
    return f"{steps} decode {were} timed, and a verdict takes {FEWEST_STEPS}"


def ranking(what_if: Mapping[str, WhatIf | Absent]) -> list[str]:
    """The priced causes, by falling gain."""
    gains = {cause: each.gain.value for cause, each in what_if.items() if isinstance(each, WhatIf)}
    return sorted(gains, key=lambda cause: -gains[cause])


def _lacks_only_collectives(absent: list[str], timed: TimedSteps) -> bool:
    return timed.is_on_gpu and absent in (["transfer", "rank wait"], ["rank wait"])


def _warnings(facts: Facts) -> list[tuple[str, str]]:
    """A file may name any cause, and only known ones have advice."""
    return [
        (cause, f"at start-up {text}")
        for cause, text in facts.server_warnings.items()
        if cause in CONFIRM
    ]


def _too_few_windows(acceptance: Acceptance, seen: Observations) -> str:
    if seen.source.can_record_longer:
        why = "too few steps were seen. Record for longer while the server has traffic."
    elif seen.counts.seen_steps:
        why = f"the text covers under {FEWEST_STEPS} steps. Give more of it, from under load."
    else:
        why = "the text counts no steps or drafts. Give more of it, with its lines whole."
    return f"The limit is unknown: {why} {_acceptance_in_words(acceptance)}".strip()


def _acceptance_in_words(acceptance: Acceptance) -> str:
    if not acceptance.speculating:
        return ""
    if isinstance(acceptance.tokens_per_step, Known):
        return f"A step gives about {acceptance.tokens_per_step.value:.2f} tokens."
    if isinstance(acceptance.accept_length, Known):
        return f"The accept length is {acceptance.accept_length.value:.2f}."
    rate = acceptance.accept_rate.value
    return "" if rate is None else f"Of the drafted tokens, {rate:.0%} were accepted."


def _what_counts_say(acceptance: Acceptance, proposer: WhatIf | None) -> str:
    if proposer is not None and proposer.gain.value >= WORTHWHILE_GAIN:
        notation = UNDER_HEADING if proposer.gain.bound else PROSE
        return f"A good proposer would gain {shown(proposer.gain, '.2f', 'x', notation)}."
    if proposer is None or proposer.gain.bound is Bound.AT_LEAST:
        return _acceptance_in_words(acceptance)
    return "It is not the proposer: a good one would gain under 15%."


def _break_even(baseline: Baseline, acceptance: Acceptance) -> str:
    return (
        f"Break-even is {baseline.break_even.value:.2f} tokens a step, "
        f"from {BASELINE_ORIGINS[baseline.origin]}, "
        f"and it gets {acceptance.tokens_per_step.value:.2f}."
    )


def _even_if(ceilings: Ceilings, baseline: Baseline) -> str:
    drafter, link, text = ceilings.perfect_drafter, ceilings.free_link, ""
    if isinstance(drafter, Known) and drafter.value < 1:
        text += f" Even a perfect drafter would lose ({shown(drafter, '.2f', 'x', PROSE)})."
    if isinstance(link, Known) and NOTICEABLE_GAIN * baseline.speedup.value <= link.value < 1:
        text += f" A free link would not be enough ({shown(link, '.2f', 'x', PROSE)})."
    return text
