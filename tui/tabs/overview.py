"""The first screen: the three lines of the verdict, and the figures behind them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

from rich.text import Text

from specprof.analysis.diagnose.faults import Fault
from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.predict.what_if import CAUSES
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.explain import caveats
from specprof.explain.figures import NOT_MEASURED, SIGNS, shown, shown_ms
from specprof.explain.names import BASELINE_ORIGINS
from specprof.model.figure import Absent, Bound, Figure, Known, unless_absent
from specprof.model.reasons import Why
from specprof.reports.document import Document
from specprof.reports.sections.budget import TimeShare, step_parts, traced_parts
from specprof.reports.sections.forecasts import SIDE_BY_SIDE, assumption
from specprof.tui.drawing import charts, marks, sections
from specprof.tui.drawing.area import GREY, Area, Lines, Panel, fitted, table, wrapped
from specprof.tui.drawing.charts import Bar
from specprof.tui.drawing.marks import ACCEPTED_COLOUR
from specprof.tui.tabs.findings import GAINS, gains
from specprof.tui.tabs.proposer import OFF, by_position, over_time
from specprof.tui.tabs.tab import Tab

FEWEST_CHART_ROWS, ROOMY_CHART_ROWS = 3, 6
LIST_ROWS = len(CAUSES)
# What is named as not measured, where a part is absent.
MEASURED_AS = {"transfer": "collectives", "rank_wait": "rank wait"}


class OverviewTab(Tab):
    title = "Overview"

    def draw(self, data: DashboardData, document: Document, area: Area) -> Lines:
        report = data.report
        # What a small terminal has no room for scrolls off the end, so the most needed comes first.
        lines = [
            *sections.answer(document, area),
            *step_budget(report, area),
            *area.beside(*(_gain_panel(report, cause) for cause in SIDE_BY_SIDE)),
            *_headline(data, area),
        ]
        if not report.budget.steps and (traced := document["traces"].rows()):
            return lines + area.labelled_box("in all of the traces", traced)
        by_load = sections.by_load(document, area)
        if len(lines) + len(by_load) <= area.height:
            lines += by_load
        return lines + _charts(data, area, area.height - len(lines) - area.border_rows)


def _charts(data: DashboardData, area: Area, rows: int) -> Lines:
    """As many as fit in those rows."""
    report = data.report
    if rows < FEWEST_CHART_ROWS:
        return []
    if rows < ROOMY_CHART_ROWS + LIST_ROWS + area.border_rows:
        return area.beside(_budgets(data, area, rows), by_position(report, rows))
    lists = area.beside(by_position(report, LIST_ROWS), Panel(GAINS, partial(gains, report)))
    rows -= len(lists)
    return area.beside(_budgets(data, area, rows), _rates(data, rows)) + lists


def _headline(data: DashboardData, area: Area) -> Lines:
    """tok/s against plain decoding, beside tokens per step against break-even."""
    report, plain = data.report, data.plain_tokens_per_s
    budget, acceptance, warm_up = report.budget, report.acceptance, report.warm_up
    tokens, steps_title = acceptance.tokens_per_step, "tokens per step"
    if isinstance(tokens, Absent) and isinstance(acceptance.accept_length, Known):
        tokens = acceptance.accept_length.bounded(Bound.AT_MOST)
        steps_title += ", from accept length"
    name = "all steps" if warm_up else "now"
    rates = [_headline_bar(name, budget.tokens_per_s, ".1f", ACCEPTED_COLOUR)]
    steps = [_headline_bar(name, tokens, ".2f", ACCEPTED_COLOUR)]
    if warm_up:
        warm_tokens = warm_up.warm_tokens_per_step
        rates.append(_headline_bar("once warm", data.warm_tokens_per_s, ".1f", ACCEPTED_COLOUR))
        steps.append(_headline_bar("once warm", warm_tokens, ".2f", ACCEPTED_COLOUR))
    if acceptance.speculating:
        rates.append(_headline_bar("plain", plain, ".1f", GREY))
        steps.append(_headline_bar("break-even", report.break_even, ".2f", GREY))
    notes = islice(_headline_notes(report, area.inner_width), None if area.is_roomy else 1)
    return [
        *area.beside(
            Panel(_rates_title(report, area), partial(_compared, rates)),
            Panel(steps_title, partial(_compared, steps)),
        ),
        *area.loose([line for note in notes for line in note]),
    ]


def _rates_title(report: Report, area: Area) -> str:
    """The bars must not seem surer than the first of the three lines."""
    budget, title = report.budget, "tok/s"
    if Fault.LOSES_AT_LOAD in report.verdict.faults:
        title += ", all loads mixed"
    elif report.acceptance.speculating and isinstance(report.speedup, Known):
        speedup = f"{marks.number(report.speedup, '.2f')}x plain"
        if report.verdict.pays is None:
            title += ": no sure gain or loss"
        else:
            title += f": {speedup} once warm" if report.warm_up else f": {speedup} decoding"
    if area.is_roomy and budget.tokens_per_s_per_request.value and not report.warm_up:
        each, batch = (
            marks.number(f, ".1f") for f in (budget.tokens_per_s_per_request, budget.batch)
        )
        title += f" ({each} a request, at batch {batch})"
    return title


def _headline_bar(name: str, figure: Figure, style: str, colour: str) -> Bar:
    text = marks.number(figure, style)
    return Bar([name, marks.bold(text) if colour == ACCEPTED_COLOUR else text], figure, colour)


def _compared(rows: list[Bar], width: int) -> Lines:
    """A bar alone would say nothing."""
    if len(rows) > 1 and all(isinstance(row.length, Known) for row in rows):
        return charts.bars(rows, width)
    return table([row.cells for row in rows])


def _headline_notes(report: Report, width: int) -> Iterator[Lines]:
    """A note for each figure that is not simply measured, the most needed first."""
    rate, baseline = report.budget.tokens_per_s, report.baseline
    if not report.budget.steps:
        return  # the step budget says why
    if isinstance(rate, Absent):
        yield marks.how_to_get("tok/s", rate.reason, width)
    if isinstance(baseline, Absent) and report.acceptance.speculating:
        yield marks.how_to_get("plain", baseline.reason, width)
    if not isinstance(baseline, Absent) and isinstance(baseline.break_even, Absent):
        yield marks.how_to_get("break-even", baseline.break_even.reason, width)
    for name, figure in (("tok/s", rate), ("tokens per step", report.acceptance.tokens_per_step)):
        if figure.estimated_from:
            yield marks.estimated_from(name, figure.estimated_from, width)
    if not isinstance(baseline, Absent) and baseline.speedup.is_estimate:
        origin = f"{BASELINE_ORIGINS[baseline.origin]}; --baseline RECORDING measures it"
        yield marks.estimated_from("plain", origin, width)


def step_budget(report: Report, area: Area) -> Lines:
    """The mean decode step as one stacked bar, with its legend."""
    budget, rows, width = report.budget, step_parts(report), area.inner_width
    if isinstance(budget.step_ms, Absent):
        printed = ", ".join(f"{row.name} {shown_ms(row.ms, SIGNS)}" for row in rows.values())
        lines = [Text(printed)] if printed else []
        lacking = "step time and tok/s" if isinstance(budget.tokens_per_s, Absent) else "step time"
        why = marks.how_to_get(lacking, budget.step_ms.reason, width)
        return area.box("step budget", lines + why)
    known = {part: row.share for part, row in rows.items() if isinstance(row.share, Known)}
    step, verify_ms = marks.number(budget.step_ms, ".2f", " ms"), budget.parts_ms["verify"]
    if not known and isinstance(verify_ms, Absent):
        return area.box(f"step budget: {step}", marks.how_to_get("parts", verify_ms.reason, width))
    if len(known) < len(rows):
        known[UNMEASURED] = budget.unmeasured_share
    shares = {part: share.value for part, share in known.items()}
    labels = {part: _labels(part, share) for part, share in known.items()}
    entries = [_entry(part, row, area.has_colour) for part, row in rows.items()]
    widest = max(entry.cell_len for entry in entries)
    across = next((count for count in (6, 3, 2) if count * (widest + 1) <= width), 1)
    lines = [charts.stacked_bar(shares, width, area.has_colour, labels)]
    if area.is_roomy:
        lines.append(Text())
    for at in range(0, len(entries), across):
        lines.append(
            Text.assemble(*(fitted(e, width // across) for e in entries[at : at + across]))
        )
    return area.box(f"step budget: {step}", lines + _budget_notes(report, width))


def _labels(part: str, share: Known) -> list[str]:
    percent = shown(share, ".0%", notation=SIGNS)
    name = NOT_MEASURED if part == UNMEASURED else marks.part_name(part)
    return [f"{name} {percent}", percent]


def _entry(part: str, row: TimeShare, has_colour: bool) -> Text:
    if isinstance(row.ms, Absent):
        return marks.absent(f"   {row.name} {NOT_MEASURED}")
    time = marks.bold(marks.milliseconds(row.ms))
    return Text.assemble(marks.legend([part], has_colour), " ", time)


def _budget_notes(report: Report, width: int) -> Lines:
    """What tracing found, how to get the first absent part, and where the estimates come from."""
    traced = (
        Text.assemble(f"{inner.name} in {part} ", marks.milliseconds(inner.ms))
        for part, inner in traced_parts(report).items()
    )
    lines = wrapped(Text(", ").join(traced), width)
    absent = [(part, ms) for part, ms in report.budget.parts_ms.items() if isinstance(ms, Absent)]
    for part, ms in absent[:1]:
        lines += marks.how_to_get(MEASURED_AS.get(part, part), ms.reason, width)
    if origin := caveats.parts_origin(report.budget):
        lines += marks.estimated_from(*origin, width)
    return lines


def _gain_panel(report: Report, cause: str) -> Panel:
    def draw(width: int) -> Lines:
        price = report.what_if[cause]
        if isinstance(price, Absent):
            if price.reason.code is Why.SPECULATION_IS_OFF:
                return [marks.absent(OFF)]
            has_no_transfer = isinstance(report.budget.parts_ms["transfer"], Absent)
            is_above = cause == "interconnect" and has_no_transfer
            return marks.how_to_get("", "see above" if is_above else price.reason, width)
        pair = [p for each in SIDE_BY_SIDE if (p := unless_absent(report.what_if[each]))]
        # So that the two bars are to one scale.
        figure = fitted(_gain(price), max(_gain(each).cell_len for each in pair))
        bar = Bar([figure], price.gain - 1, marks.CAUSE_COLOURS[cause])
        top = max(1.0, *(each.gain.value - 1 for each in pair))
        return charts.bars([bar], width, top) + wrapped(Text(assumption(report, cause)), width)

    return Panel(f"gain from a good {cause}", draw)


def _gain(price: WhatIf) -> Text:
    """Its bound covers the new rate."""
    gain = marks.bold(marks.number(price.gain, ".2f", "x"))
    if isinstance(price.tokens_per_s, Absent):
        return gain
    rate = marks.number(price.tokens_per_s.bounded(None), ".1f", " tok/s")
    return Text.assemble(gain, ", to ", rate)


def _budgets(data: DashboardData, area: Area, rows: int) -> Panel:
    history = data.history
    if not history.step_ms.is_known:
        return over_time(data, rows)
    budget = data.report.budget
    name = marks.titled("step budget", budget.step_ms, *budget.parts_ms.values())
    title = f"{name} {charts.over(history)}, in ms"
    if not history.parts_ms:
        return Panel(title, partial(charts.columns, history.step_ms, rows, GREY, None))
    return Panel(title, partial(charts.stacked_columns, history, rows, area.has_colour))


def _rates(data: DashboardData, rows: int) -> Panel:
    # One line cannot stand for plain decoding at several loads.
    history = data.history
    plain = data.plain_tokens_per_s.value if len(data.report.by_load) < 2 else None
    draw = partial(charts.columns, history.tokens_per_s, rows, ACCEPTED_COLOUR, plain)
    title = f"{marks.titled('tok/s', history.tokens_per_s.whole)} {charts.over(history)}"
    legend = marks.titled("plain", data.plain_tokens_per_s)
    return Panel(f"{title} (╌ {legend})" if plain else title, draw)
