"""The sentences that the full report puts after the three lines."""

from __future__ import annotations

from collections.abc import Iterator

from specprof.analysis.diagnose.limit import NOTICEABLE_GAIN, PHASE_OF, WhyUnknown
from specprof.analysis.diagnose.verdict import UNKNOWN
from specprof.analysis.measure.against_plain.baseline import TRIAL
from specprof.analysis.measure.trial import Trial
from specprof.analysis.predict.what_if import MISTAKEN_FOR_STARVING
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.analysis.report import Report
from specprof.explain.figures import in_prose
from specprof.explain.link_estimate import on_plain_decoding
from specprof.explain.names import BASELINE_ORIGINS, named_late_ranks
from specprof.explain.reasons import as_sentence, explained
from specprof.explain.verdict.limit import Words, acceptance, gain
from specprof.model.figure import Absent, Bound, Known


def details(report: Report, what_if: Words) -> str:
    sentences = [f"At start-up {text}." for text in report.facts.server_warnings.values()]
    if report.verdict.priced.why_unknown is WhyUnknown.TOO_FEW_STEPS:
        sentences.insert(0, "" if report.source.has_single_steps else acceptance(report))
    else:
        sentences = [
            *_break_even(report),
            *_other_gains(report, what_if),
            *_not_judged(report),
            *_where_to_look(report),
            *_hopeless_cures(report),
            *sentences,
            *_how_well_known(report),
        ]
    return " ".join(filter(None, sentences))


def _break_even(report: Report) -> Iterator[str]:
    baseline, warm_up = report.baseline, report.warm_up
    if report.acceptance.speculating and not isinstance(baseline, Absent):
        tokens = warm_up.warm_tokens_per_step if warm_up else report.acceptance.tokens_per_step
        if baseline.origin == TRIAL and isinstance(report.trial, Trial):
            tokens, warm_up = report.trial.arms[-1].tokens_per_step, None
        if isinstance(baseline.break_even, Known):
            yield (
                f"Break-even is {in_prose(baseline.break_even)} tokens a step, from "
                f"{BASELINE_ORIGINS[baseline.origin]}, and it gets {in_prose(tokens)}"
                f"{' once warm' if warm_up else ''}."
            )


def _other_gains(report: Report, what_if: Words) -> Iterator[str]:
    """Of the leading causes that the second line only names, or has no room for."""
    verdict = report.verdict
    causes = verdict.priced.leaders[0 if verdict.leading_fault else 1 :]
    if gains := [f"{gain(report, cause)} with {what_if[cause].assumption}" for cause in causes]:
        yield f"Other estimated gains: {'; '.join(gains)}."


def _not_judged(report: Report) -> Iterator[str]:
    verdict, priced, seen = report.verdict, report.verdict.priced, report.seen
    if priced.leaves_out_collectives:
        yield as_sentence(seen.to_measure_parts)
    if report.budget.has_unknown_collectives:
        yield _unknown_collectives(report)
    if (phase := PHASE_OF.get(verdict.limit)) in report.possibly_launch_bound:
        yield f"The {phase} phase has no full CUDA graph, so may be launch-bound."
        # The tracing that measures the collectives measures the idle time too.
        if not priced.leaves_out_collectives or seen.to_measure_parts is None:
            yield as_sentence(seen.to_measure_idle)
    may_be_starved = isinstance(report.cpu, Absent) and report.facts.device == "cpu"
    if may_be_starved and verdict.limit in MISTAKEN_FOR_STARVING:
        yield "The wait for a CPU core was not measured, and can look like this."


def _unknown_collectives(report: Report) -> str:
    found = "Kernels of no known family may be collectives (the notes name them)"
    if isinstance(report.budget.parts_ms["transfer"], Absent):
        return f"{found}."
    if report.verdict.limit in ("interconnect", UNKNOWN):
        return f"{found}, so transfer may be too low."
    return f"{found}, so transfer may be too low, and the link may matter more."


def _where_to_look(report: Report) -> Iterator[str]:
    priced = report.verdict.priced
    if report.ranks.waited_for and "rank-skew" in priced.worthwhile:
        yield f"The others wait for {named_late_ranks(*report.ranks.waited_for)}."
    price = report.ranked.get("draft-length")
    ends = price.gain.interval if price and price.gain.bound is Bound.AT_LEAST else None
    if not priced.leaders and ends and ends[1] >= WORTHWHILE_GAIN:
        yield "The data leave open whether another draft length would gain."


def _hopeless_cures(report: Report) -> Iterator[str]:
    """Those with which speculation would still lose."""
    if report.verdict.pays is not False:
        return
    drafter, link = report.ceilings.perfect_drafter, report.ceilings.free_link
    if isinstance(drafter, Known) and drafter.value < 1:
        yield f"Even a perfect drafter would lose ({in_prose(drafter)}x)."
    today = report.speedup.value
    if today is not None and isinstance(link, Known) and NOTICEABLE_GAIN * today <= link.value < 1:
        yield f"A free link would not be enough ({in_prose(link)}x)."


def _how_well_known(report: Report) -> Iterator[str]:
    if origin := report.seen.timed.collectives_origin:
        is_alone = "rank_wait" in report.verdict.priced.unmeasured_parts
        parts = "Transfer is" if is_alone else "Transfer and rank wait are"
        yield f"{parts} estimated from {explained(origin)}."
        yield on_plain_decoding(report)
