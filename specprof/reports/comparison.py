"""`compare`, for people and for programs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from specprof.analysis.comparison import Comparison
from specprof.analysis.comparison.like_load import LikeLoad, SharedLoad, direction
from specprof.analysis.comparison.shares import Change
from specprof.explain import comparison as words
from specprof.explain.figures import IN_TABLE
from specprof.explain.reasons import as_sentence
from specprof.model.figure import Absent, Figure, Known, unless_absent
from specprof.reports import markdown, text
from specprof.reports.document import (
    Block,
    Bullets,
    Cell,
    Document,
    Paragraph,
    Section,
    Shown,
    Table,
    TableColumn,
    TableRow,
)
from specprof.reports.json_marks import fields_of, with_marks
from specprof.reports.json_report import SCHEMA

TABLE_WIDTH = 80  # in a narrower terminal, a table's last column would have no room
BEYOND_NOISE = "*"


def comparison_json(comparison: Comparison) -> dict[str, Any]:
    like_load, a, b = comparison.like_load, comparison.a, comparison.b
    loads = like_load.by_load if isinstance(like_load, LikeLoad) else []
    tree = {
        "schema": SCHEMA,
        "summary": words.comparison_summary(comparison),
        "like_load": _like_load_json(like_load),
        "by_load": list(map(_load_json, loads)),
        "unshared_batches": comparison.unshared_batches,
        "prediction": _prediction_json(comparison),
        "tokens_per_s": _change_json(comparison.tokens_per_s),
        "step_ms": _change_json(comparison.step_ms),
        "tokens_per_step": {"a": a.acceptance.tokens_per_step, "b": b.acceptance.tokens_per_step},
        "batch": {"a": a.budget.batch, "b": b.budget.batch},
        "parts": {name: _change_json(change) for name, change in comparison.parts.items()},
        "differences": _differences(comparison),
        "notices": list(map(as_sentence, comparison.notices)),
    }
    return with_marks(tree)


def comparison_text(comparison: Comparison) -> str:
    width, texts = text.terminal_width(), []
    for section in _document(comparison).sections:
        has_table = any(isinstance(block, Table) for block in section.blocks)
        texts.append(text.render(Document([section]), max(width, TABLE_WIDTH * has_table)))
    return "\n\n".join(filter(None, texts))


def comparison_markdown(comparison: Comparison) -> str:
    return markdown.render(_document(comparison))


def _ratio_json(ratio: Known, is_beyond_noise: bool) -> dict[str, Any]:
    return {"ratio": ratio, "interval": ratio.interval, "is_beyond_noise": is_beyond_noise}


def _like_load_json(like_load: LikeLoad | Absent) -> dict[str, Any] | Absent:
    if isinstance(like_load, Absent):
        return like_load
    whole = _ratio_json(like_load.ratio, direction(like_load.ratio) != 0)
    return whole | {"differs_by_load": like_load.extremes is not None}


def _load_json(load: SharedLoad) -> dict[str, Any]:
    return {
        "batch": (load.a.batch + load.b.batch) / 2,
        **fields_of(load, "a", "b"),
        **_ratio_json(load.ratio, load.is_beyond_noise),
        **fields_of(load, "weight", "is_well_measured", "by_demand"),
    }


def _prediction_json(comparison: Comparison) -> dict[str, Any] | None:
    prediction, like_load = comparison.prediction, comparison.like_load
    if prediction is None or isinstance(like_load, Absent):
        return None
    return {
        **fields_of(prediction, "change", "ratio"),
        "interval": prediction.ratio.interval,
        "assumption": words.assumption_of(prediction, comparison),
        "measured_ratio": like_load.ratio,
    }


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


def _document(comparison: Comparison) -> Document:
    opening = (words.comparison_summary(comparison), words.predicted_and_got(comparison))
    like_load = unless_absent(comparison.like_load)
    loads = like_load.by_load if like_load else []
    changes = (comparison.tokens_per_s, *comparison.parts.values(), *loads)
    has_mark = any(each.is_beyond_noise for each in changes if not isinstance(each, Absent))
    legend = [
        f"A star ({BEYOND_NOISE}) marks a change that is beyond noise at like load."
    ] * has_mark
    notes = [*legend, *words.unshared_loads(comparison), *map(as_sentence, comparison.notices)]
    return Document(
        [
            *(Section(blocks=[Paragraph(each, wraps=True)]) for each in opening if each),
            Section("Load by load", [_loads_table(comparison, loads)]),
            Section("Over all steps, whatever their load", [_shares_table(comparison)]),
            Section("Settings that differ", [Bullets(_differences(comparison))]),
            Section("Notes", [Bullets(notes)]),
        ]
    )


def _table(rows: list[TableRow], label: str, sides: tuple[str, str], result: str) -> Block:
    figures = (TableColumn(side, width=8, gap=1, is_flush_right=True) for side in sides)
    return Table(rows, [TableColumn(label, width=22, gap=2), *figures, TableColumn(result, gap=3)])


def _row(
    label: str, a: Figure, b: Figure, result: Shown | None = None, is_beyond_noise: bool = False
) -> TableRow:
    last: list[Cell] = [result] if result else []
    if any(each.is_estimate for each in (a, b, *([result.figure] if result else []))):
        last.append(" (est.)" if result else "(est.)")
    if is_beyond_noise:
        last.append(f" {BEYOND_NOISE}")
    sides = (Shown(each, _style(each), notation=IN_TABLE) for each in (a, b))
    return label, *sides, last or "-"


def _style(figure: Figure) -> str:
    return ".0f" if (figure.value or 0) >= 10_000 else ".2f"


def _loads_table(comparison: Comparison, loads: list[SharedLoad]) -> Block:
    has_tokens = isinstance(comparison.tokens_per_s, Change)
    unit, rows = "tok/s" if has_tokens else "ms", []
    for load in loads:
        a, b = (side.tokens_per_s if has_tokens else side.step_ms for side in (load.a, load.b))
        ratio = Shown(load.ratio, ".2f", "x", IN_TABLE, with_interval=True)
        label = words.named_load(load) + ("" if load.is_well_measured else " (little data)")
        rows.append(_row(label, a, b, ratio, load.is_beyond_noise))
    return _table(rows, "batch", (f"A {unit}", f"B {unit}"), "B's speed over A's [95% interval]")


def _shares_table(comparison: Comparison) -> Block:
    step, rate = unless_absent(comparison.step_ms), unless_absent(comparison.tokens_per_s)
    unit = "tok/s" if rate else "ms" if step else "tokens"
    sides = comparison.a, comparison.b
    has_replicas = any(side.budget.busy_replicas > 1 for side in sides)
    labels = {
        # Unlike tokens per step, it counts only the timed steps, and no token past a request's end.
        "acceptance": "acceptance (delivered)" if step else "tokens per step",
        "accept_length": "accept length",
        "batch": "batch of all replicas" if has_replicas else "batch (requests)",
    }
    changes = {
        labels.get(name, f"{name.replace('_', ' ')} (ms)"): change
        for name, change in comparison.parts.items()
    }
    if whole := rate or step:
        changes[f"in all ({unit})"] = whole
    rows = [
        _row(label, change.a, change.b, _effect(change.effect), change.is_beyond_noise)
        for label, change in changes.items()
    ]
    if step and rate:
        rows.append(_row("whole step (ms)", step.a, step.b))
        a, b = (side.acceptance.tokens_per_step for side in sides)
        if isinstance(a, Known) and isinstance(b, Known):
            rows.append(_row("tokens per step", a, b))
    return _table(rows, "", ("A", "B"), f"effect in {unit} [95% interval]")


def _effect(effect: Known) -> Shown:
    numbers = (effect.value, *(effect.interval or ()))
    digits = 0 if max(map(abs, numbers)) >= 100 else 2
    value, *ends = (round(each, digits) + 0.0 for each in numbers)  # so that none prints as -0.00
    tidy = replace(effect, value=value, interval=(ends[0], ends[1]) if ends else None)
    return Shown(tidy, f"+.{digits}f", notation=IN_TABLE, with_interval=True)
