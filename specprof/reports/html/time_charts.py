"""The charts over time. Their axis counts steps, as a History does, so idle time takes no room."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from specprof.analysis.arrays import Floats
from specprof.analysis.report import Report
from specprof.analysis.series.history import History, Slices, history_of, timed_tokens_per_step
from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.explain.figures import NOT_MEASURED, SIGNS, shown
from specprof.model.figure import Column, Figure, Known
from specprof.reports.colours import ACCEPTED_COLOUR, COLOURS
from specprof.reports.html.chart import VISIBLE_SHARE, Chart, LegendEntry, titled
from specprof.reports.html.svg import INK
from specprof.reports.sections.budget import step_parts

MOST_POINTS = 48
# The last two digits are an opacity, which lets lines show on both themes.
AREA_COLOUR, WARM_COLOUR = f"{ACCEPTED_COLOUR}66", f"{COLOURS['rank_wait']}38"


def over_time(report: Report) -> list[Chart]:
    if len(report.seen.over_time()) < 2:  # one total would look like a steady server
        return []
    history = history_of(report)
    charts = [_step_time(report, history), _series("tok/s", history.tokens_per_s, ".1f", "tok/s")]
    if report.acceptance.speculating:
        charts.append(_warm_up(report) or _tokens(report, history))
    return [chart for chart in charts if chart]


def _step_time(report: Report, history: History) -> Chart | None:
    """The parts are stacked in front of the whole step, so what they leave of it shows."""
    step_ms = _column(history.step_ms)
    parts = {key: slices for key, slices in history.parts_ms.items() if slices.above.any()}
    if step_ms is None or not parts:
        return _series("ms per step", history.step_ms, ".2f", "ms")
    names, points = step_parts(report), len(step_ms.values)
    ends_ms = np.cumsum([np.zeros(points), *(each.at(points).values for each in parts.values())], 0)
    has_rest = not (ends_ms[-1] >= (1 - VISIBLE_SHARE) * step_ms.values).all()
    legend = [LegendEntry(titled(names[k].name, [s.whole]), COLOURS[k]) for k, s in parts.items()]
    if has_rest:
        legend.append(LegendEntry(NOT_MEASURED, COLOURS[UNMEASURED]))

    def draw(axes: Axes) -> None:
        if has_rest:
            _fill(axes, step_ms.values, COLOURS[UNMEASURED])
        for key, below_ms, above_ms in zip(parts, ends_ms, ends_ms[1:], strict=False):
            _fill(axes, above_ms, COLOURS[key], below_ms)
        _label_axes(axes, "ms")

    title = titled("Step budget over time", [history.step_ms.whole])
    return Chart(title, _described(step_ms, ".2f", "ms"), draw, legend)


def _tokens(report: Report, history: History) -> Chart | None:
    """Each window of a log or a URL is equally wide here, however many steps it has."""
    rows = "steps" if report.source.has_single_steps else "windows"
    return _series(
        "Tokens per step", history.tokens_per_step, ".2f", "tokens", rows, report.break_even
    ) or _series("Accept length", history.accept_length, ".2f", "tokens", rows)


def _warm_up(report: Report) -> Chart | None:
    warm_up = report.warm_up
    if warm_up is None:
        return None
    slices = timed_tokens_per_step(report)
    tokens = _series("Tokens per step", slices, ".2f", "tokens", break_even=report.break_even)
    if tokens is None:
        return None

    def draw(axes: Axes) -> None:
        axes.axvspan(1 - warm_up.warm_share, 1, color=WARM_COLOUR, linewidth=0)
        tokens.draw(axes)
        means = [each.value for each in warm_up.by_period]
        axes.stairs(means, _edges(len(means)), baseline=None, color=INK, linewidth=2)

    warm = shown(warm_up.warm_tokens_per_step, ".2f", notation=SIGNS)
    legend = [
        LegendEntry("mean of each quarter", shape="line"),
        LegendEntry(f"warm part {warm}", WARM_COLOUR),
        *tokens.legend,
    ]
    title = titled("Warm-up: tokens per step", [slices.whole])
    return Chart(title, tokens.description, draw, legend)


def _series(
    name: str,
    slices: Slices,
    style: str,
    unit: str,
    rows: str = "steps",
    break_even: Figure | None = None,
) -> Chart | None:
    column = _column(slices)
    if column is None:
        return None
    legend = []
    if isinstance(break_even, Known):
        needed = shown(break_even, style, notation=SIGNS)
        legend.append(LegendEntry(f"break-even {needed}", shape="dashes"))

    def draw(axes: Axes) -> None:
        values = column.values
        _fill(axes, values, AREA_COLOUR)
        axes.stairs(values, _edges(len(values)), baseline=None, color=ACCEPTED_COLOUR, linewidth=2)
        if isinstance(break_even, Known):
            axes.plot([0, 1], [break_even.value] * 2, color=INK, linestyle="--", linewidth=1)
        _label_axes(axes, unit, rows)

    title = titled(f"{name} over time", [slices.whole])
    return Chart(title, _described(column, style, unit), draw, legend)


def _column(slices: Slices) -> Column | None:
    """None unless the report has the figure, and has it at two times or more."""
    if isinstance(slices.whole, Known) and slices.is_known and len(slices.above) > 1:
        return slices.at(min(len(slices.above), MOST_POINTS))
    return None


def _described(column: Column, style: str, unit: str) -> str:
    lowest, highest = int(np.nanargmin(column.values)), int(np.nanargmax(column.values))
    rows = {"first": 0, "last": -1, "lowest": lowest, "highest": highest}
    return "; ".join(
        f"{name}: {shown(column[row], style, f' {unit}')}" for name, row in rows.items()
    )


def _edges(points: int) -> Floats:
    return np.linspace(0, 1, points + 1, dtype=np.float64)


def _fill(axes: Axes, values: Floats, colour: str, below: Floats | float = 0) -> None:
    """An absent value leaves a gap."""
    axes.stairs(values, _edges(len(values)), baseline=below, fill=True, color=colour, linewidth=0)


def _label_axes(axes: Axes, unit: str, rows: str = "steps") -> None:
    top = 1.08 * axes.dataLim.y1 or 1
    axes.set(xlim=(0, 1), ylim=(0, top), xlabel=f"{rows}, first to last", ylabel=unit)
    axes.set_xticks(_edges(4))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")
