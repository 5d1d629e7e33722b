"""The rows of the steps' tab, with as many columns as fit."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from specprof.analysis.measure.budget import BUDGET_PARTS
from specprof.analysis.observe.observations import KINDS
from specprof.analysis.series.step_list import StepList
from specprof.explain.figures import SIGNS, shown
from specprof.model.figure import Absent, Figure
from specprof.tui.drawing import charts
from specprof.tui.drawing.area import Area, Lines

FEWEST_BAR_COLUMNS, WIDE_COLUMNS = 10, 140


class StepColumn(NamedTuple):
    title: str
    style: str
    need: int  # those with the highest go first where the terminal is narrow


COLUMNS = {
    "step": StepColumn("step", ".0f", 0),
    "window": StepColumn("window", ".0f", 0),
    "at_s": StepColumn("at s", ".2f", 5),
    "kind": StepColumn("kind", "", 1),
    "batch": StepColumn("batch", ".0f", 1),
    "running": StepColumn("running", ".0f", 1),
    "waiting": StepColumn("waiting", ".0f", 4),
    "context_tokens": StepColumn("context", ".0f", 6),
    "drafted": StepColumn("drafted", ".0f", 2),
    "accepted": StepColumn("accepted", ".0f", 0),
    "delivered": StepColumn("delivered", ".0f", 7),
    "accept_length": StepColumn("accept length", ".2f", 0),
    "accept_rate": StepColumn("accepted", ".0%", 2),
    "tokens_per_step": StepColumn("tok/step", ".2f", 1),
    "step_ms": StepColumn("time", ".2f", 0),
    "draft": StepColumn("draft", ".2f", 1),
    "verify": StepColumn("verify", ".2f", 1),
    "transfer": StepColumn("transfer", ".2f", 1),
    "rank_wait": StepColumn("wait", ".2f", 1),
    "sample": StepColumn("sample", ".2f", 4),
    "host": StepColumn("host", ".2f", 3),
}


def draw(steps: StepList, rows: NDArray[np.intp], sorted_by: str, arrow: str, area: Area) -> Lines:
    """The heading, and then the rows."""
    gap = 2 if area.width >= WIDE_COLUMNS else 1
    titles = {name: COLUMNS[name].title for name in steps.largest}
    if sorted_by in titles:
        titles[sorted_by] = arrow + titles[sorted_by]
    widths = {name: gap + max(len(title), _widest(steps, name)) for name, title in titles.items()}
    for name in sorted(widths, key=lambda name: -COLUMNS[name].need):
        if sum(widths.values()) + 1 > area.inner_width and name != sorted_by:
            del widths[name]
    heading = Text(" ")
    for name, width in widths.items():
        heading.append(titles[name].rjust(width), "bold")
        if name == sorted_by:
            heading.stylize("underline", len(heading) - len(titles[name]), len(heading))
    lines = []
    for row in rows.tolist():
        cells = (cell_text(name, steps.columns[name][row]).rjust(widths[name]) for name in widths)
        lines.append(Text(" " + "".join(cells)))
    room = area.inner_width - heading.cell_len - 2
    if room >= FEWEST_BAR_COLUMNS and "step_ms" in widths and steps.has_single_steps:
        for line, bar in zip(lines, _bars(steps, rows, room, area.has_colour), strict=True):
            line.append(Text.assemble("  ", bar))
    return [heading, *lines]


def _widest(steps: StepList, name: str) -> int:
    if name == "kind":
        return max(map(len, KINDS))
    return len(cell_text(name, steps.largest[name]))


def cell_text(name: str, figure: Figure) -> str:
    if isinstance(figure, Absent):
        return "-"
    if name == "kind":
        return KINDS[int(figure.value)]
    return shown(figure, COLUMNS[name].style, notation=SIGNS)


def _bars(steps: StepList, rows: NDArray[np.intp], width: int, has_colour: bool) -> Lines:
    """The longest step on the screen fills the width."""
    steps_ms = np.nan_to_num(steps.columns["step_ms"].values[rows])
    parts = [name for name in BUDGET_PARTS if name in steps.columns]
    times_ms = charts.with_rest(
        steps_ms, {name: steps.columns[name].values[rows] for name in parts}
    )
    shares = np.transpose(list(times_ms.values())) / (steps_ms.max() or 1)
    return [
        charts.stacked_bar(dict(zip(times_ms, row, strict=True)), width, has_colour, {})
        for row in shares.tolist()
    ]
