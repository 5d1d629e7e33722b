"""One step, with a lane for each rank."""

from __future__ import annotations

import math

import numpy as np
from rich.text import Text

from specprof.analysis.arrays import Floats
from specprof.analysis.measure.budget import BUDGET_PARTS
from specprof.analysis.report import Report
from specprof.analysis.series.step_timeline import LAYERS, UNMEASURED, Timeline
from specprof.explain import caveats
from specprof.explain.captions import timeline_captions
from specprof.model.figure import Figure, Known
from specprof.tui.drawing import charts, marks
from specprof.tui.drawing.area import GREY, Area, Lines, table
from specprof.tui.tabs.steps.table import COLUMNS, cell_text

MOST_ZOOM = 1024
TICK_COLUMNS = 14
PARTS = (*BUDGET_PARTS, UNMEASURED)
COUNTS = ("batch", "context_tokens", "drafted", "accepted", "delivered")
KEYS = (("+ -", "zoom"), ("←→", "move"), ("↑↓", "other steps"), ("esc", "back"))


class TimelineView:
    def __init__(self, figures: dict[str, Figure]) -> None:
        self._figures = {name: each for name, each in figures.items() if isinstance(each, Known)}
        self._timeline: Timeline | None = None
        self._zoom, self._start = 1, 0.0  # the latter as a share of the step

    def take(self, timeline: Timeline | None) -> None:
        self._timeline = timeline

    def press(self, key: str) -> bool:
        middle = self._start + 0.5 / self._zoom
        if key in ("plus", "equals_sign", "minus"):
            self._zoom = max(self._zoom // 2, 1) if key == "minus" else self._zoom * 2
            self._zoom = min(self._zoom, MOST_ZOOM)
        elif key in ("left", "right"):
            middle += (0.25 if key == "right" else -0.25) / self._zoom
        else:
            return False
        self._start = min(max(middle - 0.5 / self._zoom, 0), 1 - 1 / self._zoom)
        return True

    def draw(self, report: Report, area: Area) -> Lines:
        figures, timeline, width = self._figures, self._timeline, area.inner_width
        kind = cell_text("kind", figures["kind"]) if "kind" in figures else ""
        title = f"step {cell_text('step', figures['step'])}, {kind}"
        if "step_ms" in figures:
            title += f": {cell_text('step_ms', figures['step_ms'])} ms"
        counts = {COLUMNS[name].title: figures[name] for name in COUNTS if name in figures}
        lines = [Text(", ".join(f"{name} {marks.number(n, ',.0f')}" for name, n in counts.items()))]
        totals: Lines = []
        if timeline is None:
            lines.append(Text("Reading…"))
        elif not timeline.lanes:
            reason = caveats.gaps(report).get("verify", "no rank timed this step")
            lines += marks.how_to_get("its phases are", reason, width)
        else:
            lines += self._lanes(timeline, area) + marks.captions(
                timeline_captions(timeline, report), width
            )
            totals = area.box("by rank, in ms", _totals(timeline))
        return area.box(title, lines) + area.loose([marks.hints(*KEYS)]) + totals

    def _lanes(self, timeline: Timeline, area: Area) -> Lines:
        margin = len(f"rank {timeline.lanes[-1].rank} ")
        cells = max(area.inner_width - margin, 1)
        start_ms = self._start * timeline.length_ms
        end_ms = start_ms + timeline.length_ms / self._zoom
        lines = [Text.assemble(" " * margin, _ruler(start_ms, end_ms, cells))]
        has_gaps = 3 * len(timeline.lanes) + 12 <= area.height
        for lane in timeline.lanes:
            parts = _spread(lane.shares(start_ms, end_ms, cells))
            bar = charts.runs(marks.cell(p, area.has_colour) if p else (" ", "") for p in parts)
            lines.append(Text.assemble(f"rank {lane.rank}".ljust(margin), bar))
            if has_gaps:
                lines.append(Text())
        return [*lines, marks.legend(_parts_in(timeline), area.has_colour, is_thin=False)]


def _spread(shares: Floats) -> list[str]:
    """A part for each cell. One too short to win a cell is owed it, so that shares stay true."""
    owed, parts = [0.0] * len(LAYERS), []
    for cell in shares.T.tolist():
        present = [at for at, share in enumerate(cell) if share > 1e-9]
        if sum(cell) < 0.5:
            parts.append("")
            continue
        for at in present:
            owed[at] += cell[at]
        chosen = max(present, key=lambda at: round(owed[at], 6))
        owed[chosen] -= 1
        parts.append(LAYERS[chosen])
    return parts


def _ruler(start_ms: float, end_ms: float, cells: int) -> Text:
    least_ms = (end_ms - start_ms) / cells * TICK_COLUMNS
    power = math.floor(math.log10(least_ms))
    tick_ms = next(m * 10.0**power for m in (1, 2, 5, 10) if m * 10.0**power >= least_ms)
    ruler = Text()
    for at_ms in np.arange(math.ceil(start_ms / tick_ms), end_ms / tick_ms) * tick_ms:
        column = int((at_ms - start_ms) / (end_ms - start_ms) * cells)
        label = f"{at_ms:.{max(-power, 0)}f} ms"
        if len(ruler) <= column < cells - len(label):
            ruler.append(Text.assemble(" " * (column - len(ruler)), ("▏", GREY), label))
    return ruler


def _parts_in(timeline: Timeline) -> list[str]:
    found = {part for lane in timeline.lanes for part in lane.totals_ms}
    return [part for part in PARTS if part in found]


def _totals(timeline: Timeline) -> Lines:
    parts = _parts_in(timeline)
    rows = []
    for lane in timeline.lanes:
        figures = {part: f"{ms:.2f}" for part, ms in lane.totals_ms.items()}
        without = "-" if UNMEASURED in figures else "0.00"
        rows.append([f"rank {lane.rank}", *(figures.get(part, without) for part in parts)])
    return table([["", *map(marks.part_name, parts)], *rows])
