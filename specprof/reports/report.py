"""`report`, for people: its sections, as text and as a summary to paste into a bug report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from specprof.analysis.report import Report
from specprof.reports import markdown, text
from specprof.reports.document import Document, Section
from specprof.reports.sections import (
    acceptance,
    budget,
    forecasts,
    hardware,
    headline,
    kernels,
    ranks,
    verdict,
)

# In the report's order: each section's key, what builds it, and its place in the summary, if any.
SECTIONS: list[tuple[str, Callable[[Report], Section], int | None]] = [
    ("verdict", verdict.verdict, 1),
    ("headline", headline.headline, 2),
    ("budget", budget.step_budget, 3),
    ("ranks", ranks.ranks, 6),
    ("replicas", ranks.replicas, 7),
    ("runs", headline.runs, 11),
    ("drafters", acceptance.drafters, None),
    ("burst", kernels.burst, None),
    ("continuous", kernels.continuous, 8),
    ("traces", kernels.traces, None),
    ("kernel_classes", kernels.classes, None),
    ("hardware", hardware.from_nvml, None),
    ("link", hardware.from_link, 10),
    ("what_ifs", forecasts.what_ifs, 4),
    ("other_what_ifs", forecasts.other_what_ifs, None),
    ("other_settings", forecasts.other_settings, None),
    ("breakdown", acceptance.breakdown, None),
    ("by_load", acceptance.by_load, None),
    ("host_functions", budget.host_functions, 9),
    ("findings", verdict.findings, 5),
    ("estimated", verdict.estimated, 12),
    ("not_measured", verdict.not_measured, 13),
    ("notes", verdict.notes, 14),
    ("settings", headline.settings, 15),
]


def report_document(report: Report) -> Document:
    return Document(
        [replace(build(report), key=key, place_in_summary=place) for key, build, place in SECTIONS]
    )


def as_text(report: Report) -> str:
    return text.render(report_document(report))


def as_markdown(report: Report) -> str:
    return markdown.render(report_document(report).summary())
