"""The proposer does badly, and the patterns in the acceptance that say why."""

from __future__ import annotations

from specprof.analysis.diagnose.faults import Fault, real_drafts, speculating_steps
from specprof.analysis.measure.breakdown import Bucket
from specprof.analysis.measure.warm_up import by_period
from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import AFTER_THE, by_estimate, in_prose, shown
from specprof.explain.finding import PricedCause, Symptom, WhatIfWords, in_compare
from specprof.model.figure import Absent, Known, unless_absent

LOW_COVERAGE_SHARE, MISLEADING_RATIO = 0.5, 1.25
DECAYED_SHARE = 0.75  # of the accepted tokens a step


def _of_proposer(report: Report, price: WhatIf) -> WhatIfWords:
    assumption = f"a drafter at {price.basis['good_tokens'].value:.2f} tokens a step"
    if "assumed_step_ms" in price.basis:
        assumption += " and today's step time"
    warm = " once the cache is warm" if report.warm_up else ""
    evidence = tokens = f"{in_prose(price.basis['todays_tokens'])} tokens a step{warm}"
    if isinstance(coverage := report.acceptance.coverage, Known) and not report.warm_up:
        evidence += f", with a real draft in {in_prose(coverage, '.0%')} of steps"
    return WhatIfWords(
        "the proposer",
        assumption,
        f"it gives {tokens}",
        evidence,
        bounded_figure="the gain from a better one",
        remedy="Record more steps with a draft by `specprof attach --pid`, to see what they cost.",
    )


PROPOSER = PricedCause(
    name="proposer",
    words=_of_proposer,
    advice={
        Case(when=lambda s: s.only_looks_up): (
            "Use a trained drafter, such as an EAGLE-3 head, if the engine and model have one."
        ),
        Case(): (
            "Use a drafter that was trained on traffic like yours, with the same chat template."
        ),
        Case(place=3, when=lambda s: s.lookup): (
            "Lookup helps only where the output repeats earlier text, which "
            "`specprof replay TRAFFIC` shows."
        ),
        Case(place=3): (
            "If the output often copies the prompt, see what n-gram lookup would earn with "
            "`specprof replay TRAFFIC`."
        ),
    },
    confirm=in_compare("tokens per step should rise by a larger share than the step time"),
)


def first_and_last(buckets: list[Bucket] | Absent) -> tuple[Bucket, Bucket] | None:
    known = [each for each in unless_absent(buckets) or () if each.tokens_per_step.interval]
    return (known[0], known[-1]) if len(known) > 1 else None


def is_clearly_below(one: Bucket, other: Bucket) -> bool:
    lower, upper = one.tokens_per_step.interval, other.tokens_per_step.interval
    return bool(lower and upper and lower[1] < upper[0])


def _nothing_accepted(report: Report) -> str | None:
    if Fault.NOTHING_ACCEPTED not in report.verdict.faults:
        return None
    tokens = f"a step gives {in_prose(report.acceptance.tokens_per_step)} tokens"
    if isinstance(report.acceptance.drafts, Absent):
        return f"{tokens}, so drafting is off at this load, or broken"
    return f"{tokens}, so almost nothing that it drafts is accepted"


NOTHING_ACCEPTED = Symptom(
    name="nothing-accepted",
    place=10,
    evidence=_nothing_accepted,
    advice={
        Case(when=lambda s: s.only_looks_up): (
            "Use a trained drafter, unless your outputs repeat earlier text and the lookup has "
            "not yet seen enough of it."
        ),
        Case(): (
            "Check that the drafter was made for this model, and that the engine does not stop "
            "drafting at this load."
        ),
        Case(place=2, joins=True, when=lambda s: s.facts.has_windows and not s.only_looks_up): (
            "`specprof attach --pid` counts the drafts, and tells which it is."
        ),
    },
    confirm=in_compare("tokens per step should rise above 1"),
)


def _not_speculating(report: Report) -> str | None:
    steps = speculating_steps(report.measurements)
    if Fault.NOT_SPECULATING in report.verdict.faults and steps is not None:
        return f"none of {in_prose(steps, ',')} request steps had a draft"
    return None


NOT_SPECULATING = Symptom(
    name="not-speculating",
    place=20,
    evidence=_not_speculating,
    advice={
        Case(joins=True, when=lambda s: s.only_looks_up): (
            "Try a request that copies its prompt: a lookup drafts nothing until text repeats."
        ),
        Case(joins=True): "Look in the start-up log for a warning that turned speculation off.",
    },
    confirm=in_compare("tokens per step should rise above 1"),
)


def _low_coverage(report: Report) -> str | None:
    acceptance, coverage = report.acceptance, report.acceptance.coverage
    printed, true = acceptance.accept_length, acceptance.tokens_per_step
    if isinstance(coverage, Absent) and acceptance.request_steps.value:
        coverage = acceptance.drafts / acceptance.request_steps
    if not real_drafts(report.measurements) or report.warm_up:  # a cold cache finds no drafts
        return None
    if isinstance(true, Absent) or isinstance(coverage, Absent):
        return None
    if coverage.value >= LOW_COVERAGE_SHARE or (printed.value or 0) < MISLEADING_RATIO * true.value:
        return None
    share = shown(coverage, ".0%", notation=AFTER_THE)
    return (
        f"the accept length of {in_prose(printed)} covers only the {share} of steps that had a "
        f"draft, so a step gives {in_prose(true)} tokens"
    )


LOW_COVERAGE = Symptom(
    name="low-coverage",
    place=30,
    evidence=_low_coverage,
    advice={
        Case(when=lambda s: s.lookup): (
            "If the lookup has a shortest match, lower it, so that more steps find a draft."
        ),
        Case(): (
            "Find out why steps have no draft: engines skip it at high load, at long context, or "
            "when the drafter is unsure."
        ),
        Case(place=3, when=lambda s: s.only_looks_up): (
            "`specprof replay TRAFFIC` shows whether any lookup would find more matches."
        ),
    },
    confirm=in_compare("coverage and tokens per step should both rise"),
)


def _broken_pairing(report: Report) -> str | None:
    shares = unless_absent(report.acceptance.by_position)
    if shares and Fault.BROKEN_PAIRING in report.verdict.faults:
        share, count = in_prose(shares[0], ".1%"), in_prose(report.acceptance.drafts, ",")
        return f"the first position was accepted in {share} of {count} drafts"
    return None


BROKEN_PAIRING = Symptom(
    name="broken-pairing",
    place=40,
    evidence=_broken_pairing,
    advice={
        Case(when=lambda s: s.only_looks_up): (
            "Use a trained drafter: a lookup has no weights that could mismatch, and its matches "
            "do not predict this output."
        ),
        Case(): (
            "Check that the drafter was made for this exact model, tokenizer and chat template."
        ),
        Case(place=2, when=lambda s: s.uses("eagle")): (
            "Check that the head gets the target layers and draft vocabulary that it was trained "
            "with."
        ),
        Case(place=3): "Check that the target's own output is sound.",
    },
    confirm=in_compare("acceptance at the first position should rise from near zero"),
)


def _context_decay(report: Report) -> str | None:
    breakdown = unless_absent(report.breakdown)
    ends = first_and_last(breakdown.by_context) if breakdown else None
    if ends is None or speculating_steps(report.measurements) is None:
        return None
    short, long = ends
    early, late = short.tokens_per_step.value, long.tokens_per_step.value
    if not is_clearly_below(long, short) or late - 1 >= DECAYED_SHARE * (early - 1):
        return None
    return (
        f"a step gives {in_prose(short.tokens_per_step)} tokens at contexts up to {short.high:,}, "
        f"and {in_prose(long.tokens_per_step)} from {long.low:,} on"
    )


CONTEXT_DECAY = Symptom(
    name="context-decay",
    place=70,
    evidence=_context_decay,
    advice={
        Case(when=lambda s: s.only_looks_up): (
            "Match longer n-grams if the lookup allows it: short ones turn ambiguous in a long "
            "text."
        ),
        Case(): "Use a drafter that was trained on contexts this long.",
        Case(place=3): "Failing that, send long requests to a server without speculation.",
    },
    confirm=in_compare("tokens per step should rise on long requests"),
)


def _stopped(report: Report) -> str | None:
    has_stopped = Fault.STOPPED_SPECULATING in report.verdict.faults
    if not has_stopped or (periods := by_period(report.seen)) is None:
        return None
    first, *_, last = (report.seen.known("tokens_per_step", each) for each in periods["tokens"])
    clause = (
        f"a step gave {first.value:.2f} tokens at first, and {last.value:.2f} in the last quarter"
    )
    return by_estimate(clause, last)


STOPPED_SPECULATING = Symptom(
    name="stopped-speculating",
    place=41,
    evidence=_stopped,
    advice={
        Case(): (
            "Look in the server's log for what changed, and check whether the requests outgrew "
            "the drafter's longest context."
        ),
    },
    confirm="`specprof report --from T` should then show drafts that are accepted up to the end.",
)
