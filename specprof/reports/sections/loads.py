"""tok/s, latency and speed-up at each load that was seen."""

from __future__ import annotations

from collections.abc import Sequence

from specprof.analysis.measure.against_plain.loads import AtLoad
from specprof.analysis.report import Report
from specprof.explain.figures import SIGNS
from specprof.model.figure import Absent, Known
from specprof.reports.document import Cell, Overflow, Section, Shown, Table, TableColumn, TableRow

WIDTHS = {"batch": 6, "of time": 8, "tokens/step": 12, "ms/token": 9, "tok/s": 9}
COLUMNS = [TableColumn(name, width, gap=1, is_flush_right=True) for name, width in WIDTHS.items()]
SPEEDUP = TableColumn("speed-up", gap=2)


def by_load(report: Report) -> Section:
    return table_of(report.by_load) if len(report.by_load) > 1 else Section()


def table_of(loads: Sequence[AtLoad], title: str = "By load") -> Section:
    rows = list(map(_row, loads))
    if any(cell.figure.is_estimate for row in rows for cell in row if isinstance(cell, Shown)):
        title += " (~ marks an estimate)"
    if any(isinstance(load.speedup, Known) for load in loads):
        return Section(title, [Table(rows, [*COLUMNS, SPEEDUP], Overflow.RUNS_ON)])
    return Section(title, [Table([row[:-1] for row in rows], COLUMNS, Overflow.RUNS_ON)])


def _row(load: AtLoad) -> TableRow:
    styled = (
        (load.batch, ".1f"),
        (load.time_share, ".0%"),
        (load.tokens_per_step, ".2f"),
        (load.token_ms, ".1f"),
        (load.tokens_per_s, ".1f"),
    )
    cells: list[Cell] = [
        "-" if isinstance(figure, Absent) else Shown(figure, style, notation=SIGNS)
        for figure, style in styled
    ]
    return [*cells, Shown(load.speedup, ".2f", "x", SIGNS, with_interval=True)]
