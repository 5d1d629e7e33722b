"""tok/s against plain decoding, beside tokens per step against break-even."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

from rich.text import Text

from specprof.analysis.diagnose.verdict import ORIGINS
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.tui.widgets import charts, marks
from specprof.tui.widgets.charts import Bar
from specprof.tui.widgets.page import RULE, Lines, Page, Section, table
from specprof.tui.widgets.panels import ACCEPTED_COLOUR


def draw(data: DashboardData, page: Page) -> Lines:
    report, plain = data.report, data.plain_tokens_per_s
    budget, baseline, estimated = report.budget, report.baseline, report.estimated
    rate = budget.tokens_per_s if budget else None
    tokens = report.acceptance.tokens_per_step
    rates = [_bar("now", rate, ".1f", ACCEPTED_COLOUR, "tokens_per_s" in estimated)]
    steps = [_bar("now", tokens, ".2f", ACCEPTED_COLOUR, "tokens_per_step" in estimated)]
    title, steps_title = "tok/s", "tokens per step"
    if tokens is None and (length := report.acceptance.accept_length) is not None:
        figure = Text.assemble("≤", marks.number(length, ".2f", "accept_length" in estimated))
        steps = [Bar(["now", marks.bold(figure)], length, ACCEPTED_COLOUR)]
        steps_title += ", from accept length"
    if report.acceptance.speculating:
        is_estimate = baseline is not None and (baseline.is_estimate or "speedup" in estimated)
        break_even = baseline.break_even if baseline else None
        rates.append(_bar("plain", plain, ".1f", RULE, is_estimate))
        steps.append(_bar("break-even", break_even, ".2f", RULE, is_estimate))
        if baseline is not None:
            title += f": {marks.number(baseline.speedup, '.2f', is_estimate)}x plain decoding"
    if page.is_roomy and budget and budget.tokens_per_s_per_request:
        each = marks.number(budget.tokens_per_s_per_request, ".1f", "tokens_per_s" in estimated)
        title += f" ({each} a request, at batch {budget.batch:.1f})"
    notes = islice(_origins(report, page.inner_width), None if page.is_roomy else 1)
    return [
        *page.row(
            Section(title, partial(_compared, rates)),
            Section(steps_title, partial(_compared, steps)),
        ),
        *page.loose([line for note in notes for line in note]),
    ]


def _bar(name: str, value: float | None, style: str, colour: str, is_estimate: bool) -> Bar:
    figure = marks.number(value, style, is_estimate)
    return Bar([name, marks.bold(figure) if name == "now" else figure], value, colour, is_estimate)


def _compared(rows: list[Bar], width: int) -> Lines:
    """A bar alone would say nothing."""
    if len(rows) > 1 and all(row.value is not None for row in rows):
        return charts.bars(rows, width)
    return table([row.cells for row in rows])


def _origins(report: Report, width: int) -> Iterator[Lines]:
    """A note for each figure that is not simply measured, the most needed first."""
    gaps, baseline = report.not_measured, report.baseline
    if report.budget is None:
        return  # the step budget says why
    if report.budget.tokens_per_s is None:
        yield marks.how_to_get("tok/s", gaps.get("tokens_per_s", ""), width)
    if baseline is None and "speedup" in gaps:
        yield marks.how_to_get("plain", gaps["speedup"], width)
    for key, name in (("tokens_per_s", "tok/s"), ("tokens_per_step", "tokens per step")):
        if key in report.estimated:
            yield marks.estimated_from(name, report.estimated[key], width)
    if baseline is not None and baseline.is_estimate:
        origin = f"{ORIGINS[baseline.origin]}; --baseline RECORDING measures it"
        yield marks.estimated_from("plain", origin, width)
