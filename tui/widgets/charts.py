"""Bars and columns, in characters."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np
from rich.text import Text

from specprof.analysis.arrays import Floats
from specprof.analysis.series.history import History, Slices
from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.model.figure import Figure
from specprof.tui.widgets import marks
from specprof.tui.widgets.page import RULE, Lines, table

UPWARDS = " ▁▂▃▄▅▆▇█"
EIGHTHS = 8
AXIS_COLUMNS = 7
Cell = tuple[str, str]  # a character and its style


class Bar(NamedTuple):
    cells: Sequence[Text | str]  # that stand before it
    length: Figure | None  # None for a row of headings
    colour: str

    @property
    def value(self) -> float:
        return 0 if self.length is None else self.length.value or 0


def runs(cells: Iterable[Cell]) -> Text:
    joined = groupby(cells, key=lambda cell: cell[1])
    return Text.assemble(*(("".join(c for c, _ in run), style) for style, run in joined))


def _meter(bar: Bar, top: float, width: int) -> Text:
    cells = round(min(max(bar.value / top, 0.0), 1.0) * width)
    is_estimate = bar.length is not None and bar.length.is_estimate
    return Text(("▒" if is_estimate else "▆") * cells, bar.colour)


def bars(rows: Sequence[Bar], width: int, top: float | None = None) -> Lines:
    """On one scale, from zero."""
    top = top or max((row.value for row in rows), default=0) or 1
    return [
        Text.assemble(line, " ", _meter(row, top, width - line.cell_len - 1))
        for row, line in zip(rows, table([row.cells for row in rows]), strict=True)
    ]


def stacked_bar(
    shares: Mapping[str, float], width: int, has_colour: bool, labels: Mapping[str, Sequence[str]]
) -> Text:
    """Each part holds the first of its `labels` that fits. Without any, the bar is thin."""
    pieces, filled, reached = [], 0, 0.0
    for part, share in shares.items():
        reached += share
        cells = max(round(min(reached, 1) * width) - filled, 0)
        label = next((f" {t} " for t in labels.get(part, ()) if len(t) + 4 <= cells), "")
        (pattern, style), before = (
            marks.cell(part, has_colour, not labels),
            (cells - len(label)) // 2,
        )
        if label:
            pieces += [(pattern * before, style), (label, marks.ink(part) * has_colour)]
        pieces.append((pattern * (cells - len(label) - before * bool(label)), style))
        filled += cells
    return Text.assemble(*pieces)


def columns(
    series: Slices, width: int, height: int, colour: str, level: float | None = None
) -> Lines:
    """From zero. A dashed line marks `level`."""
    values = np.nan_to_num(series.at(max(width - AXIS_COLUMNS, 1)).values)
    top = max(float(values.max()), level or 0) or 1
    eighths = np.rint(values / top * height * EIGHTHS).astype(int)
    level_row = None if level is None else min(int(level / top * height), height - 1)

    def cell(filled: int, row: int) -> Cell:
        if row != level_row or 0 < filled < EIGHTHS:
            return UPWARDS[filled], colour
        return "╌", f"{colour} reverse" if filled else ""

    rows = [
        runs(cell(filled, row) for filled in (eighths - row * EIGHTHS).clip(0, EIGHTHS).tolist())
        for row in range(height)
    ]
    return _with_axis(rows, top)


def stacked_columns(history: History, width: int, height: int, has_colour: bool) -> Lines:
    points = max(width - AXIS_COLUMNS, 1)
    steps_ms = np.nan_to_num(history.step_ms.at(points).values)
    parts = [*history.parts_ms, UNMEASURED]
    times_ms = [np.nan_to_num(series.at(points).values) for series in history.parts_ms.values()]
    times_ms.append(np.maximum(steps_ms - sum(times_ms), 0))
    top = float(steps_ms.max()) or 1
    ends = np.rint(np.cumsum(times_ms, axis=0) / top * height * EIGHTHS)
    rows = []
    for row in range(height):
        filled = np.diff((ends - row * EIGHTHS).clip(0, EIGHTHS), axis=0, prepend=0)
        rows.append(runs(_stacked_cells(filled, parts, has_colour)))
    return _with_axis(rows, top)


def _stacked_cells(eighths: Floats, parts: list[str], has_colour: bool) -> Iterable[Cell]:
    """A cell has room for its two largest parts in colour, and for one pattern without."""
    largest, second = np.argsort(-eighths, axis=0, kind="stable")[[0, min(1, len(parts) - 1)]]
    for own, first, other in zip(eighths.T.tolist(), largest, second, strict=True):
        total, (lower, upper) = int(sum(own)), sorted((first, other))
        if not has_colour:
            yield marks.cell(parts[first], False) if total >= EIGHTHS / 2 else (" ", "")
        elif total < EIGHTHS:
            yield UPWARDS[total], marks.COLOURS[parts[first]]
        elif own[first] == EIGHTHS:
            yield marks.cell(parts[first], True)
        else:
            block = UPWARDS[round(EIGHTHS * own[lower] / (own[lower] + own[upper]))]
            yield block, f"{marks.COLOURS[parts[lower]]} on {marks.COLOURS[parts[upper]]}"


def _with_axis(rows_upwards: Lines, top: float) -> Lines:
    labels = {0: "0", len(rows_upwards) - 1: short_number(top)}
    return [
        Text.assemble(
            labels.get(at, "").rjust(AXIS_COLUMNS - 1), ("┤" if at in labels else "│", RULE), row
        )
        for at, row in enumerate(rows_upwards)
    ][::-1]


def short_number(value: float) -> str:
    if value >= 100_000:
        return f"{value / 1000:.0f}k"
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def over(history: History) -> str:
    """The stretch that a chart covers, to follow its title."""
    return "over time" if history.span_s is None else f"over {duration(history.span_s)}"


def duration(seconds: float) -> str:
    if seconds >= 120:
        return f"{seconds / 60:.0f} min"
    return f"{seconds:.0f} s" if seconds >= 9.95 else f"{seconds:.1f} s"
