"""Where the mean decode step goes, and what Python does in its host time."""

from __future__ import annotations

from typing import NamedTuple

from specprof.analysis.predict.pricing import NOTICEABLE_SHARE
from specprof.analysis.report import Report
from specprof.explain.figures import BRIEF, IN_TABLE, PROSE, SIGNS, UNDER_HEADING
from specprof.explain.sources import timed_extent
from specprof.model.figure import Absent, Figure, Known, unless_absent
from specprof.reports.document import (
    Bullets,
    Cell,
    Meter,
    Overflow,
    Section,
    Shown,
    Table,
    TableColumn,
    TableRow,
    in_ms,
    joined,
)

BAR_WIDTH = 30
COLUMNS = (
    TableColumn(width=18, gap=2),
    TableColumn(width=12, is_flush_right=True),
    TableColumn(width=5, is_flush_right=True),
    TableColumn(gap=2),
)
COLUMNS_IN_BRIEF = (TableColumn("Part of a decode step"), TableColumn("Time"))


class TimeShare(NamedTuple):
    name: str
    ms: Figure
    share: Figure  # of the whole

    def row(self, says_measured: bool = False) -> TableRow:
        """For COLUMNS, whose last one says whether the time is an estimate."""
        time, mark = in_ms(self.ms, IN_TABLE), "estimate  " if self.ms.is_estimate else ""
        if isinstance(self.share, Absent):
            return self.name, time, "", mark
        percent = Shown(self.share.bounded(None), ".0%", notation=IN_TABLE if mark else SIGNS)
        if says_measured:
            mark = mark or "measured  "
        return self.name, time, percent, [mark, Meter(self.share.value, BAR_WIDTH, "#")]

    def row_in_brief(self) -> TableRow:
        time: list[Cell] = [in_ms(self.ms, IN_TABLE)]
        if isinstance(self.share, Known):
            notation = IN_TABLE if self.ms.is_estimate else PROSE
            time += [" (", Shown(self.share.bounded(None), ".0%", notation=notation), ")"]
        return self.name, [time, ", estimate"] if self.ms.is_estimate else time


def step_budget(report: Report) -> Section:
    budget, parts, inside = report.budget, list(step_parts(report).values()), traced_parts(report)
    in_brief = _in_brief(report, parts, inside)
    if not budget.steps:
        return Section("Parts of a step", [times([part.row() for part in parts])], in_brief)
    if not report.source.has_single_steps and all(isinstance(p.ms, Absent) for p in parts):
        parts = [parts[0]._replace(name="its parts")]
    has_estimates = any(part.ms.is_estimate for part in (*parts, *inside.values()))
    rows = []
    for part in parts:
        rows.append(part.row(has_estimates))
        if part.name == "draft":
            rows += [(f"  {name}", time) for name, time in draft_parts(report)]
        if inner := inside.get(part.name):
            rows.append(inner._replace(name=f"  {inner.name}").row(has_estimates))
    step = Shown(budget.step_ms, ".2f", " ms")
    title = "Step budget: ", step, f", the mean of {timed_extent(report)}"
    graphs = Table(graph_modes(report), key="graphs")
    return Section(title, [times(rows), graphs], in_brief)


def _in_brief(report: Report, parts: list[TimeShare], inside: dict[str, TimeShare]) -> Section:
    rows = []
    for part in parts:
        rows.append(part.row_in_brief())
        if inner := inside.get(part.name):
            rows.append(inner._replace(name=f"{inner.name} in {part.name}").row_in_brief())
    if report.budget.steps:
        rows.append(("whole step", in_ms(report.budget.step_ms)))
    return Section(blocks=[Table(rows, COLUMNS_IN_BRIEF)])


def times(rows: list[TableRow]) -> Table:
    return Table(rows, COLUMNS, Overflow.RUNS_ON)


def step_parts(report: Report) -> dict[str, TimeShare]:
    """Where no step is timed, only the phases that the engine printed."""
    budget = report.budget
    return {
        part: TimeShare(part.replace("_", " "), ms, budget.share_of_step(ms))
        for part, ms in budget.parts_ms.items()
        if budget.steps or isinstance(ms, Known)
    }


def traced_parts(report: Report) -> dict[str, TimeShare]:
    """The GPU's idle time in a phase and its busy time between them, by the part that holds it.

    What is too short to matter is left out.
    """
    budget = report.budget
    found = {
        p: TimeShare("GPU idle", t, budget.share_of_step(t)) for p, t in budget.idle_ms.items()
    }
    busy_ms = budget.host_busy_ms
    found["host"] = TimeShare("GPU busy", busy_ms, budget.share_of_step(busy_ms))
    return {p: each for p, each in found.items() if (each.share.value or 0) >= NOTICEABLE_SHARE}


def draft_parts(report: Report) -> list[TableRow]:
    """The two parts of the draft phase, where it has catch-up."""
    budget = report.budget
    if isinstance(budget.catch_up_ms, Absent):
        return []
    return [
        ("proposing", in_ms(budget.draft_without_catch_up_ms)),
        ("catch-up", in_ms(budget.catch_up_ms)),
    ]


def graph_modes(report: Report) -> list[TableRow]:
    shares = (report.graph_modes or {}).items()
    modes = [Shown(share, ".0%", f" {mode}", BRIEF) for mode, share in shares]
    return [("graphs", joined(", ", modes))] if modes else []


def host_functions(report: Report) -> Section:
    functions = unless_absent(report.host_functions)
    if functions is None:
        return Section()
    rows: list[TableRow] = []
    for each in functions.top:
        caller = f", from {each.caller}" if each.caller else ""
        share = Shown(each.share, ".0%", notation=UNDER_HEADING)
        rows.append((share, f"{each.name} ({each.file}){caller}"))
    title = f"Host time (estimated from {functions.samples:,} py-spy samples)"
    brief = Bullets([joined(" ", row) for row in rows])
    return Section(title, [Table(rows)], Section("Host time, estimated by py-spy", [brief]))
