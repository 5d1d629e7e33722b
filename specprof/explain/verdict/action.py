"""The third line: what to do."""

from __future__ import annotations

from specprof.analysis.diagnose.faults import Fault
from specprof.analysis.diagnose.limit import WhyUnknown
from specprof.analysis.measure.against_plain.speedup import pays
from specprof.analysis.measure.trial import Trial
from specprof.analysis.predict.pricing import is_worthwhile
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.analysis.report import Report
from specprof.explain.figures import in_prose
from specprof.explain.finding import Finding
from specprof.explain.reasons import as_sentence
from specprof.explain.trial import how_to_make_exact
from specprof.explain.verdict.limit import Words
from specprof.model.figure import Absent
from specprof.model.reasons import Why

NO_CURE = "Turn speculation off, since it would lose even with that gain."
LINK_IS_NO_CURE = (
    "Turn speculation off for now. By estimate it would still lose on a good link, which speeds up "
    "plain decoding too."
)
TO_JUDGE_THE_LINK = "To judge the link, add --link with the output of `specprof linkbench`."
UNTIL_THEN = "Until then, turn speculation off."


def what_to_do(
    report: Report, what_if: Words, findings: list[Finding], excuse: str, new_length: str
) -> str:
    """`excuse` names the finding, if any, that explains a poor proposer.

    `new_length` is the advice of another draft length, if anything speaks for one.
    """
    verdict = report.verdict
    actions = {each.cause: each.action or each.advice for each in reversed(findings)}
    if verdict.leading_fault:
        action = actions[verdict.leading_fault.value]
        is_cure_quick = verdict.leading_fault in (Fault.CPU_CONTENTION, Fault.COLD_CACHE)
        return f"{action} {UNTIL_THEN}" if verdict.is_losing and not is_cure_quick else action
    if Fault.LOSES_AT_LOAD in verdict.faults:
        return actions[Fault.LOSES_AT_LOAD.value]
    if "drifted-baseline" in actions and verdict.pays is None:
        return actions["drifted-baseline"]
    is_unproven = verdict.pays is None and report.speedup.bound is not None
    trial = report.trial if is_unproven and isinstance(report.trial, Trial) else None
    if trial and (remedy := how_to_make_exact(trial, report.facts)):
        return remedy
    if verdict.is_losing and new_length and _could_pay_at_new_length(report):
        return f"{new_length} If it still loses, turn speculation off."
    if verdict.priced.leaders:
        action = actions[excuse if verdict.limit == "proposer" and excuse else verdict.limit]
        if not verdict.is_losing:
            return action
        if verdict.limit == "interconnect" and _loses_on_good_link(report):
            return f"{LINK_IS_NO_CURE} {action}"
        would_pay = (report.speedup.value or 0) * report.ranked[verdict.limit].gain.value > 1
        if would_pay:
            return f"{action} {UNTIL_THEN}"
        return f"{NO_CURE} {actions['turn-it-off']}"
    promising = _with_its_gain(report, new_length)
    if verdict.priced.why_unknown:
        remedy = how_to_tell(report, what_if)
        if _link_gains_most(report):
            remedy = actions["interconnect"]
        elif promising and not verdict.is_losing:
            # Whoever has attached can measure the rest of the step without a restart.
            both = (remedy, promising) if report.source.has_single_steps else (promising, remedy)
            return " ".join(filter(None, both))
        link_tempts = "interconnect" in verdict.priced.worthwhile
        if verdict.is_losing and link_tempts and _loses_on_good_link(report):
            return f"{LINK_IS_NO_CURE} {remedy}".strip()
        return f"Turn speculation off for now. {remedy}".strip() if verdict.is_losing else remedy
    if promising:
        return promising
    if report.acceptance.speculating and isinstance(report.baseline, Absent):
        return "Record the same traffic with speculation off, and give that as --baseline."
    if findings:
        return f"Nothing is urgent. For {findings[0].cause}: {actions[findings[0].cause]}"
    return "Leave it as it is."


def _with_its_gain(report: Report, new_length: str) -> str:
    """Nothing where the best length is unlikely to gain much, or more data could tell first."""
    lengths = report.draft_lengths
    if isinstance(lengths, Absent) or not new_length or lengths.best.gain.value < WORTHWHILE_GAIN:
        return ""
    is_sure = pays(lengths.best.gain)
    if report.source.has_single_steps and not is_sure:
        return ""
    gain, (low, high) = lengths.best.gain, lengths.best.gain.interval or (1, 1)
    return (
        f"{new_length} That {'would' if is_sure else 'may'} give {in_prose(gain)}x today's tok/s "
        f"(likely {low:.2f} to {high:.2f})."
    )


def _could_pay_at_new_length(report: Report) -> bool:
    """And no cure that is named as the limit would pay more."""
    lengths, verdict = report.draft_lengths, report.verdict
    if isinstance(lengths, Absent):  # so only the acceptance speaks for it
        return True
    gain = lengths.best.gain.value
    is_outdone = verdict.priced.leaders and report.ranked[verdict.limit].gain.value > gain
    return (report.speedup.value or 0) * gain > 1 and not is_outdone


def how_to_tell(report: Report, what_if: Words) -> str:
    """What would show the limit, where it is unknown."""
    priced, seen = report.verdict.priced, report.seen
    match priced.why_unknown:
        case WhyUnknown.ONLY_UPPER_BOUND:
            return what_if[priced.worthwhile[0]].remedy
        case WhyUnknown.UNEXPLAINED_LOSS if "verify-cost" in report.ranked:
            return "Try another drafter or draft length, and check it with `specprof compare`."
        case WhyUnknown.UNEXPLAINED_LOSS:
            return "Record with speculation off and add --baseline, to judge the cost of verifying."
        case WhyUnknown.UNKNOWN_COLLECTIVES:
            return "Time the link alone with `specprof linkbench`."
        case WhyUnknown.MAY_BE_LAUNCH_BOUND:
            return as_sentence(seen.to_measure_idle) or "Run verify as a full CUDA graph."
        case WhyUnknown.PART_NOT_MEASURED:
            return f"{_to_judge_the_link(report)} {_how_to_measure(report)}".strip()
    if report.source.has_single_steps and isinstance(report.acceptance.accepted, Absent):
        return _how_to_measure(report)
    if report.source.can_record_longer:
        return "Record for longer, while the server has its usual traffic."
    if seen.counts.seen_steps:
        return "Give more of the server's output, from a time when it had traffic."
    return "Give more of the server's output, with its lines whole."


def _link_gains_most(report: Report) -> bool:
    """By a table, where nothing else of the step is known."""
    is_estimated = report.link_estimate is not None and not report.source.has_single_steps
    priced = report.verdict.priced
    if not is_estimated or priced.why_unknown is not WhyUnknown.PART_NOT_MEASURED:
        return False
    return priced.worthwhile[:1] == ["interconnect"] and is_worthwhile(
        report.what_if["interconnect"]
    )


def _loses_on_good_link(report: Report) -> bool:
    link = report.link_estimate
    return link is not None and (link.speedup_on_good_link.value or 1) < 1


def _to_judge_the_link(report: Report) -> str:
    """What would give an estimate of it, which takes no privileges."""
    timed, layout = report.seen.timed, report.facts.traits.parallelism
    unused = timed.why_link_is_unused
    if unused and unused.code is Why.LINK_NEEDS_MODEL:
        return "To judge the link, add --model with the model's name, folder or config.json."
    lacks_table = report.link is None or not report.link.latency_us
    could_estimate = layout.tensor_ranks > 1 and not (
        layout.is_pipelined or layout.splits_attention
    )
    is_unjudged = report.budget.steps and "collectives" not in timed.measured
    is_wanted = lacks_table and is_unjudged and not report.source.has_single_steps
    return TO_JUDGE_THE_LINK if could_estimate and is_wanted else ""


def _how_to_measure(report: Report) -> str:
    figures = (*report.budget.parts_ms.values(), report.acceptance.accepted)
    reasons = (each.reason for each in figures if isinstance(each, Absent))
    return as_sentence(report.seen.to_measure_parts or next(reasons, None))
