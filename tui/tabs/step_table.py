"""The rows of the steps' tab, with as many columns as fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from specprof.analysis.measure.step_parts import BUDGET_PARTS
from specprof.analysis.observe.observations import KINDS
from specprof.analysis.series.step_list import StepList
from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.explain.figures import SIGNS, shown
from specprof.model.figure import Absent, Figure
from specprof.tui.widgets import charts
from specprof.tui.widgets.page import Lines, Page

FEWEST_BAR_COLUMNS, WIDE_COLUMNS = 10, 140


class Heading(NamedTuple):
    title: str
    style: str
    need: int  # those with the highest go first where the terminal is narrow


COLUMNS = {
    "step": Heading("step", ".0f", 0),
    "window": Heading("window", ".0f", 0),
    "at_s": Heading("at s", ".2f", 5),
    "kind": Heading("kind", "", 1),
    "batch": Heading("batch", ".0f", 1),
    "running": Heading("running", ".0f", 1),
    "waiting": Heading("waiting", ".0f", 4),
    "context_tokens": Heading("context", ".0f", 6),
    "drafted": Heading("drafted", ".0f", 2),
    "accepted": Heading("accepted", ".0f", 0),
    "delivered": Heading("delivered", ".0f", 7),
    "accept_length": Heading("accept length", ".2f", 0),
    "accept_rate": Heading("accepted", ".0%", 2),
    "tokens_per_step": Heading("tok/step", ".2f", 1),
    "step_ms": Heading("time", ".2f", 0),
    "draft": Heading("draft", ".2f", 1),
    "verify": Heading("verify", ".2f", 1),
    "transfer": Heading("transfer", ".2f", 1),
    "rank_wait": Heading("wait", ".2f", 1),
    "sample": Heading("sample", ".2f", 4),
    "host": Heading("host", ".2f", 3),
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
        name: [_cell(name, steps.columns[name][row]) for row in rows.tolist()] for name in widths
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
    return len(_cell(name, steps.largest[name]))


def _cell(name: str, figure: Figure) -> str:
    if isinstance(figure, Absent):
        return "-"
    if name == "kind":
        return KINDS[int(figure.value)]
    return shown(figure, COLUMNS[name].style, notation=SIGNS)


def _bars(steps: StepList, rows: NDArray[np.intp], width: int, has_colour: bool) -> Lines:
    """The longest step on the screen fills the width."""
    steps_ms = np.nan_to_num(steps.columns["step_ms"].values[rows])
    parts = [name for name in BUDGET_PARTS if name in steps.columns]
    times_ms = [np.nan_to_num(steps.columns[name].values[rows]) for name in parts]
    times_ms.append(np.maximum(steps_ms - sum(times_ms), 0))
    shares = np.transpose(times_ms) / (steps_ms.max() or 1)
    return [
        charts.stacked_bar(dict(zip([*parts, UNMEASURED], row, strict=True)), width, has_colour, {})
        for row in shares.tolist()
    ]
