"""The findings' tab: the whole verdict, the advice, and all that qualifies the figures."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from rich.text import Text

from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.explain import caveats
from specprof.explain.explanation import explain
from specprof.explain.figures import NOT_MEASURED
from specprof.explain.finding import Finding
from specprof.explain.reasons import explained
from specprof.model.figure import Known
from specprof.reports.document import Cell, Document, joined, plain
from specprof.reports.sections.forecasts import LEAST_GAIN, SIDE_BY_SIDE
from specprof.reports.sections.headline import OVERHEAD, overhead, speedup
from specprof.reports.sections.kernels import mean_verify
from specprof.tui.drawing import charts, marks, sections
from specprof.tui.drawing.area import Area, Lines, hanging, paragraphs, wrapped
from specprof.tui.drawing.charts import Bar
from specprof.tui.tabs.tab import Tab

GAINS = "gain if one part were good"
LABEL_COLUMNS = 10
ASSUMPTION_FROM_COLUMNS = 110


class FindingsTab(Tab):
    title = "Findings"

    def draw(self, data: DashboardData, document: Document, area: Area) -> Lines:
        report, width = data.report, area.inner_width
        words = explain(report)
        lines = sections.answer(document, area)
        lines += area.box("details", wrapped(Text(words.details), width))
        for number, finding in enumerate(words.findings, 1):
            lines += area.box(f"{number}. {finding.cause}", _finding(finding, width))

        def listed(title: str, items: Iterable[Cell], style: Callable[[str], Text] = Text) -> Lines:
            return area.box(title, paragraphs((style(plain(item)) for item in items), width))

        estimates = document["estimated"].items()
        if origin := caveats.parts_origin(report.budget):
            estimates.append(f"{origin[0]}: from {explained(origin[1])}")
        if report.speedup.is_estimate:
            estimates.append(["speed-up: ", speedup(report)])
        host = (joined(" ", row) for row in document["host_functions"].rows())
        return [
            *lines,
            *area.box(GAINS, gains(report, width)),
            *sections.by_load(document, area),
            *sections.warm_up(document, area),
            *area.labelled_box("runs", document["runs"].rows()),
            *listed("host time, estimated from py-spy's samples", host),
            *listed("kernels", _kernels(report, document)),
            *listed(OVERHEAD, (text for _, text in overhead(report))),
            *listed("estimated", estimates, marks.estimate),
            *listed(NOT_MEASURED, document["not_measured"].items(), marks.absent),
            *listed("notes", document["notes"].items()),
        ]


def gains(report: Report, width: int) -> Lines:
    """The causes that would gain anything, and the pair that is always shown. Best first."""
    if not report.ranked:
        return [marks.absent()]
    prices = {
        cause: price
        for cause, price in report.ranked.items()
        if cause in SIDE_BY_SIDE or price.gain.value >= LEAST_GAIN
    }
    if not prices:
        return [Text("No gain was found in the parts that were measured.")]
    words = explain(report).what_if
    rows, longest = [], max(len(words[cause].assumption) for cause in prices)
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
    return hanging(rows, width, LABEL_COLUMNS)


def _kernels(report: Report, document: Document) -> Iterator[Cell]:
    yield from (joined(": ", row) for row in document["budget"].rows("graphs"))
    for key, lead in (("burst", "burst, "), ("continuous", "continuous, "), ("traces", "")):
        yield from ([lead, joined(": ", row)] for row in document[key].rows())
    classes, by_class = document["kernel_classes"], report.kernels and report.kernels.by_class
    if by_class and classes.rows():
        times = joined(", ", ([name, " ", time] for name, time, *_ in classes.rows()))
        yield ["verify (", mean_verify(report, by_class), "): ", times]
    yield from (["idle inside the phases: ", text] for _, text in classes.rows("idle"))
