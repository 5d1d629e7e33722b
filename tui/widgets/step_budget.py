"""The mean decode step as one stacked bar, with its legend."""

from __future__ import annotations

from rich.text import Text

from specprof.analysis.report import Report
from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.explain.figures import NOT_MEASURED, SIGNS, shown, shown_ms
from specprof.model.figure import Absent, Known, derived
from specprof.reports import wording
from specprof.tui.widgets import charts, marks
from specprof.tui.widgets.page import Lines, Page, fitted, wrapped

LEGEND_COLUMNS = 25
# What is named as not measured, where a part is absent.
MEASURED_AS = {"transfer": "collectives", "rank_wait": "rank wait"}


def draw(report: Report, page: Page) -> Lines:
    budget, rows, width = report.budget, wording.budget_rows(report), page.inner_width
    if isinstance(budget.step_ms, Absent):
        printed = ", ".join(f"{row.name} {shown_ms(row.ms, SIGNS)}" for row in rows.values())
        lines = [Text(printed)] if printed else []
        why = marks.how_to_get("step time and tok/s", budget.step_ms.reason, width)
        return page.box("step budget", lines + why)
    known = {part: row.share for part, row in rows.items() if isinstance(row.share, Known)}
    step, verify_ms = marks.number(budget.step_ms, ".2f", " ms"), budget.parts_ms["verify"]
    if not known and isinstance(verify_ms, Absent):
        return page.box(f"step budget: {step}", marks.how_to_get("parts", verify_ms.reason, width))
    if len(known) < len(rows):
        rest = max(1 - sum(share.value for share in known.values()), 0)
        known[UNMEASURED] = derived(rest, *(-share for share in known.values()))
    shares = {part: share.value for part, share in known.items()}
    labels = {part: _labels(part, share) for part, share in known.items()}
    entries = [_entry(part, row, page.has_colour) for part, row in rows.items()]
    across = next(count for count in (6, 3, 2, 1) if count * LEGEND_COLUMNS <= width or count == 1)
    lines = [
        charts.stacked_bar(shares, width, page.has_colour, labels),
        *[Text()] * page.is_roomy,
        *(
            Text.assemble(*(fitted(entry, width // across) for entry in entries[at : at + across]))
            for at in range(0, len(entries), across)
        ),
        *_traced_parts(report, width),
        *_origins(report, width),
    ]
    return page.box(f"step budget: {step}", lines)


def _labels(part: str, share: Known) -> list[str]:
    percent = shown(share, ".0%", notation=SIGNS)
    name = NOT_MEASURED if part == UNMEASURED else marks.part_name(part)
    return [f"{name} {percent}", percent]


def _entry(part: str, row: wording.BudgetRow, has_colour: bool) -> Text:
    if isinstance(row.ms, Absent):
        return marks.absent(f"   {row.name} {NOT_MEASURED}")
    time = marks.bold(marks.milliseconds(row.ms))
    return Text.assemble(marks.legend([part], has_colour), " ", time)


def _traced_parts(report: Report, width: int) -> Lines:
    texts = [
        Text.assemble(f"{row.name} in {part} ", marks.milliseconds(row.ms))
        for part, row in wording.traced_parts(report).items()
    ]
    return wrapped(Text(", ").join(texts), width) if texts else []


def _origins(report: Report, width: int) -> Lines:
    """How to get the first absent part, and where the estimates come from."""
    absent = [(part, ms) for part, ms in report.budget.parts_ms.items() if isinstance(ms, Absent)]
    lines = []
    for part, ms in absent[:1]:
        lines += marks.how_to_get(MEASURED_AS.get(part, part), ms.reason, width)
    if origin := marks.parts_origin(report):
        lines += marks.estimated_from(*origin, width)
    return lines
