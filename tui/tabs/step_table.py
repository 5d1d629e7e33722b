"""The rows of the steps' tab, with as many columns as fit."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from specprof.analysis.measure.budget import BUDGET_PARTS
from specprof.analysis.series.step_list import KINDS, StepList
from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.tui.widgets import charts
from specprof.tui.widgets.page import Lines, Page

FEWEST_BAR_COLUMNS, WIDE_COLUMNS = 10, 140


class Column(NamedTuple):
    title: str
    style: str
    need: int  # those with the highest go first where the terminal is narrow


COLUMNS = {
    "step": Column("step", ".0f", 0),
    "window": Column("window", ".0f", 0),
    "at_s": Column("at s", ".2f", 5),
    "kind": Column("kind", "", 1),
    "batch": Column("batch", ".0f", 1),
    "running": Column("running", ".0f", 1),
    "waiting": Column("waiting", ".0f", 4),
    "context_tokens": Column("context", ".0f", 6),
    "drafted": Column("drafted", ".0f", 2),
    "accepted": Column("accepted", ".0f", 0),
    "delivered": Column("delivered", ".0f", 7),
    "accept_length": Column("accept length", ".2f", 0),
    "accept_rate": Column("accepted", ".0%", 2),
    "tokens_per_step": Column("tok/step", ".2f", 1),
    "step_ms": Column("time", ".2f", 0),
    "draft": Column("draft", ".2f", 1),
    "verify": Column("verify", ".2f", 1),
    "transfer": Column("transfer", ".2f", 1),
    "rank_wait": Column("wait", ".2f", 1),
    "sample": Column("sample", ".2f", 4),
    "host": Column("host", ".2f", 3),
}


def draw(steps: StepList, rows: NDArray[np.intp], sorted_by: str, arrow: str, page: Page) -> Lines:
    """The heading, and then the rows."""
    gap = 1 + (page.width >= WIDE_COLUMNS)
    widths = {
        name: gap + max(len(COLUMNS[name].title) + (name == sorted_by), _widest(steps, name))
        for name in steps.largest
    }
    for name in sorted(widths, key=lambda name: -COLUMNS[name].need):
        if sum(widths.values()) + 1 > page.inner_width and name != sorted_by:
            del widths[name]
    cells = {
        name: [
            _figure(steps, name, float(steps.columns[name][row]), steps.is_estimate(name, row))
            for row in rows.tolist()
        ]
        for name in widths
    }
    heading = Text(" ")
    for name, width in widths.items():
        title = arrow * (name == sorted_by) + COLUMNS[name].title
        heading.append(title.rjust(width), "bold")
        heading.stylize("underline", len(heading) - len(title) * (name == sorted_by), len(heading))
    lines = [
        Text(" " + "".join(cells[name][at].rjust(width) for name, width in widths.items()))
        for at in range(len(rows))
    ]
    room = page.inner_width - heading.cell_len - 2
    if room >= FEWEST_BAR_COLUMNS and "step_ms" in cells and steps.has_single_steps:
        for line, bar in zip(lines, _bars(steps, rows, room, page.has_colour), strict=True):
            line.append(Text.assemble("  ", bar))
    return [heading, *lines]


def _widest(steps: StepList, name: str) -> int:
    if name == "kind":
        return max(map(len, KINDS))
    return len(_figure(steps, name, steps.largest[name], name in steps.estimated))


def _figure(steps: StepList, name: str, value: float, is_estimate: bool) -> str:
    if math.isnan(value):
        return "-"
    if name == "kind":
        return KINDS[int(value)]
    mark = steps.bounds.get(name, "") + "~" * is_estimate
    return f"{mark}{value:{COLUMNS[name].style}}"


def _bars(steps: StepList, rows: NDArray[np.intp], width: int, has_colour: bool) -> Lines:
    """The longest step on the screen fills the width."""
    steps_ms = np.nan_to_num(steps.columns["step_ms"][rows])
    parts = [name for name in BUDGET_PARTS if name in steps.columns]
    times_ms = [np.nan_to_num(steps.columns[name][rows]) for name in parts]
    times_ms.append(np.maximum(steps_ms - sum(times_ms), 0))
    shares = np.transpose(times_ms) / (steps_ms.max() or 1)
    return [
        charts.stacked_bar(dict(zip([*parts, UNMEASURED], row, strict=True)), width, has_colour, {})
        for row in shares.tolist()
    ]
