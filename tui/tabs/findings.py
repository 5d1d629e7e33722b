"""The findings' tab: the whole verdict, the advice, and all that qualifies the figures."""

from __future__ import annotations

from rich.text import Text

from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.explain.explanation import explain
from specprof.explain.figures import NOT_MEASURED
from specprof.explain.finding import Finding
from specprof.explain.reasons import explained
from specprof.model.figure import Known
from specprof.reports import wording
from specprof.reports.diagnosis_wording import host_rows, run_rows
from specprof.tui.tabs.tab import Tab
from specprof.tui.widgets import charts, marks, panels
from specprof.tui.widgets.charts import Bar
from specprof.tui.widgets.page import Lines, Page, paragraphs, wrapped

GAINS = "gain if one part were good"
LABEL_COLUMNS = 10
ASSUMPTION_FROM_COLUMNS = 110


class Findings(Tab):
    title = "Findings"

    def draw(self, data: DashboardData, page: Page) -> Lines:
        report, width = data.report, page.inner_width
        lines = page.box("verdict", wrapped(panels.verdict(report), width))
        for number, finding in enumerate(explain(report).findings, 1):
            lines += page.box(f"{number}. {finding.cause}", _finding(finding, width))
        host = [Text(" ".join(row)) for row in host_rows(report)]
        kernels = [Text(f"{name}: {text}") for name, text in panels.kernel_rows(report) if text]
        runs = [Text.assemble((f"{name}: ", "bold"), text) for name, text in run_rows(report)]
        estimates = list(map(marks.estimate, wording.estimates(report)))
        if origin := marks.parts_origin(report):
            estimates.append(marks.estimate(f"{origin[0]}: from {explained(origin[1])}"))
        if report.speedup.is_estimate:
            estimates.append(marks.estimate(f"speed-up: {wording.speedup(report)}"))
        sections = {
            GAINS: gains(report, width),
            "runs": paragraphs(runs, width),
            "host time, estimated from py-spy's samples": paragraphs(host, width),
            "kernels": paragraphs(kernels, width),
            "estimated": paragraphs(estimates, width),
            NOT_MEASURED: paragraphs(map(marks.absent, wording.gaps(report)), width),
            "notes": paragraphs(map(Text, explain(report).notes), width),
        }
        return lines + [line for item in sections.items() for line in page.box(*item)]


def gains(report: Report, width: int) -> Lines:
    """The priced causes, best first."""
    prices, words = report.ranked, explain(report).what_if
    if not prices:
        return [marks.absent()]
    rows, longest = [], max(len(each.assumption) for each in words.values())
    for cause, price in prices.items():
        cells: list[Text | str] = [cause, marks.bold(marks.number(price.gain, ".2f", "x"))]
        if isinstance(price.tokens_per_s, Known):
            cells.append(marks.number(price.tokens_per_s, ".1f", " tok/s"))
        if width >= ASSUMPTION_FROM_COLUMNS:
            cells.append(f"with {words[cause].assumption}".ljust(len("with ") + longest))
        rows.append(Bar(cells, price.gain - 1, marks.CAUSE_COLOURS[cause]))
    return charts.bars(rows, width, max(1.0, *(row.value for row in rows)))


def _finding(finding: Finding, width: int) -> Lines:
    rows = {"evidence": finding.evidence, "advice": finding.advice, "confirm": finding.confirm}
    texts = (
        Text.assemble((name.ljust(LABEL_COLUMNS), "bold"), text)
        for name, text in rows.items()
        if text
    )
    return paragraphs(texts, width, LABEL_COLUMNS)
