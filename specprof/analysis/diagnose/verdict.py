"""Which cause limits tok/s, in one sentence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from specprof.analysis.diagnose.limit import (
    beside_launch_gaps,
    beside_unknown_collectives,
    choose_limit,
    in_words,
    without_collectives,
)
from specprof.analysis.diagnose.upper_bounds import upper_bound
from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.baseline import DRAFT_FREE, Baseline
from specprof.analysis.measure.budget import BUDGET_PARTS, Budget
from specprof.analysis.measure.gaps import how_to_trace
from specprof.analysis.observe.timed import Timed
from specprof.analysis.predict.ceilings import Ceilings
from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.explain.advice.choosing import advise
from specprof.explain.advice.table import CONFIRM
from specprof.model.facts import Facts

FEWEST_STEPS = 20
NOTICEABLE_GAIN = 1.05  # enough where speculation loses
LOSING_SPEEDUP = 0.95

# Signs that change what a poor acceptance means, and how the summary says so.
EXCUSES = {
    "not-speculating": "Speculation is configured, but no draft was made.",
    "broken-pairing": "Almost no draft is accepted, so the drafter may not belong to this model.",
    "nothing-accepted": "Almost nothing is accepted: drafting may be off at this load, or broken.",
    "cold-cache": "The n-gram cache was cold, so this does not condemn the proposer on more text.",
}
ORIGINS = {
    "given": "the given tok/s",
    "recording": "the baseline recording",
    DRAFT_FREE: DRAFT_FREE,
    "log": "the baseline's log",
    "metrics": "the baseline's metrics",
    "url": "the baseline recording",
}


@dataclass(frozen=True)
class Finding:
    cause: str
    evidence: str
    advice: str
    confirm: str = ""  # how to see whether the change helped


@dataclass(frozen=True)
class Context:
    """What a verdict says besides the limit."""

    facts: Facts = field(default_factory=Facts)
    signs: Mapping[str, str] = field(default_factory=dict)  # the evidence for each
    ceilings: Ceilings = field(default_factory=Ceilings)
    best_length: int | None = None
    waited_for: str = ""  # the ranks, with their nodes
    possibly_launch_bound: Sequence[str] = ()  # phases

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


def decide(
    budget: Budget | None,
    what_if: Mapping[str, WhatIf | None],
    baseline: Baseline | None,
    timed: Timed,
    acceptance: Acceptance,
    next_measurement: str = "",
    context: Context | None = None,
) -> Verdict:
    """`next_measurement` says how to get the absent parts, where one thing gets them."""
    speculating, context = acceptance.speculating, context or Context()
    signs = [context.finding(cause, evidence) for cause, evidence in context.signs.items()]
    signs += [context.finding(cause, text) for cause, text in _warnings(context.facts)]
    warned = "".join(f" At start-up {text}." for text in context.facts.server_warnings.values())
    steps = steps_with_tokens(budget)
    if context.facts.has_windows:
        # Counts alone can show that the proposer is the limit.
        if max(steps, acceptance.seen_steps) < FEWEST_STEPS:
            return Verdict("unknown", _too_few_windows(acceptance, context.facts) + warned, signs)
    elif budget is None or steps < FEWEST_STEPS:
        summary = (
            f"The limit is unknown: {too_few(steps)}. "
            "Record for longer while the server has traffic."
        )
        if acceptance.accepted is None:
            summary = f"{summary.partition('. ')[0]}. {next_measurement}"
        return Verdict("unknown", summary, signs)

    priced = {cause: price for cause, price in what_if.items() if price is not None}
    ranked = [(cause, priced[cause]) for cause in ranking(what_if)]
    losing = speculating and baseline is not None and baseline.speedup < LOSING_SPEEDUP
    worthwhile = [
        (cause, price)
        for at, (cause, price) in enumerate(ranked)
        if price.gain >= WORTHWHILE_GAIN or (losing and at == 0 and price.gain >= NOTICEABLE_GAIN)
    ]
    parts_ms = budget.parts_ms if budget else dict.fromkeys(BUDGET_PARTS)
    absent = [name.replace("_", " ") for name, ms in parts_ms.items() if ms is None]
    wanted = [f"{in_words(absent)} time"] if absent else []
    wanted += ["acceptance"] * (not acceptance.is_measured)
    missing = f"It takes a measurement of {', and of '.join(wanted)}. {next_measurement}"
    if context.facts.has_windows:
        missing = f"{_what_counts_say(acceptance, what_if.get('proposer'))} {next_measurement}"
    found_limit = choose_limit(
        budget, worthwhile, baseline, losing, missing.strip() if wanted else "", context.facts
    )
    doubted = context.possibly_launch_bound
    if acceptance.is_measured and _lacks_only_collectives(absent, timed):
        found_limit = without_collectives(found_limit, worthwhile, timed, doubted, next_measurement)
    if budget is not None and budget.has_unknown_collectives:
        found_limit = beside_unknown_collectives(found_limit, budget)
    how = how_to_trace(context.facts, timed, "the GPU's idle time inside it")
    limit, clause, rest = beside_launch_gaps(found_limit, doubted, how)
    if limit == "healthy" and speculating and "verify-cost" not in priced:
        rest = "The cost of verifying was not judged."
    if context.waited_for and "rank-skew" in dict(worthwhile):
        rest += f" The others wait for {context.waited_for}."
    length = priced.get("draft-length")
    is_open = limit in ("healthy", "unknown") and length is not None and length.is_lower_bound
    if is_open and length and length.interval and length.interval[1] >= WORTHWHILE_GAIN:
        rest += " The data leave open whether a shorter draft would gain; try one and compare."
    if speculating and baseline is not None:
        rest = f"{_break_even(baseline, acceptance)} {rest}".strip()
        rest += _even_if(context.ceilings, baseline) * losing
    rest += "".join(f" {text}" for cause, text in EXCUSES.items() if cause in context.signs)
    rest += warned
    if budget and budget.estimated_from:
        parts = "Transfer is" if "rank wait" in absent else "Transfer and rank wait are"
        rest += f" {parts} estimated from {budget.estimated_from}."
    if speculating and baseline is None:
        rest += " The speed-up over plain decoding is not measured."

    sentence = clause
    if not speculating:
        sentence = f"speculation is off, and {clause}"
    elif baseline is not None:
        estimated = "an estimated " if baseline.is_estimate else ""
        advice = " (turn it off for now)" if baseline.speedup < LOSING_SPEEDUP else ""
        speed = f"{estimated}{baseline.speedup:.2f}x the speed of plain decoding{advice}"
        sentence = f"speculation gives {speed}, and {clause}"
    if timed.prefill_share is not None and timed.prefill_share > 0.5:
        estimated = "an estimated " if timed.prefill_share_is_estimate else ""
        share = f"{estimated}{timed.prefill_share:.0%}"
        sentence = f"prefill takes {share} of the time; in decode steps, {sentence}"
    summary = f"{sentence[0].upper()}{sentence[1:]}. {rest.strip()}".strip()
    findings = []
    for cause, price in worthwhile:
        evidence = price.evidence
        if cause == "rank-skew" and context.waited_for:
            wait, stop, remarks = evidence.partition(";")
            evidence = f"{wait}, most for {context.waited_for}{stop}{remarks}"
        found, first = context.finding(cause, evidence, price.is_launch_bound), ""
        if price.is_upper_bound:
            first = f"{upper_bound(cause, budget, context.facts).remedy} If it holds: "
        findings.append(replace(found, advice=first + found.advice))
    if losing and baseline is not None:
        evidence = f"a step costs {baseline.break_even:.2f} plain steps, and gives fewer tokens"
        signs.append(
            context.finding("turn-it-off", evidence + ", by estimate" * baseline.is_estimate)
        )
    return Verdict(limit, summary, findings + signs)


def steps_with_tokens(budget: Budget | None) -> int:
    return 0 if budget is None or budget.tokens_per_s == 0 else budget.steps


def too_few(steps: int) -> str:
    were = "step was" if steps == 1 else "steps were"
    return f"{steps} decode {were} timed, and a verdict takes {FEWEST_STEPS}"


def ranking(what_if: Mapping[str, WhatIf | None]) -> list[str]:
    """The priced causes, by falling gain."""
    gains = {cause: price.gain for cause, price in what_if.items() if price is not None}
    return sorted(gains, key=lambda cause: -gains[cause])


def _lacks_only_collectives(absent: list[str], timed: Timed) -> bool:
    is_on_gpu = bool((timed.steps["clock"] == "device").any())
    return is_on_gpu and absent in (["transfer", "rank wait"], ["rank wait"])


def _warnings(facts: Facts) -> list[tuple[str, str]]:
    """A file may name any cause, and only known ones have advice."""
    return [
        (cause, f"at start-up {text}")
        for cause, text in facts.server_warnings.items()
        if cause in CONFIRM
    ]


def _too_few_windows(acceptance: Acceptance, facts: Facts) -> str:
    if facts.source == "url":
        why = "too few steps were seen. Record for longer while the server has traffic."
    elif acceptance.seen_steps:
        why = f"the text covers under {FEWEST_STEPS} steps. Give more of it, from under load."
    else:
        why = "the text counts no steps or drafts. Give more of it, with its lines whole."
    return f"The limit is unknown: {why} {_acceptance_in_words(acceptance)}".strip()


def _acceptance_in_words(acceptance: Acceptance) -> str:
    if not acceptance.speculating:
        return ""
    if acceptance.tokens_per_step is not None:
        return f"A step gives about {acceptance.tokens_per_step:.2f} tokens."
    if acceptance.accept_length is not None:
        return f"The accept length is {acceptance.accept_length:.2f}."
    rate = acceptance.accept_rate
    return "" if rate is None else f"Of the drafted tokens, {rate:.0%} were accepted."


def _what_counts_say(acceptance: Acceptance, proposer: WhatIf | None) -> str:
    if proposer is not None and proposer.gain >= WORTHWHILE_GAIN:
        gain = f"{proposer.bound or 'an estimated '}{proposer.gain:.2f}x"
        return f"A good proposer would gain {gain}."
    if proposer is None or proposer.is_lower_bound:
        return _acceptance_in_words(acceptance)
    return "It is not the proposer: a good one would gain under 15%."


def _break_even(baseline: Baseline, acceptance: Acceptance) -> str:
    return (
        f"Break-even is {baseline.break_even:.2f} tokens a step, from {ORIGINS[baseline.origin]}, "
        f"and it gets {acceptance.tokens_per_step:.2f}."
    )


def _even_if(ceilings: Ceilings, baseline: Baseline) -> str:
    text = ""
    if ceilings.perfect_drafter is not None and ceilings.perfect_drafter < 1:
        text += (
            f" Even a perfect drafter would lose (an estimated {ceilings.perfect_drafter:.2f}x)."
        )
    if (
        ceilings.free_link is not None
        and NOTICEABLE_GAIN * baseline.speedup <= ceilings.free_link < 1
    ):
        text += f" A free link would not be enough (an estimated {ceilings.free_link:.2f}x)."
    return text
