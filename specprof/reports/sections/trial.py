"""The arms of a trial of draft lengths."""

from __future__ import annotations

from specprof.analysis.measure.trial import Arm, Trial
from specprof.analysis.report import Report
from specprof.explain.figures import SIGNS, ms_style
from specprof.explain.reasons import counted, explained
from specprof.explain.trial import best_length, cautions
from specprof.model.figure import Absent
from specprof.reports.document import (
    Bullets,
    Cell,
    Overflow,
    Section,
    Shown,
    Table,
    TableColumn,
    TableRow,
    with_flags,
)

TITLE = "Trial of draft lengths"
WIDTHS = {"length": 7, "steps": 6, "step ms": 9, "drafting": 9, "tokens/step": 12, "tok/s": 8}
COLUMNS = [
    *(TableColumn(name, width, gap=1, is_flush_right=True) for name, width in WIDTHS.items()),
    TableColumn("against own", gap=2),
]


def trial(report: Report) -> Section:
    found = report.trial
    if found is None:
        return Section()
    if isinstance(found, Absent):
        return Section(TITLE, [Bullets([with_flags(f"not measured: {explained(found.reason)}")])])
    sentences = [best_length(found), *cautions(found, report.facts)]
    rows = [_row(arm, is_own=arm is found.arms[-1]) for arm in found.arms]
    remarks = Bullets(list(map(with_flags, sentences)))
    return Section(_title(found), [Table(rows, COLUMNS, Overflow.RUNS_ON), remarks])


def _title(found: Trial) -> Cell:
    extent = f"{counted(found.rounds, 'round')}, {counted(found.requests, 'request')}"
    legend = "; ~ estimated" if any(arm.tokens_per_s.is_estimate for arm in found.arms) else ""
    return [f"{TITLE} ({extent}, batch ", Shown(found.batch, ".1f"), f"{legend})"]


def _row(arm: Arm, is_own: bool) -> TableRow:
    styled = (
        (arm.step_ms, ms_style(arm.step_ms)),
        (arm.draft_ms, ms_style(arm.step_ms)),
        (arm.tokens_per_step, ".2f"),
        (arm.tokens_per_s, ".1f"),
    )
    cells: list[Cell] = [
        "-" if isinstance(figure, Absent) else Shown(figure, style, notation=SIGNS)
        for figure, style in styled
    ]
    gain: Cell = "own" if is_own else Shown(arm.gain, ".2f", "x", SIGNS, with_interval=True)
    return [str(arm.k), f"{arm.steps:,}", *cells, gain]
