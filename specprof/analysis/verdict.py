"""Which cause limits tok/s, in one sentence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from specprof.analysis.acceptance import Acceptance
from specprof.analysis.advice import advise
from specprof.analysis.advice_table import CONFIRM
from specprof.analysis.baseline import DRAFT_FREE, Baseline
from specprof.analysis.budget import BUDGET_PARTS, Budget
from specprof.analysis.ceilings import Ceilings
from specprof.analysis.gaps import how_to_trace
from specprof.analysis.pricing import WhatIf
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.analysis.timed import Timed
from specprof.analysis.upper_bounds import upper_bound
from specprof.recording.facts import Facts

FEWEST_STEPS = 20
NOTICEABLE_GAIN = 1.05  # enough where speculation loses
DECISIVE_GAIN = 2.0  # enough to name a cause although another part is not measured
DECISIVE_IDLE_GAIN = 1.5  # likewise where the GPU idles: no other cure would make it busy
LOSING_SPEEDUP = 0.95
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
# The causes that are priced without collectives, each with the phase that must not be in doubt.
WITHOUT_COLLECTIVES = {"proposer": "", "host": "", "draft-length": "", "draft-cost": "draft"}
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
    warned = "".join(f" At start-up {text}." for text in context.facts.signs.values())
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
    wanted = [f"{_listed(absent)} time"] if absent else []
    wanted += ["acceptance"] * (not acceptance.is_measured)
    missing = f"It takes a measurement of {', and of '.join(wanted)}. {next_measurement}"
    if context.facts.has_windows:
        missing = f"{_what_counts_say(acceptance, what_if.get('proposer'))} {next_measurement}"
    limit, clause, rest = _limit(
        budget, worthwhile, baseline, losing, missing.strip() if wanted else "", context.facts
    )
    lacks_only_collectives = absent in (["transfer", "rank wait"], ["rank wait"])
    if lacks_only_collectives and acceptance.is_measured and _is_timed_by_events(timed, context):
        sound = _sound_without_collectives(worthwhile, context)
        # Kernels that were traced and not recognised need a closer look first.
        if limit == "unknown" and sound and timed.tracing is None:
            limit, clause, rest = _named(sound, ", at least,")
        if limit != "unknown":
            unjudged = "The link was" if "transfer" in absent else "Waiting between ranks was"
            rest += f" {unjudged} not judged, and may matter more. {next_measurement}".rstrip()
    if budget is not None and budget.has_unknown_collectives:
        if limit == "healthy":
            limit, clause = "unknown", "the limit is unknown, because the link was not judged"
        rest = f"{rest} {_unknown_collectives(budget, limit)}".strip()
    if limit == "healthy" and "verify" in context.possibly_launch_bound:
        limit, clause = "unknown", "the limit is unknown, because verify may be launch-bound"
        how = how_to_trace(context.facts, timed, "the GPU's idle time inside it")
        rest = f"It has no full CUDA graph, and no priced change would gain 15%. {how}".strip()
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
        is_named = cause == "rank-skew" and context.waited_for
        evidence = (
            f"{price.evidence}, most for {context.waited_for}" if is_named else price.evidence
        )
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


def _warnings(facts: Facts) -> list[tuple[str, str]]:
    """A file may name any cause, and only known ones have advice."""
    return [
        (cause, f"at start-up {text}") for cause, text in facts.signs.items() if cause in CONFIRM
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


def _limit(
    budget: Budget | None,
    worthwhile: list[tuple[str, WhatIf]],
    baseline: Baseline | None,
    losing: bool,
    missing: str,
    facts: Facts,
) -> tuple[str, str, str]:
    """The limit, the clause that states it, and any sentence to follow."""
    firm = [(cause, price) for cause, price in worthwhile if not price.is_upper_bound]
    decisive = max(DECISIVE_GAIN, baseline.break_even if baseline else 0)
    if firm and firm[0][1].is_launch_bound:
        decisive = DECISIVE_IDLE_GAIN
    if missing and not (firm and firm[0][1].gain >= decisive):
        return "unknown", "the limit is unknown, because part of the step is not measured", missing
    if worthwhile and worthwhile[0][1].is_upper_bound:
        near = [item for item in firm if item[1].gain >= NEAR_LEADER * worthwhile[0][1].gain]
        if not near:
            figure, remedy = upper_bound(worthwhile[0][0], budget, facts)
            return (
                "unknown",
                f"the limit is unknown, because {figure} is only an upper bound",
                remedy,
            )
    if not firm:
        if losing:
            rest = "Record with speculation off and add --baseline, or try a shorter draft."
            return "unknown", "the limit is unknown, because no priced cause explains it", rest
        return "healthy", "the decode steps are healthy: no priced change would gain 15%", ""
    return _named(worthwhile)


def _named(worthwhile: list[tuple[str, WhatIf]], caveat: str = "") -> tuple[str, str, str]:
    """As `_limit`, for the first firm cause and those near it."""
    cause, leader = next(item for item in worthwhile if not item[1].is_upper_bound)
    together = [item for item in worthwhile if item[1].gain >= NEAR_LEADER * leader.gain]
    together.sort(key=lambda item: item[0] != cause)
    names = _listed([NAMES[name] for name, _ in together])
    gains = "; ".join(
        f"{price.bound}{price.gain:.2f}x with {price.assumption}" for _, price in together
    )
    verb = "limits" if len(together) == 1 else "limit"
    clause = f"{names}{caveat} {verb} tok/s"
    if any(price.is_launch_bound for _, price in together):
        clause += ": the server is launch-bound, so its GPU idles between kernels"
    return cause, clause, f"Estimated gain: {gains}."


def _unknown_collectives(budget: Budget, limit: str) -> str:
    found = "Kernels of no known family behave like collectives (the notes name them)"
    if budget.parts_ms["transfer"] is None:
        return f"{found}."
    doubt = "" if limit in ("interconnect", "unknown") else ", and the link may matter more"
    return f"{found}, so transfer is too low{doubt}."


def _is_timed_by_events(timed: Timed, context: Context) -> bool:
    return context.facts.source is None and bool((timed.steps["clock"] == "device").any())


def _sound_without_collectives(
    worthwhile: list[tuple[str, WhatIf]], context: Context
) -> list[tuple[str, WhatIf]]:
    """None of them if a cause that is in doubt would gain clearly more."""
    sound = [
        (cause, price)
        for cause, price in worthwhile
        if cause in WITHOUT_COLLECTIVES
        and WITHOUT_COLLECTIVES[cause] not in context.possibly_launch_bound
    ]
    return sound if sound and sound[0][1].gain >= NEAR_LEADER * worthwhile[0][1].gain else []


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
