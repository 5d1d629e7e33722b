"""The proposer's tab: how much is accepted, when, and under which load."""

from __future__ import annotations

from functools import partial

from rich.text import Text

from specprof.analysis.diagnose.faults import Fault
from specprof.analysis.measure.breakdown import Breakdown, Bucket
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.explain.figures import span, within
from specprof.explain.reasons import counted, explained
from specprof.model.figure import Absent, Known, unless_absent
from specprof.model.reasons import Why
from specprof.reports.document import Document, Section, joined, plain
from specprof.reports.sections.budget import draft_parts
from specprof.reports.sections.headline import accepted, coverage_style
from specprof.tui.drawing import charts, marks, sections
from specprof.tui.drawing.area import Area, Lines, Panel, paragraphs, wrapped
from specprof.tui.drawing.charts import Bar
from specprof.tui.drawing.marks import ACCEPTED_COLOUR
from specprof.tui.tabs.tab import Tab

OFF = explained(Why.SPECULATION_IS_OFF())
TOTALS = ("tokens_per_step", "accept_length", "coverage")
FEWEST_CHART_ROWS, MOST_CHART_ROWS = 4, 16


class ProposerTab(Tab):
    title = "Proposer"

    def draw(self, data: DashboardData, document: Document, area: Area) -> Lines:
        report, parts = data.report, data.report.breakdown
        if not report.acceptance.speculating:
            text = (
                f"{OFF.capitalize()}. `specprof replay` tells what an n-gram proposer would earn."
            )
            return area.box("proposer", wrapped(Text(text), area.inner_width))
        if not report.acceptance.is_measured:
            reason = report.seen.lacking("accepted").reason
            return area.box("proposer", marks.how_to_get("acceptance", reason, area.inner_width))

        top = area.box("proposer", _totals(report, area.inner_width))
        top += sections.warm_up(document, area)
        if isinstance(parts, Absent):
            title = "by tokens generated, by context, by batch and by request"
            bottom = area.box(title, marks.how_to_get("", parts.reason, area.inner_width))
        else:

            def by(title: str, buckets: list[Bucket] | Absent) -> Panel:
                return Panel(title, partial(_buckets, parts, buckets, area.is_roomy))

            by_progress = by("by tokens generated", parts.by_progress)
            by_request = Panel("by request", partial(_by_request, document["breakdown"]))
            bottom = area.beside(by_progress, by("by context length", parts.by_context))
            bottom += area.beside(by("by batch size", parts.by_batch), by_request)
        drafters = document["drafters"].rows()
        if times := [joined(" ", row) for row in draft_parts(report)]:
            drafters.append(("in a step", joined(", ", times)))
        bottom += area.labelled_box("drafters", drafters)
        rows = area.height - len(top) - len(bottom) - area.border_rows
        rows = min(max(rows, FEWEST_CHART_ROWS), MOST_CHART_ROWS)
        return [*top, *area.beside(over_time(data, rows), by_position(report, rows)), *bottom]


def by_position(report: Report, most_rows: int) -> Panel:
    title, length = "accepted by position", report.acceptance.accept_length
    if isinstance(length, Known):
        if length.bound and length.is_estimate:  # its marks are words, which need the room
            title = "by position"
        title += f", length {_figure(report, 'accept_length')}"
    return Panel(title, partial(_positions, report, most_rows))


def _positions(report: Report, most_rows: int, width: int) -> Lines:
    acceptance = report.acceptance
    if not acceptance.speculating:
        return [marks.absent(OFF)]
    if isinstance(acceptance.by_position, Absent):
        return marks.how_to_get("", acceptance.by_position.reason, width)
    shares = list(enumerate(acceptance.by_position, 1))
    if len(shares) > most_rows:  # the first ones say most, and the last how deep a draft goes
        shares = [*shares[: most_rows - 1], shares[-1]]
    rows = [Bar([str(at), marks.number(each, ".0%")], each, ACCEPTED_COLOUR) for at, each in shares]
    return charts.bars(rows, width, top=1)


def _figure(report: Report, key: str) -> Text:
    style = coverage_style(report.acceptance) if key == "coverage" else ".2f"
    return marks.number(getattr(report.acceptance, key), style)


def _totals(report: Report, width: int) -> Lines:
    counts, line = report.acceptance, Text()
    lines: Lines = []
    for key in TOTALS:
        figure = marks.bold(_figure(report, key))
        line.append(Text.assemble(marks.part_name(key), " ", figure, "   "))
    if isinstance(counts.accepted, Known):
        totals = f"accepted {plain(accepted(counts))}"
        if line.cell_len + len(totals) > width:
            lines.append(Text(totals))
        else:
            line.append(totals)
    lines = wrapped(line, width) + lines
    for key in TOTALS:
        if isinstance(total := getattr(counts, key), Absent):
            lines += marks.how_to_get(marks.part_name(key), total.reason, width)
        elif total.estimated_from:
            lines += marks.estimated_from(marks.part_name(key), total.estimated_from, width)
    return lines


def over_time(data: DashboardData, rows: int) -> Panel:
    history, report = data.history, data.report
    name, series, level = "tokens a step", history.tokens_per_step, report.break_even.value
    if isinstance(series.whole, Absent) or not series.is_known:
        name, series, level = "accept length", history.accept_length, None
    if Fault.LOSES_AT_LOAD in report.verdict.faults:  # each load has its own break-even
        level = None

    def draw(width: int) -> Lines:
        if not level:
            return charts.columns(series, rows, ACCEPTED_COLOUR, level, width)
        legend = Text(f"╌ {marks.titled('break-even', report.break_even)}".rjust(width))
        return [*charts.columns(series, rows - 1, ACCEPTED_COLOUR, level, width), legend]

    return Panel(f"{marks.titled(name, series.whole)} {charts.over(history)}", draw)


def _buckets(parts: Breakdown, buckets: list[Bucket] | Absent, is_roomy: bool, width: int) -> Lines:
    """Tokens per step in each, all on one scale."""
    if isinstance(buckets, Absent):
        return marks.how_to_get("", buckets.reason, width)
    rows = []
    for each in buckets:
        tokens = marks.bold(marks.number(each.tokens_per_step, ".2f"))
        cells: list[Text | str] = [span(each.low, each.high), tokens]
        if is_roomy:
            cells.append(within(each.tokens_per_step.interval, ".2f").strip())
        cells.append(counted(each.request_steps, "step"))
        rows.append(Bar(cells, each.tokens_per_step, ACCEPTED_COLOUR))
    kinds = (
        unless_absent(each) or () for each in (parts.by_batch, parts.by_context, parts.by_progress)
    )
    return charts.bars(rows, width, max(b.tokens_per_step.value for kind in kinds for b in kind))


def _by_request(breakdown: Section, width: int) -> Lines:
    texts = [plain(text) for _, text in breakdown.rows("by_request")]
    if not texts:
        return marks.how_to_get("", Why.TOO_FEW_REQUESTS(), width)
    texts += [f"All four count {plain(steps)}." for _, steps in breakdown.rows("extent")]
    return paragraphs(map(Text, texts), width, 0)
