"""tok/s against plain decoding, beside tokens per step against break-even."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.explain.names import BASELINE_ORIGINS
from specprof.model.figure import Absent, Bound, Figure, Known
from specprof.tui.widgets import charts, marks
from specprof.tui.widgets.charts import Bar
from specprof.tui.widgets.page import RULE, Lines, Page, Section, table
from specprof.tui.widgets.panels import ACCEPTED_COLOUR


def draw(data: DashboardData, page: Page) -> Lines:
    report, plain = data.report, data.plain_tokens_per_s
    budget, acceptance = report.budget, report.acceptance
    tokens, title, steps_title = acceptance.tokens_per_step, "tok/s", "tokens per step"
    if isinstance(tokens, Absent) and isinstance(acceptance.accept_length, Known):
        tokens = acceptance.accept_length.bounded(Bound.AT_MOST)
        steps_title += ", from accept length"
    rates = [_bar("now", budget.tokens_per_s, ".1f", ACCEPTED_COLOUR)]
    steps = [_bar("now", tokens, ".2f", ACCEPTED_COLOUR)]
    if acceptance.speculating:
        rates.append(_bar("plain", plain, ".1f", RULE))
        steps.append(_bar("break-even", report.break_even, ".2f", RULE))
        if isinstance(report.speedup, Known):
            title += f": {marks.number(report.speedup, '.2f')}x plain decoding"
    if page.is_roomy and budget.tokens_per_s_per_request.value:
        each, batch = (
            marks.number(f, ".1f") for f in (budget.tokens_per_s_per_request, budget.batch)
        )
        title += f" ({each} a request, at batch {batch})"
    notes = islice(_origins(report, page.inner_width), None if page.is_roomy else 1)
    return [
        *page.row(
            Section(title, partial(_compared, rates)),
            Section(steps_title, partial(_compared, steps)),
        ),
        *page.loose([line for note in notes for line in note]),
    ]


def _bar(name: str, figure: Figure, style: str, colour: str) -> Bar:
    text = marks.number(figure, style)
    return Bar([name, marks.bold(text) if name == "now" else text], figure, colour)


def _compared(rows: list[Bar], width: int) -> Lines:
    """A bar alone would say nothing."""
    if len(rows) > 1 and all(isinstance(row.length, Known) for row in rows):
        return charts.bars(rows, width)
    return table([row.cells for row in rows])


def _origins(report: Report, width: int) -> Iterator[Lines]:
    """A note for each figure that is not simply measured, the most needed first."""
    rate, baseline = report.budget.tokens_per_s, report.baseline
    if not report.budget.steps:
        return  # the step budget says why
    if isinstance(rate, Absent):
        yield marks.how_to_get("tok/s", rate.reason, width)
    if isinstance(baseline, Absent) and report.acceptance.speculating:
        yield marks.how_to_get("plain", baseline.reason, width)
    for name, figure in (("tok/s", rate), ("tokens per step", report.acceptance.tokens_per_step)):
        if figure.estimated_from:
            yield marks.estimated_from(name, figure.estimated_from, width)
    if not isinstance(baseline, Absent) and baseline.speedup.is_estimate:
        origin = f"{BASELINE_ORIGINS[baseline.origin]}; --baseline RECORDING measures it"
        yield marks.estimated_from("plain", origin, width)
