"""The mean decode step as one stacked bar, with its legend."""

from __future__ import annotations

from rich.text import Text

from specprof.analysis.report import Report
from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.reports import wording
from specprof.tui.widgets import charts, marks
from specprof.tui.widgets.page import Lines, Page, fitted, wrapped

LEGEND_COLUMNS = 25
# The keys of `not_measured` that explain a part, where it has none of its own.
EXPLAINED_BY = {
    "transfer": ("collectives",),
    "rank_wait": ("collectives",),
    "host": ("draft", "verify", "sample"),
}


def draw(report: Report, page: Page) -> Lines:
    budget, width = report.budget, page.inner_width
    if budget is None:
        reason = report.not_measured.get("step_ms", "")
        printed = ", ".join(f"{row.name} {row.time}" for row in wording.budget_rows(report))
        lines = [Text(printed)] * bool(printed)
        return page.box(
            "step budget", lines + marks.how_to_get("step time and tok/s", reason, width)
        )
    rows = dict(zip(budget.parts_ms, wording.budget_rows(report), strict=True))
    shares = {part: row.share for part, row in rows.items() if row.share is not None}
    step = marks.number(budget.step_ms, ".2f", "step_ms" in report.estimated, " ms")
    if not shares:
        reason = report.not_measured.get("verify", "")
        return page.box(f"step budget: {step}", marks.how_to_get("parts", reason, width))
    if len(shares) < len(rows):
        shares[UNMEASURED] = max(1 - sum(shares.values()), 0)
    labels = {part: _labels(report, part, share, rows.get(part)) for part, share in shares.items()}
    entries = [_entry(report, part, row, page.has_colour) for part, row in rows.items()]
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


def _labels(report: Report, part: str, share: float, row: wording.BudgetRow | None) -> list[str]:
    bound = _bound_and_time(row)[0] if row else ""
    percent = f"{bound}{'~' * marks.is_estimated(report, part)}{share:.0%}"
    name = wording.NOT_MEASURED if part == UNMEASURED else marks.part_name(part)
    return [f"{name} {percent}", percent]


def _entry(report: Report, part: str, row: wording.BudgetRow, has_colour: bool) -> Text:
    if row.share is None:
        return marks.absent(f"   {row.name} {row.time}")
    bound, time = _bound_and_time(row)
    figure = Text(f"{bound}{time} ms")
    if marks.is_estimated(report, part):
        figure = marks.estimate(f"{time} ms", bound)
    return Text.assemble(marks.legend([part], has_colour), " ", marks.bold(figure))


def _bound_and_time(row: wording.BudgetRow) -> tuple[str, str]:
    bound, _, time = row.time.removesuffix(" ms").rpartition(" ")
    return bound, time


def _traced_parts(report: Report, width: int) -> Lines:
    texts = [
        Text.assemble(
            f"{row.name} in {part} ", marks.estimate(row.time) if row.is_estimate else row.time
        )
        for part, row in wording.traced_parts(report).items()
    ]
    return wrapped(Text(", ").join(texts), width) if texts else []


def _origins(report: Report, width: int) -> Lines:
    """How to get the first absent part, and where the estimates come from."""
    budget, gaps, lines = report.budget, report.not_measured, []
    assert budget is not None
    absent = [part for part, ms in budget.parts_ms.items() if ms is None]
    keys = [key for part in absent for key in (part, *EXPLAINED_BY.get(part, ())) if key in gaps]
    if keys:
        lines += marks.how_to_get(marks.part_name(keys[0]), gaps[keys[0]], width)
    if origin := marks.parts_origin(report):
        lines += marks.estimated_from(*origin, width)
    return lines
