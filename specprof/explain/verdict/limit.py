"""The second line: what limits tok/s?"""

from __future__ import annotations

from collections.abc import Mapping

from specprof.analysis.diagnose.faults import Fault
from specprof.analysis.diagnose.limit import WhyUnknown
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.analysis.report import Report
from specprof.explain.figures import UNDER_HEADING, in_prose, shown
from specprof.explain.finding import Finding, WhatIfWords
from specprof.explain.findings.too_little_data import too_few_steps
from specprof.explain.link_estimate import is_it_the_link
from specprof.explain.names import listed
from specprof.explain.reasons import sentence
from specprof.model.figure import Bound, Known, unless_absent

Words = Mapping[str, WhatIfWords]  # by cause
MOSTLY_PREFILL = 0.5  # of the time
FAULT_TITLES = {
    Fault.NOT_SPECULATING: "the proposer",
    Fault.BROKEN_PAIRING: "the drafter, which may not belong to this model",
    Fault.NOTHING_ACCEPTED: "the proposer",
    Fault.STOPPED_SPECULATING: "the proposer, which stopped working",
    Fault.CPU_CONTENTION: "waiting for a CPU core",
    Fault.CAPACITY: "room for requests",
    Fault.COLD_CACHE: "a cold n-gram cache",
    Fault.UNEVEN_REPLICAS: "uneven replicas",
    Fault.LOSES_AT_LOAD: "the cost of a step at some loads",
}


def what_limits(report: Report, what_if: Words, findings: list[Finding], excuse: str) -> str:
    """`excuse` says why the proposer's figure is not the last word on it."""
    verdict = report.verdict
    if fault := verdict.leading_fault:
        evidence = next(each.evidence for each in findings if each.cause == fault.value)
        line = sentence(f"{FAULT_TITLES[fault]}: {evidence}")
    elif verdict.priced.leaders:
        line = _priced(report, what_if, excuse)
    elif verdict.priced.why_unknown:
        line = _unknown(report, what_if)
    else:
        line = _healthy(report)
    line = f"{line} {is_it_the_link(report)}".strip()
    if (report.prefill_share.value or 0) > MOSTLY_PREFILL:
        share = in_prose(report.prefill_share, ".0%")
        return f"Prefill takes {share} of the time. As for the decode steps: {line}"
    return line


def _healthy(report: Report) -> str:
    line = "Nothing stands out. The decode steps are healthy: no one change would gain 15%."
    lengths = unless_absent(report.draft_lengths)
    if lengths and "draft-length" in report.verdict.priced.worthwhile:
        way = "longer" if lengths.best_k > lengths.todays_k else "shorter"
        line = f"Nothing stands out. The decode steps are healthy, and could take a {way} draft."
    elif report.acceptance.speculating and "verify-cost" not in report.ranked:
        line = "The decode steps look healthy, but the cost of verifying was not judged."
    if isinstance(report.budget.queued, Known):
        return f"{line} Requests queued, so more room for them may raise tok/s."
    return line


def _priced(report: Report, what_if: Words, excuse: str) -> str:
    priced = report.verdict.priced
    first, *others = priced.leaders
    words = what_if[first]
    title = f"{words.title}, at least" if priced.is_provisional else words.title
    parts = [
        sentence(f"{title}: {words.brief}"),
        excuse if first == "proposer" else "",
        f"Estimated gain: {gain(report, first)} with {words.assumption}.",
    ]
    if others:
        parts.append(f"Close behind: {listed([what_if[cause].title for cause in others])}.")
    if priced.leaves_out_collectives:
        has_transfer = "collectives" in report.seen.timed.measured
        what = "Waiting between ranks" if has_transfer else "The link"
        parts.append(f"{what} was not judged, and may matter more.")
    return " ".join(filter(None, parts))


def gain(report: Report, cause: str) -> str:
    """For a sentence that calls it an estimate."""
    return shown(report.ranked[cause].gain, ".2f", "x", UNDER_HEADING)


def _unknown(report: Report, what_if: Words) -> str:
    priced = report.verdict.priced
    match priced.why_unknown:
        case WhyUnknown.TOO_FEW_STEPS:
            return f"Cannot tell yet: {too_few_steps(report)}."
        case WhyUnknown.PART_NOT_MEASURED if report.source.has_single_steps:
            return f"Cannot tell without a measurement of {_unmeasured(report)}."
        case WhyUnknown.PART_NOT_MEASURED:
            return f"Cannot tell: part of the step is not measured. {_by_counts(report)}".strip()
        case WhyUnknown.ONLY_UPPER_BOUND:
            words = what_if[priced.worthwhile[0]]
            return (
                f"Cannot tell. It may be {words.title}, but {words.bounded_figure} is only an "
                "upper bound."
            )
        case WhyUnknown.TOO_NOISY if priced.worthwhile[:1] not in ([], ["draft-length"]):
            low, high = report.ranked[priced.worthwhile[0]].gain.interval or (1, 1)
            return (
                f"Cannot tell yet. It may be {what_if[priced.worthwhile[0]].title}, but the "
                f"estimated gain there could be {low:.2f}x to {high:.2f}x."
            )
        case WhyUnknown.TOO_NOISY:
            return "Cannot tell yet: the data are too few, or vary too much."
        case WhyUnknown.UNEXPLAINED_LOSS:
            return "Cannot tell: no one part of the step explains why speculation does not gain."
        case WhyUnknown.DRIFTED:
            return "Cannot tell: no part of the step stands out, but the baseline is in doubt."
        case WhyUnknown.UNKNOWN_COLLECTIVES:
            return "Cannot tell: some kernels may be collectives, so the link was not judged."
    return "Cannot tell: verify has no full CUDA graph, so it may be launch-bound."


def _unmeasured(report: Report) -> str:
    parts = [part.replace("_", " ") for part in report.verdict.priced.unmeasured_parts]
    wanted = [f"{listed(parts)} time"] if parts else []
    if not report.acceptance.is_measured:
        wanted.append("acceptance")
    return ", and of ".join(wanted)


def _by_counts(report: Report) -> str:
    proposer = report.ranked.get("proposer")
    if proposer is not None and proposer.gain.value >= WORTHWHILE_GAIN:
        return f"Estimated gain from a good proposer: {gain(report, 'proposer')}."
    if proposer is None or proposer.gain.bound is Bound.AT_LEAST:
        return acceptance(report)
    return "It is not the proposer: a good one would gain under 15%."


def acceptance(report: Report) -> str:
    """The best figure that there is of it."""
    counts = report.acceptance
    if not counts.speculating:
        return ""
    if isinstance(counts.tokens_per_step, Known):
        about = "" if counts.tokens_per_step.is_estimate else "about "
        return f"A step gives {about}{in_prose(counts.tokens_per_step)} tokens."
    if isinstance(counts.accept_length, Known):
        return f"The accept length is {in_prose(counts.accept_length)}."
    if isinstance(counts.accept_rate, Known):
        return f"Of the drafted tokens, {in_prose(counts.accept_rate, '.0%')} were accepted."
    return ""
