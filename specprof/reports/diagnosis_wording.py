"""The forecasts, the acceptance in detail and the host's functions, as rows of label and text."""

from __future__ import annotations

from functools import partial

from specprof.analysis.measure.breakdown import Bucket, ByRequest
from specprof.analysis.measure.runs import RunSummary
from specprof.analysis.predict.forecast import Concurrency, DraftLength
from specprof.analysis.report import Report
from specprof.explain.figures import BRIEF, PROSE, UNDER_HEADING, shown
from specprof.explain.reasons import counted, explained
from specprof.model.figure import Absent, Figure, Known, unless_absent

Rows = list[tuple[str, str]]
TERM_LABELS = {
    "fixed": "a step",
    "speculating": "if it has a draft",
    "request": "a request",
    "token": "a verified token",
    "context_token": "1,000 tokens of context",
    "cliff": "above some number of tokens",
}


def tables(report: Report) -> dict[str, Rows]:
    """By title, without those that have no rows."""
    functions = unless_absent(report.host_functions)
    samples = functions.samples if functions else 0
    are_estimates = any(load.batch.is_estimate for load in report.by_load)
    found = {
        "Other settings (estimates)": _forecasts(report),
        "Tokens per step": _breakdown(report),
        "By load (estimates)" if are_estimates else "By load": _loads(report),
        f"Host time (estimated from {samples:,} py-spy samples)": host_rows(report),
    }
    return {title: rows for title, rows in found.items() if rows}


def _span(ends: tuple[Figure, Figure], style: str) -> str:
    low, high = (shown(end, style, notation=UNDER_HEADING) for end in ends)
    return low if low == high else f"{low} to {high}"


def _forecasts(report: Report) -> Rows:
    cost = report.step_cost
    if isinstance(cost, Absent) or isinstance(report.by_draft_length, Absent):
        return []
    rows = [(f"draft length {each.k}", _draft_length(each)) for each in report.by_draft_length]
    if isinstance(report.concurrency, Concurrency):
        rows.append(("concurrency", _concurrency(report.concurrency)))
    if cost.open_question:
        return [*rows, ("to narrow these", explained(cost.open_question))]
    terms = [
        f"{_span((low * scale, high * scale), '.2f')} ms {'for ' * (scale > 1)}{TERM_LABELS[term]}"
        for term, (low, high) in cost.terms_ms.items()
        for scale in [1000 if term == "context_token" else 1]
    ]
    return [*rows, ("step cost", f"drafting, and {'; '.join(terms)}")]


def _draft_length(length: DraftLength) -> str:
    rate = _span(length.tokens_per_s_range, ".1f")
    text = (
        f"{rate} tok/s at {shown(length.tokens_per_step, '.2f', ' tokens a step', UNDER_HEADING)}"
    )
    return text if length.tokens_per_s.is_estimate else f"{text} (today's, measured)"


def _concurrency(found: Concurrency) -> str:
    low, high, furthest = found.low.value, found.high.value, found.searched_up_to
    if low is None:
        text = f"speculation pays from today's batch up to {furthest}, and beyond that is not known"
    elif high == 1:
        text = "speculation loses at today's batch and at every smaller one"
    elif high is None:
        text = f"speculation stops paying at a batch of {low} or more, perhaps beyond {furthest}"
    else:
        text = f"speculation stops paying at a batch of {_span((found.low, found.high), 'd')}"
    return f"{text}; to narrow that, {explained(found.to_narrow)}" if found.to_narrow else text


def _loads(report: Report) -> Rows:
    text = partial(shown, notation=UNDER_HEADING)
    return [
        (
            text(load.batch, ".1f", " running"),
            f"{text(load.tokens_per_step, '.2f')} tokens in {text(load.step_ms, '.2f')} ms, "
            f"{text(load.tokens_per_s, '.1f')} tok/s",
        )
        for load in report.by_load
        if len(report.by_load) > 1
    ]


def _breakdown(report: Report) -> Rows:
    parts = report.breakdown
    if isinstance(parts, Absent):
        return []
    named = {
        "by context": parts.by_context,
        "by batch": parts.by_batch,
        "by tokens so far": parts.by_progress,
    }
    rows = [
        (label, "; ".join(map(_bucket, buckets)))
        for label, buckets in named.items()
        if isinstance(buckets, list) and len(buckets) > 1
    ]
    if isinstance(parts.by_request, ByRequest) and parts.by_request.requests > 1:
        rows.append(("by request", _by_request(parts.by_request)))
    if rows and not parts.is_whole:
        rows.append(("counted over", f"the latest steps, from step {parts.first_step:,}"))
    return rows


def _bucket(bucket: Bucket) -> str:
    name = f"{bucket.low}" if bucket.low == bucket.high else f"{bucket.low}-{bucket.high}"
    steps = "" if bucket.tokens_per_step.interval else f" ({counted(bucket.request_steps, 'step')})"
    return f"{name}: {shown(bucket.tokens_per_step, '.2f', with_interval=True, note=steps)}"


def _by_request(each: ByRequest) -> str:
    text = (
        f"median {each.median:.2f} of {each.requests:,} requests, 10th percentile {each.p10:.2f}, "
        f"90th {each.p90:.2f}"
    )
    losing = each.share_below_break_even
    if isinstance(losing, Absent):
        return text
    return f"{text}; {shown(losing, '.0%', ' are below break-even', PROSE)}"


def host_rows(report: Report) -> Rows:
    functions = unless_absent(report.host_functions)
    return [
        (
            shown(each.share, ".0%", notation=UNDER_HEADING),
            f"{each.name} ({each.file})" + f", from {each.caller}" * bool(each.caller),
        )
        for each in (functions.top if functions else [])
    ]


def run_rows(report: Report) -> Rows:
    """Nothing where there is only one."""
    runs = report.runs
    return [(f"run {r.number}" + " (shown)" * r.is_shown, _run(r)) for r in runs if len(runs) > 1]


def _run(run: RunSummary) -> str:
    acceptance, budget = run.acceptance, run.budget
    length, parts = acceptance.accept_length, []
    if not acceptance.speculating:
        parts.append("speculation off")
    if length.value:
        parts.append(f"accept length {shown(length, '.2f', notation=BRIEF)}")
    figures = [(budget.step_ms, ".1f", " ms a step"), (budget.tokens_per_s, ".1f", " tok/s")]
    figures.append((run.running, ".1f", " running"))
    if acceptance.speculating:
        figures.insert(0, (acceptance.tokens_per_step, ".2f", " tokens a step"))
    parts += [shown(*figure, BRIEF) for figure in figures if figure[0].value]
    if isinstance(length, Absent) and isinstance(acceptance.accept_rate, Known):
        parts.append(shown(acceptance.accept_rate, ".0%", " accepted", BRIEF))
    name = ", ".join(filter(None, (run.facts.engine, run.facts.method, run.facts.label)))
    return f"{name or 'unnamed'}: {', '.join([counted(run.windows, 'window'), *parts])}"
