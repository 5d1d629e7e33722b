"""The first screen: what limits tok/s, and the figures behind that."""

from __future__ import annotations

from functools import partial

from rich.text import Text

from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.predict.what_if import CAUSES
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.explain.explanation import explain
from specprof.model.figure import Absent, unless_absent
from specprof.model.reasons import Why
from specprof.reports import kernel_wording, wording
from specprof.tui.tabs.findings import GAINS, gains
from specprof.tui.tabs.proposer import OFF, by_position, over_time
from specprof.tui.tabs.tab import Tab
from specprof.tui.widgets import charts, headline, marks, panels, step_budget
from specprof.tui.widgets.charts import Bar
from specprof.tui.widgets.page import RULE, Lines, Page, Section, fitted, paragraphs, wrapped

FEWEST_VERDICT_ROWS, FEWEST_CHART_ROWS, ROOMY_CHART_ROWS = 3, 3, 6
LIST_ROWS = len(CAUSES)


class Overview(Tab):
    title = "Overview"

    def draw(self, data: DashboardData, page: Page) -> Lines:
        report = data.report
        figures = [
            *headline.draw(data, page),
            *step_budget.draw(report, page),
            *page.row(*(_gain_section(report, cause) for cause in wording.SIDE_BY_SIDE)),
        ]
        free_rows = page.height - len(figures) - page.frame_rows
        top = _verdict(report, page, max(free_rows - FEWEST_CHART_ROWS, FEWEST_VERDICT_ROWS))
        rows = max(free_rows - len(top), FEWEST_CHART_ROWS)
        if not report.budget.steps and (traced := kernel_wording.trace_rows(report)):
            texts = (Text.assemble((f"{name}: ", "bold"), text) for name, text in traced)
            totals = paragraphs(texts, page.inner_width)
            return [*top, *figures, *page.box("in all of the traces", totals)]
        if rows < ROOMY_CHART_ROWS + LIST_ROWS + page.frame_rows:
            bottom = page.row(_budgets(data, page, rows), by_position(report, rows))
            return [*top, *figures, *bottom]
        lists = page.row(
            by_position(report, LIST_ROWS),
            Section(GAINS, partial(gains, report)),
        )
        rows -= len(lists)
        return [
            *top,
            *figures,
            *page.row(_budgets(data, page, rows), _rates(data, rows)),
            *lists,
        ]


def _verdict(report: Report, page: Page, most_rows: int) -> Lines:
    limit = report.verdict.limit.upper()
    badge = Text(f" {limit if limit == 'HEALTHY' else f'LIMIT: {limit}'} ", "bold reverse")
    # The badge is not wrapped, since that would take its spaces.
    text = Text.assemble("#" * badge.cell_len, " ", panels.verdict(report))
    lines = wrapped(text, max(page.inner_width, badge.cell_len))
    lines[0] = Text.assemble(badge, lines[0][badge.cell_len :])
    if page.is_roomy:
        for finding in explain(report).findings[:1]:
            advice = Text.assemble((f"What to do ({finding.cause}): ", "bold"), finding.advice)
            lines += wrapped(advice, page.inner_width)
    most_rows -= page.frame_rows * page.is_roomy
    if len(lines) > most_rows > 0:
        lines, more = lines[:most_rows], " … (all in tab 6)"
        kept = wrapped(lines[-1], max(page.inner_width - len(more), 1))[0]
        lines[-1] = Text.assemble(kept, marks.absent(more))
    return page.box("verdict", lines) if page.is_roomy else page.loose(lines)


def _gain_section(report: Report, cause: str) -> Section:
    def draw(width: int) -> Lines:
        price = report.what_if[cause]
        if isinstance(price, Absent):
            if price.reason.code is Why.SPECULATION_IS_OFF:
                return [marks.absent(OFF)]
            is_above = _lacks_its_figure(report, cause)
            return marks.how_to_get("", "see above" if is_above else price.reason, width)
        pair = [p for each in wording.SIDE_BY_SIDE if (p := unless_absent(report.what_if[each]))]
        # So that the two bars are to one scale.
        figure = fitted(_gain(price), max(_gain(each).cell_len for each in pair))
        bar = Bar([figure], price.gain - 1, marks.CAUSE_COLOURS[cause])
        top = max(1.0, *(each.gain.value - 1 for each in pair))
        return [
            *charts.bars([bar], width, top),
            *wrapped(Text(wording.assumption(report, cause)), width),
        ]

    return Section(f"gain from a good {cause}", draw)


def _gain(price: WhatIf) -> Text:
    """Its marks cover the new rate."""
    rate = price.tokens_per_s.value
    to = "" if rate is None else f", to {rate:.1f} tok/s"
    return Text.assemble(
        marks.bold(marks.number(price.gain, ".2f", "x")), (to, marks.ESTIMATE_STYLE)
    )


def _lacks_its_figure(report: Report, cause: str) -> bool:
    if cause == "proposer":
        return not report.acceptance.is_measured
    return isinstance(report.budget.parts_ms["transfer"], Absent)


def _budgets(data: DashboardData, page: Page, rows: int) -> Section:
    history = data.history

    if not history.step_ms.is_known:
        return over_time(data, rows)

    def draw(width: int) -> Lines:
        if not history.parts_ms:
            return charts.columns(history.step_ms, width, rows, RULE)
        return charts.stacked_columns(history, width, rows, page.has_colour)

    budget = data.report.budget
    name = marks.titled("step budget", budget.step_ms, *budget.parts_ms.values())
    return Section(f"{name} {charts.over(history)}, in ms", draw)


def _rates(data: DashboardData, rows: int) -> Section:
    history, plain = data.history, data.plain_tokens_per_s.value

    def draw(width: int) -> Lines:
        if not history.tokens_per_s.is_known:
            return [marks.absent()]
        return charts.columns(history.tokens_per_s, width, rows, panels.ACCEPTED_COLOUR, plain)

    title = f"{marks.titled('tok/s', history.tokens_per_s.whole)} {charts.over(history)}"
    legend = marks.titled("plain", data.plain_tokens_per_s)
    return Section(f"{title} (╌ {legend})" if plain else title, draw)
