"""The sections that are all words: the verdict, the findings, and what qualifies the figures."""

from __future__ import annotations

from specprof.analysis.report import Report
from specprof.explain import caveats
from specprof.explain.explanation import explain
from specprof.model.reasons import Why
from specprof.reports.document import Bullets, Paragraph, Section
from specprof.reports.sections.budget import traced_parts


def verdict(report: Report) -> Section:
    return Section(blocks=[Paragraph(explain(report).summary, is_stressed=True)])


def findings(report: Report) -> Section:
    found = explain(report).findings
    whole = [f"{f.cause}: {f.evidence}. {f.advice} {f.confirm}".strip() for f in found]
    brief = [f"{f.cause}: {f.evidence}" for f in found]
    return Section("Findings", [Bullets(whole)], Section("Findings", [Bullets(brief)]))


def estimated(report: Report) -> Section:
    """The budget marks its own parts."""
    origins = caveats.estimates(report)
    for part in traced_parts(report).values():
        if part.ms.estimated_from:
            origins[part.name] = part.ms.estimated_from
    in_verdict = (Why.DRAFT_FREE_STEPS(), report.seen.timed.collectives_origin)
    others = {key: origin for key, origin in origins.items() if origin not in in_verdict}
    return Section("Estimated", [Bullets(caveats.by_reason(others, "from "))])


def not_measured(report: Report) -> Section:
    return Section("Not measured", [Bullets(caveats.by_reason(caveats.gaps(report)))])


def notes(report: Report) -> Section:
    return Section("Notes", [Bullets(explain(report).notes)])
