"""`report`, for people: its sections, as text and as a summary to paste into a bug report."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from specprof.analysis.report import Report
from specprof.reports import markdown, text
from specprof.reports.document import Document, Section
from specprof.reports.first_screen import first_screen
from specprof.reports.sections import (
    acceptance,
    budget,
    forecasts,
    hardware,
    headline,
    kernels,
    loads,
    ranks,
    trial,
    verdict,
)

# In the report's order, by the keys with which the summary and the dashboard choose among them.
SECTIONS: dict[str, Callable[[Report], Section]] = {
    "verdict": verdict.verdict,
    "details": verdict.details,
    "headline": headline.headline,
    "budget": budget.step_budget,
    "ranks": ranks.ranks,
    "replicas": ranks.replicas,
    "runs": headline.runs,
    "drafters": acceptance.drafters,
    "burst": kernels.burst,
    "continuous": kernels.continuous,
    "traces": kernels.traces,
    "kernel_classes": kernels.classes,
    "hardware": hardware.from_nvml,
    "link": hardware.from_link,
    "what_ifs": forecasts.what_ifs,
    "other_what_ifs": forecasts.other_what_ifs,
    "trial": trial.trial,
    "by_load": loads.by_load,
    "warm_up": acceptance.warm_up,
    "other_lengths": forecasts.other_lengths,
    "breakdown": acceptance.breakdown,
    "host_functions": budget.host_functions,
    "findings": verdict.findings,
    "estimated": verdict.estimated,
    "not_measured": verdict.not_measured,
    "notes": verdict.notes,
    "settings": headline.settings,
}
IN_SUMMARY = (
    *("verdict", "details", "headline", "budget", "what_ifs", "by_load", "warm_up", "findings"),
    *("trial", "ranks", "replicas", "continuous", "host_functions", "link", "runs"),
    *("estimated", "not_measured", "notes", "settings"),
)


def report_document(report: Report) -> Document:
    return Document([replace(build(report), key=key) for key, build in SECTIONS.items()])


def as_text(report: Report, is_full: bool = False) -> str:
    document = report_document(report)
    return text.render(
        document if is_full else first_screen(report, document), text.terminal_width()
    )


def as_markdown(report: Report) -> str:
    return markdown.render(report_document(report).summary(IN_SUMMARY))
