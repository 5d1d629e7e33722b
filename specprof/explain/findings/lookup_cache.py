"""A lookup does badly because it has too little text to look in."""

from __future__ import annotations

from specprof.analysis.diagnose.faults import speculating_steps
from specprof.analysis.measure.breakdown import Bucket, bucket
from specprof.analysis.predict.pricing import is_worthwhile
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import by_estimate, in_prose
from specprof.explain.finding import Symptom, in_compare
from specprof.explain.findings.proposer import first_and_last, is_clearly_below
from specprof.model.figure import Absent
from specprof.model.traits import Lookup

FEWEST_STEPS_TO_COMPARE = 100
EARLY_TOKENS, LATE_TOKENS, BARREN_COVERAGE = 128, 512, 0.1
SHORT_OUTPUT_TOKENS, SHORT_CONTEXT_TOKENS = 256, 2048
POOR_TOKENS_PER_STEP, WARMING_RATIO = 1.5, 1.15


def _weak_lookup(report: Report) -> Lookup | None:
    """The lookup, where each request's steps are known and a good proposer would gain enough."""
    is_known = speculating_steps(report.measurements) is not None and not isinstance(
        report.breakdown, Absent
    )
    is_weak = is_known and not report.warm_up and is_worthwhile(report.what_if["proposer"])
    return report.facts.traits.lookup if is_weak else None


def _not_learning(report: Report) -> str | None:
    lookup = _weak_lookup(report)
    if lookup is None or lookup.learns_from_output:
        return None
    rows, evidence = report.seen.recording.latest_requests, []
    if lookup.learns_from_output is False:
        evidence.append("this lookup, as configured, does not add generated tokens to its cache")
    generated = rows["generated_tokens"].fillna(-1)
    early, late = rows[generated.between(0, EARLY_TOKENS - 1)], rows[generated >= LATE_TOKENS]
    if min(len(early), len(late)) >= FEWEST_STEPS_TO_COMPARE:
        first, last = (bucket(part, 0, 0).coverage.value for part in (early, late))
        if first is not None and last is not None and last <= min(first + 0.02, BARREN_COVERAGE):
            evidence.append(
                f"{last:.0%} of steps had a draft after {LATE_TOKENS} generated tokens, and "
                f"{first:.0%} in the first {EARLY_TOKENS}"
            )
    return ": ".join(evidence)


CACHE_NOT_LEARNING = Symptom(
    name="cache-not-learning",
    place=50,
    evidence=_not_learning,
    advice={
        Case(when=lambda s: s.lookup and s.lookup.learns_from_output): (
            "Check with `specprof replay TRAFFIC` whether the output repeats itself: this lookup "
            "does search it."
        ),
        Case(): (
            "Use a lookup that adds generated tokens to what it searches, or a newer release of "
            "the engine."
        ),
    },
    confirm=in_compare("coverage and tokens per step should rise on long outputs"),
)


def _short_outputs(report: Report) -> str | None:
    lookup, breakdown = _weak_lookup(report), report.breakdown
    if lookup is None or isinstance(breakdown, Absent) or _not_learning(report):
        return None
    rows, evidence = report.seen.recording.latest_requests, []
    generated, context = (rows[name].dropna() for name in ("generated_tokens", "context_tokens"))
    is_short = len(generated) > 0 and generated.quantile(0.9) < SHORT_OUTPUT_TOKENS
    is_poor = 1 + rows["accepted"].mean() < POOR_TOKENS_PER_STEP
    if is_poor and is_short and (context.empty or context.median() < SHORT_CONTEXT_TOKENS):
        evidence.append(
            f"the outputs were short: nine steps in ten came within "
            f"{generated.quantile(0.9) + 1:.0f} generated tokens"
        )
    if (ends := first_and_last(breakdown.by_progress)) and _rises(*ends):
        evidence.append(
            f"a step gives {in_prose(ends[0].tokens_per_step)} tokens up to {ends[0].high} "
            f"generated, and {in_prose(ends[1].tokens_per_step)} from {ends[1].low} on"
        )
    return "; ".join(evidence)


def _rises(first: Bucket, last: Bucket) -> bool:
    growth = last.tokens_per_step / first.tokens_per_step
    return is_clearly_below(first, last) and growth.value >= WARMING_RATIO


SHORT_OUTPUTS = Symptom(
    name="short-outputs",
    place=60,
    evidence=_short_outputs,
    excuse="The outputs were short, so the lookup had little text to search.",
    advice={
        Case(when=lambda s: s.lookup and s.lookup.is_shared is False): (
            "Use a trained drafter for outputs this short: this lookup starts each request with "
            "that request's text alone."
        ),
        Case(): "Record again after more of your usual traffic, which fills the lookup's cache.",
        Case(place=3, when=lambda s: not (s.lookup and s.lookup.is_shared is False)): (
            "If tokens per step stay this low, use a trained drafter."
        ),
    },
    confirm=in_compare("tokens per step should rise"),
)


def _cold_cache(report: Report) -> str | None:
    if report.warm_up is None:
        return None
    first, *_, last = report.warm_up.by_period
    return by_estimate(
        f"a step gave {first.value:.1f} tokens at first, and {last.value:.1f} in the last quarter",
        last,
    )


COLD_CACHE = Symptom(
    name="cold-cache",
    place=45,
    evidence=_cold_cache,
    advice={Case(): "Send typical traffic after each start, and measure once the cache is warm."},
    confirm=in_compare("tokens per step should be higher just after a start"),
)
