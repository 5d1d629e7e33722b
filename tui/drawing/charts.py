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
from specprof.tui.drawing import marks
from specprof.tui.drawing.area import GREY, Lines, table

UPWARDS = " ▁▂▃▄▅▆▇█"
EIGHTHS = 8
AXIS_COLUMNS = 7
Character = tuple[str, str]  # with its style


class Bar(NamedTuple):
    cells: Sequence[Text | str]  # that stand before it
    length: Figure | None  # None for a row of headings
    colour: str

    @property
    def value(self) -> float:
        return 0 if self.length is None else self.length.value or 0


def runs(cells: Iterable[Character]) -> Text:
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
        (pattern, style), free = marks.cell(part, has_colour, not labels), cells - len(label)
        if label:
            pieces += [
                (pattern * (free // 2), style),
                (label, marks.ink(part) if has_colour else ""),
            ]
            free -= free // 2
        pieces.append((pattern * free, style))
        filled += cells
    return Text.assemble(*pieces)


def columns(series: Slices, height: int, colour: str, level: float | None, width: int) -> Lines:
    """From zero. A dashed line marks `level`."""
    if not series.is_known:
        return [marks.absent()]
    values = np.nan_to_num(series.at(max(width - AXIS_COLUMNS, 1)).values)
    top = max(float(values.max()), level or 0) or 1
    eighths = np.rint(values / top * height * EIGHTHS).astype(int)
    level_row = None if level is None else min(int(level / top * height), height - 1)

    def cell(filled: int, row: int) -> Character:
        if row != level_row or 0 < filled < EIGHTHS:
            return UPWARDS[filled], colour
        return "╌", f"{colour} reverse" if filled else ""

    rows = [
        runs(cell(filled, row) for filled in (eighths - row * EIGHTHS).clip(0, EIGHTHS).tolist())
        for row in range(height)
    ]
    return _with_axis(rows, top)


def stacked_columns(history: History, height: int, has_colour: bool, width: int) -> Lines:
    points = max(width - AXIS_COLUMNS, 1)
    steps_ms = np.nan_to_num(history.step_ms.at(points).values)
    times_ms = with_rest(steps_ms, {p: ms.at(points).values for p, ms in history.parts_ms.items()})
    top = float(steps_ms.max()) or 1
    ends = np.rint(np.cumsum(list(times_ms.values()), axis=0) / top * height * EIGHTHS)
    rows = []
    for row in range(height):
        filled = np.diff((ends - row * EIGHTHS).clip(0, EIGHTHS), axis=0, prepend=0)
        rows.append(runs(_stacked_cells(filled, list(times_ms), has_colour)))
    return _with_axis(rows, top)


def with_rest(steps_ms: Floats, parts_ms: Mapping[str, Floats]) -> dict[str, Floats]:
    """What to stack for each step: its parts, and the gap up to its whole time."""
    known_ms = {part: np.nan_to_num(ms) for part, ms in parts_ms.items()}
    return known_ms | {UNMEASURED: np.maximum(steps_ms - sum(known_ms.values()), 0)}


def _stacked_cells(eighths: Floats, parts: list[str], has_colour: bool) -> Iterable[Character]:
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
    labels = {0: "0", len(rows_upwards) - 1: _short_number(top)}
    return [
        Text.assemble(
            labels.get(at, "").rjust(AXIS_COLUMNS - 1), ("┤" if at in labels else "│", GREY), row
        )
        for at, row in enumerate(rows_upwards)
    ][::-1]


def _short_number(value: float) -> str:
    if value >= 100_000:
        return f"{value / 1000:.0f}k"
    return f"{value:.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def over(history: History) -> str:
    """The stretch that a chart covers, to follow its title."""
    seconds = history.span_s
    if seconds is None:
        return "over time"
    if seconds >= 120:
        return f"over {seconds / 60:.0f} min"
    return f"over {seconds:.0f} s" if seconds >= 9.95 else f"over {seconds:.1f} s"
