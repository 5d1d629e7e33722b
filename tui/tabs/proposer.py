"""The proposer's tab: how much is accepted, when, and under which load."""

from __future__ import annotations

from functools import partial

from rich.text import Text

from specprof.analysis.measure.breakdown import Breakdown, Bucket
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.explain.figures import within
from specprof.explain.reasons import counted, explained
from specprof.model.figure import Absent, Known, unless_absent
from specprof.model.reasons import Why
from specprof.reports import diagnosis_wording, wording
from specprof.tui.tabs.tab import Tab
from specprof.tui.widgets import charts, marks
from specprof.tui.widgets.charts import Bar
from specprof.tui.widgets.page import Lines, Page, Section, paragraphs, wrapped
from specprof.tui.widgets.panels import ACCEPTED_COLOUR

OFF = explained(Why.SPECULATION_IS_OFF())
TOTALS = ("tokens_per_step", "accept_length", "coverage")
FEWEST_CHART_ROWS, MOST_CHART_ROWS = 4, 16


class Proposer(Tab):
    title = "Proposer"

    def draw(self, data: DashboardData, page: Page) -> Lines:
        report, parts = data.report, data.report.breakdown
        if not report.acceptance.speculating:
            text = (
                f"{OFF.capitalize()}. `specprof replay` tells what an n-gram proposer would earn."
            )
            return page.box("proposer", wrapped(Text(text), page.inner_width))
        if not report.acceptance.is_measured:
            reason = report.seen.lacking("accepted").reason
            return page.box("proposer", marks.how_to_get("acceptance", reason, page.inner_width))

        top = page.box("proposer", _totals(report, page.inner_width))
        if isinstance(parts, Absent):
            title = "warm-up, by context, by batch and by request"
            bottom = page.box(title, marks.how_to_get("", parts.reason, page.inner_width))
        else:

            def by(title: str, buckets: list[Bucket] | Absent) -> Section:
                return Section(title, partial(_buckets, parts, buckets, page.is_roomy))

            bottom = [
                *page.row(
                    by("warm-up, by tokens generated", parts.by_progress),
                    by("by context length", parts.by_context),
                ),
                *page.row(
                    by("by batch size", parts.by_batch),
                    Section("by request", partial(_by_request, report)),
                ),
            ]
        bottom += page.box("drafters", _drafters(report, page.inner_width))
        rows = page.height - len(top) - len(bottom) - page.frame_rows
        rows = min(max(rows, FEWEST_CHART_ROWS), MOST_CHART_ROWS)
        middle = page.row(
            over_time(data, rows),
            by_position(report, rows),
        )
        return [*top, *middle, *bottom]


def by_position(report: Report, most_rows: int) -> Section:
    title = "accepted by position"
    if isinstance(report.acceptance.accept_length, Known):
        title += f", length {_figure(report, 'accept_length')}"
    return Section(title, partial(_positions, report, most_rows))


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
    style = wording.coverage_style(report) if key == "coverage" else ".2f"
    return marks.number(getattr(report.acceptance, key), style)


def _totals(report: Report, width: int) -> Lines:
    counts, line = report.acceptance, Text()
    lines: Lines = []
    for key in TOTALS:
        figure = marks.bold(_figure(report, key))
        line.append(Text.assemble(marks.part_name(key), " ", figure, "   "))
    if isinstance(counts.accepted, Known):
        totals = f"accepted {wording.accepted(report)}"
        lines += [Text(totals)] * (line.cell_len + len(totals) > width)
        line.append(totals * (not lines))
    lines = wrapped(line, width) + lines
    for key in TOTALS:
        if isinstance(total := getattr(counts, key), Absent):
            lines += marks.how_to_get(marks.part_name(key), total.reason, width)
        elif total.estimated_from:
            lines += marks.estimated_from(marks.part_name(key), total.estimated_from, width)
    return lines


def over_time(data: DashboardData, rows: int) -> Section:
    history, report = data.history, data.report
    name, series, level = "tokens a step", history.tokens_per_step, report.break_even.value
    if isinstance(series.whole, Absent) or not series.is_known:
        name, series, level = "accept length", history.accept_length, None

    def draw(width: int) -> Lines:
        if not series.is_known:
            return [marks.absent()]
        chart = charts.columns(series, width, rows - bool(level), ACCEPTED_COLOUR, level)
        legend = Text(f"╌ {marks.titled('break-even', report.break_even)}".rjust(width))
        return [*chart, legend] if level else chart

    return Section(f"{marks.titled(name, series.whole)} {charts.over(history)}", draw)


def _buckets(parts: Breakdown, buckets: list[Bucket] | Absent, is_roomy: bool, width: int) -> Lines:
    """Tokens per step in each, all on one scale."""
    if isinstance(buckets, Absent):
        return marks.how_to_get("", buckets.reason, width)
    rows = []
    for each in buckets:
        name = f"{each.low}" if each.low == each.high else f"{each.low}-{each.high}"
        cells: list[Text | str] = [name, marks.bold(marks.number(each.tokens_per_step, ".2f"))]
        cells += [within(each.tokens_per_step.interval, ".2f").strip()] * is_roomy
        cells.append(counted(each.request_steps, "step"))
        rows.append(Bar(cells, each.tokens_per_step, ACCEPTED_COLOUR))
    kinds = (
        unless_absent(each) or () for each in (parts.by_batch, parts.by_context, parts.by_progress)
    )
    return charts.bars(rows, width, max(b.tokens_per_step.value for kind in kinds for b in kind))


def _by_request(report: Report, width: int) -> Lines:
    rows = dict(diagnosis_wording.tables(report).get("Tokens per step", []))
    if "by request" not in rows:
        return marks.how_to_get("", Why.TOO_FEW_REQUESTS(), width)
    texts = [rows["by request"]]
    texts += [f"All four count {rows['counted over']}."] if "counted over" in rows else []
    return paragraphs(map(Text, texts), width, 0)


def _drafters(report: Report, width: int) -> Lines:
    totals = unless_absent(report.drafters) or {}
    rows = [(name, wording.drafter(total)) for name, total in totals.items()]
    if parts := wording.draft_parts(report):
        rows.append(("in a step", ", ".join(map(" ".join, parts))))
    return paragraphs((Text.assemble((f"{name}: ", "bold"), text) for name, text in rows), width)
