"""`specprof tune`, for people and for programs."""

from __future__ import annotations

from typing import Any

from specprof.analysis.tuning.next_run import Purpose, next_run
from specprof.analysis.tuning.table import Cell, TunedLoad, Tuning
from specprof.explain import tuning as words
from specprof.explain.figures import SIGNS
from specprof.model.figure import Absent, Figure, Known
from specprof.reports import text
from specprof.reports.document import (
    Bullets,
    Document,
    Overflow,
    Section,
    Shown,
    Table,
    TableColumn,
    TableRow,
    with_flags,
)
from specprof.reports.json_marks import fields_of, with_marks

TOOL = "specprof tune"
ANSWER_COLUMNS = (TableColumn(width=len("Flags:")), TableColumn(gap=1))
LENGTH, RATE, LATENCY, FIRST_TOKEN = (
    TableColumn(name, width, gap=1, is_flush_right=True)
    for name, width in {"length": 7, "tok/s": 9, "ms/token": 9, "first token": 12}.items()
)
SPEEDUP, SOURCE = TableColumn("speed-up", 19, gap=2), TableColumn("from", gap=2)
SOURCES = {None: "predicted", "run": "measured", "url": "recording"}
MARKS = "~ marks an estimate. Square brackets hold a 95% range."


def tuning_document(tuning: Tuning) -> Document:
    words.check_usable(tuning)
    answer = words.answer(tuning, next_run(tuning))
    lines: list[TableRow] = [("" if at else "Best:", line) for at, line in enumerate(answer.best)]
    lines += [("Flags:", with_flags(answer.flags)), ("Next:", answer.next_run)]
    return Document(
        [
            Section(
                blocks=[Table(lines, ANSWER_COLUMNS, Overflow.WRAPS_BETWEEN_WORDS)], key="verdict"
            ),
            *map(_table, tuning.loads),
            Section("Notes", [Bullets([MARKS, *map(with_flags, words.notes(tuning))])]),
        ]
    )


def tuning_text(tuning: Tuning) -> str:
    return text.render(tuning_document(tuning), text.terminal_width())


def tuning_html(tuning: Tuning) -> str:
    from specprof.reports.html import tuning_page  # matplotlib is slow to load

    return tuning_page(tuning, tuning_document(tuning))


def tuning_json(tuning: Tuning) -> dict[str, Any]:
    words.check_usable(tuning)
    facts, run = tuning.facts, next_run(tuning)
    answer = words.answer(tuning, run)
    tree = {
        "tool": TOOL,
        "schema": 1,
        "engine": {"name": facts.engine, **fields_of(facts, "version", "method", "model")},
        "answer": answer._asdict(),
        "best": [
            _cell(tuned, tuned.best) | {"flags": words.flags_for(tuning, tuned.best.k)}
            for tuned in tuning.loads
        ],
        "next_run": run
        and fields_of(run, "k", "batch") | {"is_worthwhile": run.purpose is not Purpose.LITTLE},
        "cells": [_cell(tuned, cell) for tuned in tuning.loads for cell in tuned.cells],
        "notes": list(words.notes(tuning)),
    }
    return with_marks(tree)


def _cell(tuned: TunedLoad, cell: Cell) -> dict[str, Any]:
    return {
        "k": cell.k,
        "batch": tuned.load.batch,
        **fields_of(cell, "tokens_per_s", "speedup"),
        "speedup_range": cell.speedup.interval,
        "tokens_per_s_range": cell.tokens_per_s.interval,
        **fields_of(cell, "token_ms", "first_token_ms", "source"),
        "is_estimate": cell.source is None,
    }


def _table(tuned: TunedLoad) -> Section:
    columns = [LENGTH, RATE, LATENCY]
    if any(isinstance(cell.first_token_ms, Known) for cell in tuned.cells):
        columns.append(FIRST_TOKEN)
    has_plain = 0 in tuned.load.measured
    columns += [SPEEDUP if has_plain else SPEEDUP._replace(heading="tok/s range"), SOURCE]
    rows = [_row(tuned, cell, FIRST_TOKEN in columns) for cell in tuned.cells]
    table = Table(rows, columns, Overflow.RUNS_ON)
    return Section(f"At {words.named_load(tuned)}", [table], key="lengths")


def _row(tuned: TunedLoad, cell: Cell, with_first_token: bool) -> TableRow:
    def number(figure: Figure, style: str, unit: str = "") -> Shown | str:
        return "-" if isinstance(figure, Absent) else Shown(figure, style, unit, SIGNS)

    doubt: Shown | str = Shown(cell.speedup, ".2f", "x", SIGNS, with_interval=True)
    if isinstance(cell.speedup, Absent):
        ends = cell.tokens_per_s.interval
        doubt = "[{:.1f}, {:.1f}]".format(*ends) if ends else ""
    return [
        str(cell.k or "off"),
        number(cell.tokens_per_s, ".1f"),
        number(cell.token_ms, ".1f"),
        *[number(cell.first_token_ms, ".0f", " ms")] * with_first_token,
        doubt,
        SOURCES.get(cell.source, cell.source or "") + ", best" * (cell is tuned.best),
    ]
