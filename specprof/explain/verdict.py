"""The verdict in words: a headline that names the limit, and the sentences that follow it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from specprof.analysis.diagnose import HEALTHY, NOTICEABLE_GAIN, PHASE_OF, UNKNOWN, WhyUnknown
from specprof.analysis.predict.forecast import FEWEST_STEPS
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.analysis.report import Report
from specprof.explain.figures import UNDER_HEADING, in_prose, shown
from specprof.explain.finding import WhatIfWords
from specprof.explain.findings.too_little_data import too_few_timed_steps
from specprof.explain.names import BASELINE_ORIGINS, named_late_ranks
from specprof.explain.reasons import as_sentence, explained
from specprof.model.figure import Absent, Bound, Known

Words = Mapping[str, WhatIfWords]  # by cause

MOSTLY_PREFILL = 0.5  # of the time
RECORD_LONGER = "Record for longer while the server has traffic."


def headline_and_details(report: Report, what_if: Words, excuses: list[str]) -> tuple[str, str]:
    warnings = [f"At start-up {text}." for text in report.facts.server_warnings.values()]
    if report.verdict.why_unknown is WhyUnknown.TOO_FEW_STEPS:
        why, remedy = _too_few_steps(report)
        acceptance = None if report.source.has_single_steps else _acceptance(report)
        return f"The limit is unknown: {why}.", _joined(remedy, acceptance, *warnings)
    why, remedy = _unknown(report, what_if)
    limit = f"the limit is unknown, because {why}" if why else _limit(report, what_if)
    return _headline(report, limit), _joined(
        _break_even(report),
        _estimated_gains(report, what_if),
        remedy,
        *_not_judged(report),
        *_where_to_look(report),
        *_hopeless_cures(report),
        *excuses,
        *warnings,
        *_how_well_known(report),
    )


def _headline(report: Report, sentence: str) -> str:
    if not report.acceptance.speculating:
        sentence = f"speculation is off, and {sentence}"
    elif isinstance(report.speedup, Known):
        advice = " (turn it off for now)" if report.verdict.is_losing else ""
        speed = f"{in_prose(report.speedup)}x the speed of plain decoding{advice}"
        sentence = f"speculation gives {speed}, and {sentence}"
    if (report.prefill_share.value or 0) > MOSTLY_PREFILL:
        share = in_prose(report.prefill_share, ".0%")
        sentence = f"prefill takes {share} of the time; in decode steps, {sentence}"
    return f"{sentence[0].upper()}{sentence[1:]}."


def _joined(*sentences: str | None) -> str:
    return " ".join(filter(None, sentences))


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def _limit(report: Report, what_if: Words) -> str:
    verdict = report.verdict
    if verdict.limit == HEALTHY:
        return "the decode steps are healthy: no priced change would gain 15%"
    names = _listed([what_if[cause].title for cause in verdict.leaders])
    if verdict.is_provisional:
        names += ", at least,"
    clause = f"{names} {'limits' if len(verdict.leaders) == 1 else 'limit'} tok/s"
    if any(report.ranked[cause].is_launch_bound for cause in verdict.leaders):
        clause += ": the server is launch-bound, so its GPU idles between kernels"
    return clause


def _unknown(report: Report, what_if: Words) -> tuple[str, str]:
    """Why the limit is unknown, and what would tell. Nothing where it is known."""
    match report.verdict.why_unknown:
        case WhyUnknown.PART_NOT_MEASURED:
            lead = _wanted(report) if report.source.has_single_steps else _what_counts_say(report)
            how = as_sentence(report.seen.to_measure_parts)
            return "part of the step is not measured", _joined(lead, how)
        case WhyUnknown.ONLY_UPPER_BOUND:
            words = what_if[report.verdict.worthwhile[0]]
            return f"{words.bounded_figure} is only an upper bound", words.remedy
        case WhyUnknown.UNEXPLAINED_LOSS:
            remedy = "Record with speculation off and add --baseline, or try a shorter draft."
            return "no priced cause explains it", remedy
        case WhyUnknown.UNKNOWN_COLLECTIVES:
            return "the link was not judged", ""
        case WhyUnknown.MAY_BE_LAUNCH_BOUND:
            lead = "It has no full CUDA graph, and no priced change would gain 15%."
            how = as_sentence(report.seen.to_measure_idle)
            return "verify may be launch-bound", _joined(lead, how)
    return "", ""


def _too_few_steps(report: Report) -> tuple[str, str]:
    """How few there are, and how to get more."""
    source = report.source
    if source.has_single_steps and isinstance(report.acceptance.accepted, Absent):
        return too_few_timed_steps(report), as_sentence(report.seen.to_measure_parts)
    if source.has_single_steps:
        return too_few_timed_steps(report), RECORD_LONGER
    if source.can_record_longer:
        return "too few steps were seen", RECORD_LONGER
    if report.seen.counts.seen_steps:
        return f"the text covers under {FEWEST_STEPS} steps", "Give more of it, from under load."
    return "the text counts no steps or drafts", "Give more of it, with its lines whole."


def _wanted(report: Report) -> str:
    parts = [part.replace("_", " ") for part in report.verdict.unmeasured_parts]
    wanted = [f"{_listed(parts)} time"] if parts else []
    if not report.acceptance.is_measured:
        wanted.append("acceptance")
    return f"It takes a measurement of {', and of '.join(wanted)}."


def _what_counts_say(report: Report) -> str | None:
    proposer = report.ranked.get("proposer")
    if proposer is not None and proposer.gain.value >= WORTHWHILE_GAIN:
        return f"A good proposer would gain {in_prose(proposer.gain)}x."
    if proposer is None or proposer.gain.bound is Bound.AT_LEAST:
        return _acceptance(report)
    return "It is not the proposer: a good one would gain under 15%."


def _acceptance(report: Report) -> str | None:
    acceptance = report.acceptance
    if not acceptance.speculating:
        return None
    if isinstance(acceptance.tokens_per_step, Known):
        about = "" if acceptance.tokens_per_step.is_estimate else "about "
        return f"A step gives {about}{in_prose(acceptance.tokens_per_step)} tokens."
    if isinstance(acceptance.accept_length, Known):
        return f"The accept length is {in_prose(acceptance.accept_length)}."
    if isinstance(acceptance.accept_rate, Known):
        return f"Of the drafted tokens, {in_prose(acceptance.accept_rate, '.0%')} were accepted."
    return None


def _break_even(report: Report) -> str | None:
    baseline, acceptance = report.baseline, report.acceptance
    if not acceptance.speculating or isinstance(baseline, Absent):
        return None
    return (
        f"Break-even is {in_prose(baseline.break_even)} tokens a step, from "
        f"{BASELINE_ORIGINS[baseline.origin]}, and it gets {in_prose(acceptance.tokens_per_step)}."
    )


def _estimated_gains(report: Report, what_if: Words) -> str | None:
    gains = [
        f"{shown(report.ranked[cause].gain, '.2f', 'x', UNDER_HEADING)} "
        f"with {what_if[cause].assumption}"
        for cause in report.verdict.leaders
    ]
    return f"Estimated gain: {'; '.join(gains)}." if gains else None


def _not_judged(report: Report) -> Iterator[str]:
    verdict, seen = report.verdict, report.seen
    if verdict.leaves_out_collectives:
        what = "Waiting between ranks" if "collectives" in seen.timed.measured else "The link"
        yield f"{what} was not judged, and may matter more."
        yield as_sentence(seen.to_measure_parts)
    if report.budget.has_unknown_collectives:
        yield _unknown_collectives(report)
    if (phase := PHASE_OF.get(verdict.limit)) in report.possibly_launch_bound:
        yield f"The {phase} phase has no full CUDA graph, so may be launch-bound."
        # The tracing that measures the collectives measures the idle time too.
        if not verdict.leaves_out_collectives or seen.to_measure_parts is None:
            yield as_sentence(seen.to_measure_idle)
    is_unpriced = report.acceptance.speculating and "verify-cost" not in report.ranked
    if is_unpriced and verdict.limit == HEALTHY:
        yield "The cost of verifying was not judged."


def _unknown_collectives(report: Report) -> str:
    found = "Kernels of no known family may be collectives (the notes name them)"
    if isinstance(report.budget.parts_ms["transfer"], Absent):
        return f"{found}."
    if report.verdict.limit in ("interconnect", UNKNOWN):
        return f"{found}, so transfer may be too low."
    return f"{found}, so transfer may be too low, and the link may matter more."


def _where_to_look(report: Report) -> Iterator[str]:
    if report.ranks.waited_for and "rank-skew" in report.verdict.worthwhile:
        yield f"The others wait for {named_late_ranks(*report.ranks.waited_for)}."
    price = report.ranked.get("draft-length")
    ends = price.gain.interval if price and price.gain.bound is Bound.AT_LEAST else None
    if not report.verdict.leaders and ends and ends[1] >= WORTHWHILE_GAIN:
        yield "The data leave open whether a shorter draft would gain; try one and compare."


def _hopeless_cures(report: Report) -> Iterator[str]:
    """Those with which speculation would still lose."""
    if not report.verdict.is_losing:
        return
    drafter, link = report.ceilings.perfect_drafter, report.ceilings.free_link
    if isinstance(drafter, Known) and drafter.value < 1:
        yield f"Even a perfect drafter would lose ({in_prose(drafter)}x)."
    today = report.speedup.value
    if today is not None and isinstance(link, Known) and NOTICEABLE_GAIN * today <= link.value < 1:
        yield f"A free link would not be enough ({in_prose(link)}x)."


def _how_well_known(report: Report) -> Iterator[str]:
    if origin := report.seen.timed.collectives_origin:
        is_alone = "rank_wait" in report.verdict.unmeasured_parts
        parts = "Transfer is" if is_alone else "Transfer and rank wait are"
        yield f"{parts} estimated from {explained(origin)}."
    if report.acceptance.speculating and isinstance(report.baseline, Absent):
        yield "The speed-up over plain decoding is not measured."
