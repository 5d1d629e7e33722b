"""The proposer's tab: how much is accepted, when, and under which load."""

from __future__ import annotations

from functools import partial

from rich.text import Text

from specprof.analysis.measure.breakdown import Bucket
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.reports import diagnosis_wording, wording
from specprof.tui.tabs.tab import Tab
from specprof.tui.widgets import charts, marks
from specprof.tui.widgets.charts import Bar
from specprof.tui.widgets.page import Lines, Page, Section, paragraphs, wrapped
from specprof.tui.widgets.panels import ACCEPTED_COLOUR

OFF = "speculation is off"
NEEDS_STEPS = "it needs each request's steps, which `specprof attach --pid` records"
NO_DRAFT = "no draft was seen; record for longer"
NOT_TOLD = "this engine does not tell"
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
            reason = _why_no_counts(report)
            return page.box("proposer", marks.how_to_get("acceptance", reason, page.inner_width))

        def by(title: str, buckets: list[Bucket] | None) -> Section:
            return Section(title, partial(_buckets, report, buckets, page.is_roomy))

        top = page.box("proposer", _totals(report, page.inner_width))
        if parts is None:
            reason = NEEDS_STEPS if report.facts.has_windows else NO_DRAFT
            title = "warm-up, by context, by batch and by request"
            bottom = page.box(title, marks.how_to_get("", reason, page.inner_width))
        else:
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
    if report.acceptance.accept_length is not None:
        title += f", length {_figure(report, 'accept_length')}"
    return Section(title, partial(_positions, report, most_rows))


def _positions(report: Report, most_rows: int, width: int) -> Lines:
    acceptance = report.acceptance
    if not acceptance.speculating:
        return [marks.absent(OFF)]
    if not acceptance.by_position:
        reason = report.not_measured.get("accepted_by_position", _why_no_counts(report))
        return marks.how_to_get("", reason, width)
    is_estimate = "accepted_by_position" in report.estimated
    shares = list(enumerate(acceptance.by_position, 1))
    if len(shares) > most_rows:  # the first ones say most, and the last how deep a draft goes
        shares = [*shares[: most_rows - 1], shares[-1]]
    rows = [
        Bar([str(at), marks.number(share, ".0%", is_estimate)], share, ACCEPTED_COLOUR, is_estimate)
        for at, share in shares
    ]
    return charts.bars(rows, width, top=1)


def _why_no_counts(report: Report) -> str:
    usual = NEEDS_STEPS if report.facts.has_windows else NO_DRAFT
    return report.not_measured.get("counts", usual)


def _figure(report: Report, key: str) -> Text:
    value, style = getattr(report.acceptance, key), ".2f"
    if key == "accept_length" and value and report.acceptance.accept_length_is_lower_bound:
        return marks.estimate(f"{value:.2f}", "≥")
    if key == "coverage":
        style = ".1%" if 0 < (value or 0) < 0.1 else ".0%"
    return marks.number(value, style, key in report.estimated)


def _totals(report: Report, width: int) -> Lines:
    counts, line = report.acceptance, Text()
    lines: Lines = []
    for key in TOTALS:
        figure = marks.bold(_figure(report, key))
        line.append(Text.assemble(marks.part_name(key), " ", figure, "   "))
    if counts.accepted is not None:
        totals = f"accepted {wording.accepted(report)}"
        lines += [Text(totals)] * (line.cell_len + len(totals) > width)
        line.append(totals * (not lines))
    lines = wrapped(line, width) + lines
    for key in TOTALS:
        if key in report.estimated:
            lines += marks.estimated_from(marks.part_name(key), report.estimated[key], width)
        elif key in report.not_measured:
            lines += marks.how_to_get(marks.part_name(key), report.not_measured[key], width)
    return lines


def over_time(data: DashboardData, rows: int) -> Section:
    history, report = data.history, data.report
    key, name, series = "tokens_per_step", "tokens a step", history.tokens_per_step
    level = report.baseline.break_even if report.baseline else None
    if report.acceptance.tokens_per_step is None or not series.is_known:
        key, name, series, level = "accept_length", "accept length", history.accept_length, None

    def draw(width: int) -> Lines:
        if not series.is_known:
            return [marks.absent()]
        chart = charts.columns(series, width, rows - bool(level), ACCEPTED_COLOUR, level)
        return chart + [Text("╌ break-even".rjust(width))] * bool(level)

    return Section(f"{'~' * (key in report.estimated)}{name} {charts.over(history)}", draw)


def _buckets(report: Report, buckets: list[Bucket] | None, is_roomy: bool, width: int) -> Lines:
    """Tokens per step in each, all on one scale."""
    parts = report.breakdown
    if not buckets or parts is None:
        return marks.how_to_get("", NOT_TOLD, width)
    rows = []
    for each in buckets:
        name = f"{each.low}" if each.low == each.high else f"{each.low}-{each.high}"
        cells: list[Text | str] = [name, marks.bold(marks.number(each.tokens_per_step, ".2f"))]
        cells += [wording.within(each.interval, ".2f").strip()] * is_roomy
        cells.append(wording.counted(each.request_steps, "step"))
        rows.append(Bar(cells, each.tokens_per_step, ACCEPTED_COLOUR))
    everything = [*parts.by_batch, *(parts.by_context or ()), *(parts.by_progress or ())]
    return charts.bars(rows, width, max(each.tokens_per_step for each in everything))


def _by_request(report: Report, width: int) -> Lines:
    rows = dict(diagnosis_wording.tables(report).get("Tokens per step", []))
    if "by request" not in rows:
        return marks.how_to_get("", "it takes two requests of a few steps", width)
    texts = [rows["by request"]]
    texts += [f"All four count {rows['counted over']}."] if "counted over" in rows else []
    return paragraphs(map(Text, texts), width, 0)


def _drafters(report: Report, width: int) -> Lines:
    rows = [(name, wording.drafter(total)) for name, total in (report.drafters or {}).items()]
    if parts := wording.draft_parts(report):
        rows.append(("in a step", ", ".join(map(" ".join, parts))))
    return paragraphs((Text.assemble((f"{name}: ", "bold"), text) for name, text in rows), width)
