"""The first screen: what limits tok/s, and the figures behind that."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import islice

from rich.text import Text

from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.predict.what_if import CAUSES
from specprof.analysis.report import Report
from specprof.analysis.series.dashboard_data import DashboardData
from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.explain import caveats
from specprof.explain.explanation import explain
from specprof.explain.figures import NOT_MEASURED, SIGNS, shown, shown_ms
from specprof.explain.names import BASELINE_ORIGINS
from specprof.model.figure import Absent, Bound, Figure, Known, unless_absent
from specprof.model.reasons import Why
from specprof.reports.document import Document
from specprof.reports.sections.budget import TimeShare, step_parts, traced_parts
from specprof.reports.sections.forecasts import SIDE_BY_SIDE, assumption
from specprof.tui.drawing import charts, marks
from specprof.tui.drawing.area import GREY, Area, Lines, Panel, fitted, table, wrapped
from specprof.tui.drawing.charts import Bar
from specprof.tui.drawing.marks import ACCEPTED_COLOUR
from specprof.tui.tabs.findings import GAINS, gains, verdict
from specprof.tui.tabs.proposer import OFF, by_position, over_time
from specprof.tui.tabs.tab import Tab

FEWEST_VERDICT_ROWS, FEWEST_CHART_ROWS, ROOMY_CHART_ROWS = 3, 3, 6
LIST_ROWS = len(CAUSES)
LEGEND_COLUMNS = 25
# What is named as not measured, where a part is absent.
MEASURED_AS = {"transfer": "collectives", "rank_wait": "rank wait"}


class OverviewTab(Tab):
    title = "Overview"

    def draw(self, data: DashboardData, document: Document, area: Area) -> Lines:
        report = data.report
        figures = [
            *_headline(data, area),
            *step_budget(report, area),
            *area.beside(*(_gain_panel(report, cause) for cause in SIDE_BY_SIDE)),
        ]
        free_rows = area.height - len(figures) - area.border_rows
        top = _verdict(report, area, max(free_rows - FEWEST_CHART_ROWS, FEWEST_VERDICT_ROWS))
        rows = max(free_rows - len(top), FEWEST_CHART_ROWS)
        if not report.budget.steps and (traced := document["traces"].rows()):
            return [*top, *figures, *area.labelled_box("in all of the traces", traced)]
        if rows < ROOMY_CHART_ROWS + LIST_ROWS + area.border_rows:
            bottom = area.beside(_budgets(data, area, rows), by_position(report, rows))
            return [*top, *figures, *bottom]
        lists = area.beside(by_position(report, LIST_ROWS), Panel(GAINS, partial(gains, report)))
        rows -= len(lists)
        over_steps = area.beside(_budgets(data, area, rows), _rates(data, rows))
        return [*top, *figures, *over_steps, *lists]


def _verdict(report: Report, area: Area, most_rows: int) -> Lines:
    limit = report.verdict.limit.upper()
    badge = Text(f" {limit if limit == 'HEALTHY' else f'LIMIT: {limit}'} ", "bold reverse")
    # The badge is not wrapped, since that would take its spaces.
    text = Text.assemble("#" * badge.cell_len, " ", verdict(report))
    lines = wrapped(text, max(area.inner_width, badge.cell_len))
    lines[0] = Text.assemble(badge, lines[0][badge.cell_len :])
    if area.is_roomy:
        for finding in explain(report).findings[:1]:
            advice = Text.assemble((f"What to do ({finding.cause}): ", "bold"), finding.advice)
            lines += wrapped(advice, area.inner_width)
        most_rows -= area.border_rows
    if len(lines) > most_rows > 0:
        lines, more = lines[:most_rows], " … (all in tab 6)"
        kept = wrapped(lines[-1], max(area.inner_width - len(more), 1))[0]
        lines[-1] = Text.assemble(kept, marks.absent(more))
    return area.box("verdict", lines) if area.is_roomy else area.loose(lines)


def _headline(data: DashboardData, area: Area) -> Lines:
    """tok/s against plain decoding, beside tokens per step against break-even."""
    report, plain = data.report, data.plain_tokens_per_s
    budget, acceptance = report.budget, report.acceptance
    tokens, title, steps_title = acceptance.tokens_per_step, "tok/s", "tokens per step"
    if isinstance(tokens, Absent) and isinstance(acceptance.accept_length, Known):
        tokens = acceptance.accept_length.bounded(Bound.AT_MOST)
        steps_title += ", from accept length"
    rates = [_headline_bar("now", budget.tokens_per_s, ".1f", ACCEPTED_COLOUR)]
    steps = [_headline_bar("now", tokens, ".2f", ACCEPTED_COLOUR)]
    if acceptance.speculating:
        rates.append(_headline_bar("plain", plain, ".1f", GREY))
        steps.append(_headline_bar("break-even", report.break_even, ".2f", GREY))
        if isinstance(report.speedup, Known):
            title += f": {marks.number(report.speedup, '.2f')}x plain decoding"
    if area.is_roomy and budget.tokens_per_s_per_request.value:
        each, batch = (
            marks.number(f, ".1f") for f in (budget.tokens_per_s_per_request, budget.batch)
        )
        title += f" ({each} a request, at batch {batch})"
    notes = islice(_headline_notes(report, area.inner_width), None if area.is_roomy else 1)
    return [
        *area.beside(
            Panel(title, partial(_compared, rates)),
            Panel(steps_title, partial(_compared, steps)),
        ),
        *area.loose([line for note in notes for line in note]),
    ]


def _headline_bar(name: str, figure: Figure, style: str, colour: str) -> Bar:
    text = marks.number(figure, style)
    return Bar([name, marks.bold(text) if name == "now" else text], figure, colour)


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
        why = marks.how_to_get("step time and tok/s", budget.step_ms.reason, width)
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
    across = next(count for count in (6, 3, 2, 1) if count * LEGEND_COLUMNS <= width or count == 1)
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
            is_above = _lacks_its_figure(report, cause)
            return marks.how_to_get("", "see above" if is_above else price.reason, width)
        pair = [p for each in SIDE_BY_SIDE if (p := unless_absent(report.what_if[each]))]
        # So that the two bars are to one scale.
        figure = fitted(_gain(price), max(_gain(each).cell_len for each in pair))
        bar = Bar([figure], price.gain - 1, marks.CAUSE_COLOURS[cause])
        top = max(1.0, *(each.gain.value - 1 for each in pair))
        return charts.bars([bar], width, top) + wrapped(Text(assumption(report, cause)), width)

    return Panel(f"gain from a good {cause}", draw)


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
    history, plain = data.history, data.plain_tokens_per_s.value
    draw = partial(charts.columns, history.tokens_per_s, rows, ACCEPTED_COLOUR, plain)
    title = f"{marks.titled('tok/s', history.tokens_per_s.whole)} {charts.over(history)}"
    legend = marks.titled("plain", data.plain_tokens_per_s)
    return Panel(f"{title} (╌ {legend})" if plain else title, draw)
