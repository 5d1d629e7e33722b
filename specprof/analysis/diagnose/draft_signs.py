"""Patterns in the acceptance that say why a proposer does badly. Each gives its evidence."""

from __future__ import annotations

from collections.abc import Iterator

import pandas as pd

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.breakdown import Breakdown, Bucket, bucket
from specprof.analysis.observe.observations import Observations
from specprof.model.figure import Absent, unless_absent
from specprof.model.traits import Lookup

Signs = Iterator[tuple[str, str]]  # a cause and its evidence

FEWEST_REQUEST_STEPS = 20
FEWEST_DRAFTS = 30  # none accepted of so many is unlikely above a rate of 0.1
BROKEN_FIRST_POSITION = 0.05
LOW_COVERAGE, MISLEADING_RATIO = 0.5, 1.25
SHORT_OUTPUT_TOKENS, SHORT_CONTEXT_TOKENS = 256, 2048
EARLY_TOKENS, LATE_TOKENS, BARREN_COVERAGE = 128, 512, 0.1
POOR_TOKENS_PER_STEP, WARMING_RATIO = 1.5, 1.15
DECAYED_SHARE = 0.75  # of the accepted tokens a step


def draft_signs(
    seen: Observations, acceptance: Acceptance, breakdown: Breakdown | None, is_weak: bool
) -> Signs:
    """`is_weak` says that a good proposer would gain enough to mention."""
    recording = seen.recording
    steps = acceptance.request_steps.value or round(seen.counts.seen_steps)
    if not acceptance.speculating or steps < FEWEST_REQUEST_STEPS:
        return
    lookup = recording.facts.traits.lookup
    if isinstance(acceptance.drafts, Absent):
        yield from _nothing_accepted(acceptance)
    elif not acceptance.drafts.value or acceptance.coverage.value == 0:
        yield "not-speculating", f"none of {steps:,} request steps had a draft"
    else:
        yield from _low_coverage(acceptance)
        if not recording.facts.traits.only_looks_up:  # a lookup has no weights to mismatch
            yield from _broken_pairing(acceptance)
    if breakdown is not None:
        if lookup is not None and is_weak:
            rows = recording.latest_requests
            yield from list(_not_learning(rows, lookup)) or _cold_cache(rows, breakdown, lookup)
        yield from _context_decay(breakdown)


def _nothing_accepted(acceptance: Acceptance) -> Signs:
    """A source that does not count drafts cannot tell why."""
    if (acceptance.tokens_per_step.value or 2) < 1 + BROKEN_FIRST_POSITION:
        yield (
            "nothing-accepted",
            f"a step gives {acceptance.tokens_per_step.value:.2f} tokens, and this source does not "
            "count drafts",
        )


def _broken_pairing(acceptance: Acceptance) -> Signs:
    drafts, shares = acceptance.drafts.value or 0, unless_absent(acceptance.by_position)
    first = shares[0].value if shares else 1.0
    if drafts >= FEWEST_DRAFTS and first < BROKEN_FIRST_POSITION:
        yield (
            "broken-pairing",
            f"the first position was accepted in {first:.1%} of {drafts:,} drafts",
        )


def _low_coverage(acceptance: Acceptance) -> Signs:
    printed, true = acceptance.accept_length.value or 0, acceptance.tokens_per_step.value
    if true is None:
        return
    coverage = acceptance.coverage.value
    if coverage is None:
        coverage = (acceptance.drafts.value or 0) / (acceptance.request_steps.value or 1)
    if coverage < LOW_COVERAGE and printed >= MISLEADING_RATIO * true:
        yield (
            "low-coverage",
            (
                f"the accept length of {printed:.2f} covers only the {coverage:.0%} of steps that "
                f"had a draft, so a step gives {true:.2f} tokens"
            ),
        )


def _not_learning(rows: pd.DataFrame, lookup: Lookup) -> Signs:
    if lookup.learns_from_output:
        return
    generated = rows["generated_tokens"].fillna(-1)
    early, late = rows[generated.between(0, EARLY_TOKENS - 1)], rows[generated >= LATE_TOKENS]
    evidence = []
    if lookup.learns_from_output is False:
        evidence.append("this lookup, as configured, does not add generated tokens to its cache")
    if min(len(early), len(late)) >= FEWEST_REQUEST_STEPS * 5:
        before, after = (bucket(part, 0, 0).coverage.value for part in (early, late))
        if (
            before is not None
            and after is not None
            and after <= min(before + 0.02, BARREN_COVERAGE)
        ):
            evidence.append(
                f"{after:.0%} of steps had a draft after {LATE_TOKENS} generated tokens, and "
                f"{before:.0%} in the first {EARLY_TOKENS}"
            )
    if evidence:
        yield "cache-not-learning", ": ".join(evidence)


def _cold_cache(rows: pd.DataFrame, breakdown: Breakdown, lookup: Lookup) -> Signs:
    evidence = []
    generated, context = (rows[name].dropna() for name in ("generated_tokens", "context_tokens"))
    is_short = len(generated) > 0 and generated.quantile(0.9) < SHORT_OUTPUT_TOKENS
    is_poor = 1 + rows["accepted"].mean() < POOR_TOKENS_PER_STEP
    if is_poor and is_short and (context.empty or context.median() < SHORT_CONTEXT_TOKENS):
        evidence.append(
            f"nine steps in ten came within {generated.quantile(0.9) + 1:.0f} generated tokens, "
            "so a request had little of its own to look in"
        )
    if (ends := _ends(breakdown.by_progress)) and _rises(*ends):
        evidence.append(
            f"a step gives {ends[0].tokens_per_step.value:.2f} tokens up to {ends[0].high} "
            f"generated, and {ends[1].tokens_per_step.value:.2f} from {ends[1].low} on"
        )
    if lookup.is_shared is not False and (ends := _ends(breakdown.by_period)) and _rises(*ends):
        evidence.append(
            f"tokens per step rose from {ends[0].tokens_per_step.value:.2f} to "
            f"{ends[1].tokens_per_step.value:.2f} during the recording"
        )
    if evidence:
        yield "cold-cache", "; ".join(evidence)


def _rises(first: Bucket, last: Bucket) -> bool:
    growth = last.tokens_per_step / first.tokens_per_step
    return _is_below(first, last) and growth.value >= WARMING_RATIO


def _context_decay(breakdown: Breakdown) -> Signs:
    if ends := _ends(breakdown.by_context):
        short, long = ends
        kept = DECAYED_SHARE * (short.tokens_per_step.value - 1)
        if _is_below(long, short) and long.tokens_per_step.value - 1 < kept:
            yield (
                "context-decay",
                (
                    f"a step gives {short.tokens_per_step.value:.2f} tokens at contexts up to "
                    f"{short.high:,}, and {long.tokens_per_step.value:.2f} from {long.low:,} on"
                ),
            )


def _ends(buckets: list[Bucket] | Absent) -> tuple[Bucket, Bucket] | None:
    known = [each for each in unless_absent(buckets) or () if each.tokens_per_step.interval]
    return (known[0], known[-1]) if len(known) > 1 else None


def _is_below(one: Bucket, other: Bucket) -> bool:
    lower, upper = one.tokens_per_step.interval, other.tokens_per_step.interval
    return bool(lower and upper and lower[1] < upper[0])
