"""`compare`, for people and for programs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from specprof.analysis.comparison import Change, Comparison
from specprof.explain.comparison import comparison_summary
from specprof.explain.figures import IN_TABLE
from specprof.explain.reasons import as_sentence
from specprof.model.figure import Absent, Known, unless_absent
from specprof.reports import text
from specprof.reports.document import (
    Bullets,
    Document,
    Overflow,
    Paragraph,
    Section,
    Shown,
    Table,
    TableColumn,
    TableRow,
)
from specprof.reports.json_marks import fields_of, with_marks
from specprof.reports.json_report import SCHEMA

UNITS = {"acceptance": "tokens a step", "accept_length": "tokens", "batch": "requests"}


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    tree = {
        "schema": SCHEMA,
        "tokens_per_s": _change_json(comparison.tokens_per_s),
        "step_ms": _change_json(comparison.step_ms),
        "parts": {name: _change_json(change) for name, change in comparison.parts.items()},
        "differences": _differences(comparison),
        "notices": list(map(as_sentence, comparison.notices)),
    }
    return with_marks(tree)


def comparison_text(comparison: Comparison) -> str:
    step, rate = unless_absent(comparison.step_ms), unless_absent(comparison.tokens_per_s)
    unit = "tok/s" if rate else "ms" if step else "tokens"
    columns = [
        TableColumn(width=27, gap=2),
        *(TableColumn(side, width=10, is_flush_right=True) for side in "AB"),
        TableColumn(f"effect in {unit}, with its 95% interval", width=28, gap=3),
        TableColumn(),
    ]
    rows = [
        _row(f"{name.replace('_', ' ')} ({UNITS.get(name, 'ms')})", change)
        for name, change in comparison.parts.items()
    ]
    if step is not None:
        rows.append(_row(f"in all ({unit})", rate or step))
    if step is not None and rate is not None:
        rows.append(_row("whole step (ms)", step, has_effect=False))
    sections = [
        Section(blocks=[Paragraph(comparison_summary(comparison))]),
        Section(blocks=[Table(rows, columns, Overflow.RUNS_ON)]),
        Section("Settings that differ", [Bullets(_differences(comparison))]),
        Section("Notes", [Bullets(list(map(as_sentence, comparison.notices)))]),
    ]
    return text.render(Document(sections))


def _change_json(change: Change | Absent) -> dict[str, Any] | Absent:
    if isinstance(change, Absent):
        return change
    return {
        **fields_of(change, "a", "b", "effect"),
        "interval": change.effect.interval,
        "is_beyond_noise": change.is_beyond_noise,
        "is_estimate": change.effect.is_estimate,
    }


def _differences(comparison: Comparison) -> list[str]:
    return [f"{name} {a} in A, {b} in B" for name, a, b in comparison.differences]


def _row(label: str, change: Change, has_effect: bool = True) -> TableRow:
    a, b = (Shown(each, ".2f", notation=IN_TABLE) for each in (change.a, change.b))
    effect = Shown(_tidy(change.effect), "+.2f", notation=IN_TABLE, with_interval=True)
    marks = ["estimate"] if change.effect.is_estimate else []
    if has_effect and change.is_beyond_noise:
        marks.append("beyond noise")
    return label, a, b, effect if has_effect else "", ", ".join(marks)


def _tidy(effect: Known) -> Known:
    """So that nothing prints as -0.00."""
    value, *ends = (round(each, 2) + 0.0 for each in (effect.value, *(effect.interval or ())))
    return replace(effect, value=value, interval=(ends[0], ends[1]) if ends else None)
