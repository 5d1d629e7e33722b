"""Tokens per step in detail: by drafter, by what a request had reached, and over time."""

from __future__ import annotations

from specprof.analysis.measure.acceptance import DrafterTotal
from specprof.analysis.measure.breakdown import Bucket, ByRequest
from specprof.analysis.report import Report
from specprof.explain.figures import BRIEF, PROSE, span
from specprof.explain.reasons import counted
from specprof.model.figure import Absent, Known, unless_absent
from specprof.reports.document import Cell, Section, Shown, Table, in_ms, joined


def drafters(report: Report) -> Section:
    rows = [(name, _drafter(each)) for name, each in (unless_absent(report.drafters) or {}).items()]
    return Section("Drafters, over all steps", [Table(rows)])


def breakdown(report: Report) -> Section:
    parts = report.breakdown
    if isinstance(parts, Absent):
        return Section()
    named = {
        "by context": parts.by_context,
        "by batch": parts.by_batch,
        "by tokens so far": parts.by_progress,
    }
    rows = [
        (label, joined("; ", map(_bucket, buckets)))
        for label, buckets in named.items()
        if isinstance(buckets, list) and len(buckets) > 1
    ]
    tables = [Table(rows)]
    if isinstance(parts.by_request, ByRequest) and parts.by_request.requests > 1:
        tables.append(Table([("by request", _by_request(parts.by_request))], key="by_request"))
    if tables[-1].rows and not parts.is_whole:
        steps = f"the latest steps, from step {parts.first_step:,}"
        tables.append(Table([("counted over", steps)], key="extent"))
    return Section("Tokens per step", tables)


def warm_up(report: Report) -> Section:
    if report.warm_up is None:
        return Section()
    quarters = joined(
        ", ", (Shown(each, ".2f", notation=BRIEF) for each in report.warm_up.by_period)
    )
    judged = (
        f"the last {report.warm_up.warm_share:.0%} of the steps, which give the speed-up, the rows "
        "by load and the proposer's gain"
    )
    rows = [("tokens per step", [quarters, ", quarter by quarter"]), ("warm part", judged)]
    return Section("Warm-up of the n-gram cache", [Table(rows)])


def _drafter(total: DrafterTotal) -> Cell:
    text: list[Cell] = [
        f"{total.accepted:,} of {total.drafted:,} accepted, in {counted(total.drafts, 'draft')}; ",
        counted(total.calls, "call"),
    ]
    if isinstance(total.draft_ms, Known):
        text += [" took ", in_ms(total.draft_ms)]
    if isinstance(total.accept_length, Known):
        text += ["; length ", Shown(total.accept_length, ".2f")]
    return text


def _bucket(bucket: Bucket) -> Cell:
    steps = "" if bucket.tokens_per_step.interval else f" ({counted(bucket.request_steps, 'step')})"
    tokens = Shown(bucket.tokens_per_step, ".2f", with_interval=True, note=steps)
    return [span(bucket.low, bucket.high), ": ", tokens]


def _by_request(each: ByRequest) -> Cell:
    text = (
        f"median {each.median:.2f} of {each.requests:,} requests, 10th percentile {each.p10:.2f}, "
        f"90th {each.p90:.2f}"
    )
    if isinstance(each.share_below_break_even, Absent):
        return text
    return [text, "; ", Shown(each.share_below_break_even, ".0%", " are below break-even", PROSE)]
