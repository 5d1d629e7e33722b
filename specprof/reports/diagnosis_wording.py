"""The forecasts, the acceptance in detail and the host's functions, as rows of label and text."""

from __future__ import annotations

from specprof.analysis.measure.breakdown import Bucket, ByRequest
from specprof.analysis.measure.window_summary import RunSummary
from specprof.analysis.predict.forecast import Concurrency, DraftLength
from specprof.analysis.report import Report
from specprof.analysis.resampling import Interval
from specprof.reports.wording import counted, within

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
    samples = report.host_functions.samples if report.host_functions else 0
    found = {
        "Other settings (estimates)": _forecasts(report),
        "Tokens per step": _breakdown(report),
        "By load" + " (estimates)" * ("step_ms" in report.estimated): _loads(report),
        f"Host time (estimated from {samples:,} py-spy samples)": host_rows(report),
    }
    return {title: rows for title, rows in found.items() if rows}


def _span(ends: Interval, style: str) -> str:
    low, high = (f"{end:{style}}" for end in ends)
    return low if low == high else f"{low} to {high}"


def _forecasts(report: Report) -> Rows:
    cost = report.step_cost
    if cost is None or not report.by_draft_length:
        return []
    rows = [(f"draft length {each.k}", _draft_length(each)) for each in report.by_draft_length]
    if report.concurrency is not None:
        rows.append(("concurrency", _concurrency(report.concurrency)))
    if cost.open_question:
        return [*rows, ("to narrow these", cost.open_question)]
    terms = [
        f"{_span((low * scale, high * scale), '.2f')} ms {'for ' * (scale > 1)}{TERM_LABELS[term]}"
        for term, (low, high) in cost.terms_ms.items()
        for scale in [1000 if term == "context_token" else 1]
    ]
    return [*rows, ("step cost", f"drafting, and {'; '.join(terms)}")]


def _draft_length(length: DraftLength) -> str:
    rate = _span(length.tokens_per_s_range, ".1f")
    text = f"{rate} tok/s at {length.tokens_per_step:.2f} tokens a step"
    return text if length.is_estimate else f"{text} (today's, measured)"


def _concurrency(found: Concurrency) -> str:
    low, high, furthest = found.low, found.high, found.searched_up_to
    if low is None:
        text = f"speculation pays from today's batch up to {furthest}, and beyond that is not known"
    elif high == 1:
        text = "speculation loses at today's batch and at every smaller one"
    elif high is None:
        text = f"speculation stops paying at a batch of {low} or more, perhaps beyond {furthest}"
    else:
        text = f"speculation stops paying at a batch of {_span((low, high), 'd')}"
    return f"{text}; to narrow that, {found.to_narrow}" if found.to_narrow else text


def _loads(report: Report) -> Rows:
    loads = report.windows.by_load if report.windows else []
    return [
        (
            f"{load.batch:.1f} running",
            f"{load.tokens_per_step:.2f} tokens in {load.step_ms:.2f} ms, "
            f"{load.tokens_per_s:.1f} tok/s",
        )
        for load in loads
        if len(loads) > 1
    ]


def _breakdown(report: Report) -> Rows:
    parts = report.breakdown
    if parts is None:
        return []
    named = {
        "by context": parts.by_context,
        "by batch": parts.by_batch,
        "by tokens so far": parts.by_progress,
    }
    rows = [
        (label, "; ".join(map(_bucket, buckets)))
        for label, buckets in named.items()
        if buckets and len(buckets) > 1
    ]
    if parts.by_request is not None and parts.by_request.requests > 1:
        rows.append(("by request", _by_request(parts.by_request)))
    if rows and not parts.is_whole:
        rows.append(("counted over", f"the latest steps, from step {parts.first_step:,}"))
    return rows


def _bucket(bucket: Bucket) -> str:
    name = f"{bucket.low}" if bucket.low == bucket.high else f"{bucket.low}-{bucket.high}"
    spread = within(bucket.interval, ".2f")
    if bucket.interval is None:
        spread = f" ({counted(bucket.request_steps, 'step')})"
    return f"{name}: {bucket.tokens_per_step:.2f}{spread}"


def _by_request(each: ByRequest) -> str:
    text = (
        f"median {each.median:.2f} of {each.requests:,} requests, 10th percentile {each.p10:.2f}, "
        f"90th {each.p90:.2f}"
    )
    losing = each.share_below_break_even
    return text if losing is None else f"{text}; {losing:.0%} are below break-even"


def host_rows(report: Report) -> Rows:
    return [
        (
            f"{each.share:.0%}",
            f"{each.name} ({each.file})" + f", from {each.caller}" * bool(each.caller),
        )
        for each in (report.host_functions.top if report.host_functions else [])
    ]


def run_rows(report: Report) -> Rows:
    """Nothing where there is only one."""
    runs = report.windows.runs if report.windows else []
    return [(f"run {r.number}" + " (shown)" * r.is_shown, _run(r)) for r in runs if len(runs) > 1]


def _run(run: RunSummary) -> str:
    acceptance, budget = run.acceptance, run.budget
    figures = {
        "accept_length": ("accept length {:.2f}", acceptance.accept_length),
        "tokens_per_step": (
            "{:.2f} tokens a step",
            acceptance.speculating and acceptance.tokens_per_step,
        ),
        "step_ms": ("{:.1f} ms a step", budget and budget.step_ms),
        "tokens_per_s": ("{:.1f} tok/s", budget and budget.tokens_per_s),
        "running": ("{:.1f} running", run.running),
    }
    parts = ["speculation off"] * (not acceptance.speculating)
    parts += [
        style.format(value) + " (est.)" * (key in run.estimated)
        for key, (style, value) in figures.items()
        if value
    ]
    if acceptance.accept_length is None and acceptance.accept_rate is not None:
        parts.append(f"{acceptance.accept_rate:.0%} accepted")
    name = ", ".join(filter(None, (run.facts.engine, run.facts.method, run.facts.label)))
    return f"{name or 'unnamed'}: {', '.join([counted(run.windows, 'window'), *parts])}"
