"""The sections that are all words: the verdict, the findings, and what qualifies the figures."""

from __future__ import annotations

from specprof.analysis.report import Report
from specprof.explain import caveats
from specprof.explain.explanation import explain
from specprof.model.figure import unless_absent
from specprof.model.reasons import Why
from specprof.reports.document import (
    Bullets,
    Paragraph,
    Section,
    Table,
    TableColumn,
    joined,
    with_flags,
)
from specprof.reports.sections.budget import traced_parts
from specprof.reports.sections.headline import OVERHEAD

LABELS = ("Helping:", "Limit:", "Action:")  # of the three lines, in every view
COLUMNS = (TableColumn(width=len(LABELS[0])), TableColumn(gap=1))


def verdict(report: Report) -> Section:
    helping, limit, action = explain(report).answer
    lines = list(zip(LABELS, (helping, limit, with_flags(action)), strict=True))
    in_brief = Section(blocks=[Bullets([joined(" ", line) for line in lines])])
    return Section(blocks=[Table(lines, COLUMNS)], in_brief=in_brief)


def details(report: Report) -> Section:
    text = explain(report).details
    return Section(blocks=[Paragraph(text, wraps=True)] if text else [])


def findings(report: Report) -> Section:
    found = explain(report).findings
    whole = [
        (f"{f.cause}: {f.evidence}. ", with_flags(f"{f.advice} {f.confirm}".strip())) for f in found
    ]
    brief = [(f"{f.cause}: {f.evidence}. ", with_flags(f.advice)) for f in found]
    return Section("Findings", [Bullets(whole)], Section("Findings", [Bullets(brief)]))


def estimated(report: Report) -> Section:
    """The budget marks its own parts."""
    origins = caveats.estimates(report)
    for part in traced_parts(report).values():
        if part.ms.estimated_from:
            origins[part.name] = part.ms.estimated_from
    if (cost := unless_absent(report.probe_cost)) and cost.share.estimated_from:
        origins[OVERHEAD] = cost.share.estimated_from
    in_verdict = (Why.DRAFT_FREE_STEPS(), report.seen.timed.collectives_origin)
    others = {key: origin for key, origin in origins.items() if origin not in in_verdict}
    return Section("Estimated", [Bullets(caveats.by_reason(others, "from "))])


def not_measured(report: Report) -> Section:
    return Section("Not measured", [Bullets(caveats.by_reason(caveats.gaps(report)))])


def notes(report: Report) -> Section:
    return Section("Notes", [Bullets(explain(report).notes)])
