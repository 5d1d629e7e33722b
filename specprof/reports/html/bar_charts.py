"""The charts of the step budget, of acceptance by position, of each load and of each length."""

from __future__ import annotations

from collections.abc import Sequence
from math import ceil

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, PercentFormatter

from specprof.analysis.report import Report
from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.analysis.tuning.table import TunedLoad
from specprof.explain.figures import NOT_MEASURED, SIGNS, shown, shown_ms
from specprof.explain.tuning import named_load
from specprof.model.figure import Absent, Figure, Known
from specprof.reports.colours import ACCEPTED_COLOUR, COLOURS
from specprof.reports.html.chart import VISIBLE_SHARE, Chart, LegendEntry, titled
from specprof.reports.html.svg import INK
from specprof.reports.sections.budget import TimeShare, step_parts

MOST_POSITIONS = 32
CHARACTERS_ACROSS = 36  # of labels side by side, with the gaps between them
BATCH_AXIS = "batch (requests in a step)"
OUTCOMES = {
    True: LegendEntry("gains", COLOURS["draft"]),
    False: LegendEntry("loses", COLOURS["transfer"]),
    None: LegendEntry("too little data to tell", COLOURS["host"]),
}
MEASURED, PREDICTED = LegendEntry("ran", ACCEPTED_COLOUR), LegendEntry("predicted", COLOURS["host"])


def step_budget(report: Report) -> Chart | None:
    budget = report.budget
    parts = {key: part for key, part in step_parts(report).items() if part.share.value}
    if not parts:
        return None
    if (rest := budget.unmeasured_share).value >= VISIBLE_SHARE:
        parts[UNMEASURED] = TimeShare(NOT_MEASURED, rest * budget.step_ms, rest)

    def draw(axes: Axes) -> None:
        end_ms = 0.0
        for key, part in parts.items():
            if isinstance(part.ms, Known):
                axes.barh(0, part.ms.value, left=end_ms, color=COLOURS[key])
                end_ms += part.ms.value
        axes.set(xlim=(0, end_ms), yticks=[], xlabel="ms")
        axes.xaxis.set_major_locator(MaxNLocator(5))

    return Chart(
        titled("The mean decode step", [part.ms for part in parts.values()]),
        "; ".join(f"{part.name}: {shown_ms(part.ms)}" for part in parts.values()),
        draw,
        [
            LegendEntry(f"{part.name} {shown(part.share, '.0%', notation=SIGNS)}", COLOURS[key])
            for key, part in parts.items()
        ],
        height_px=80,
    )


def by_position(report: Report) -> Chart | None:
    every = report.acceptance.by_position
    if isinstance(every, Absent) or not report.acceptance.speculating:
        return None
    shares = every[:MOST_POSITIONS]
    positions = [str(at + 1) for at in range(len(shares))]
    cut = f", the first {len(shares)} of {len(every):,}" if len(shares) < len(every) else ""

    def draw(axes: Axes) -> None:
        _bars(axes, positions, shares, ".0%")
        axes.set(xlabel="position in the draft", ylabel="drafts accepted this far")
        axes.set_ylim(0, max(1, *(share.value for share in shares)))
        axes.yaxis.set_major_formatter(PercentFormatter(1))

    title = titled(f"Accepted by position{cut}", shares)
    return Chart(
        title, _described("position", positions, shares, ".0%"), draw, _interval_entry(shares)
    )


def rate_by_load(report: Report) -> Chart | None:
    rates, batches = [load.tokens_per_s for load in report.by_load], _batches(report)
    if not _can_be_compared(rates):
        return None

    def draw(axes: Axes) -> None:
        _bars(axes, batches, rates, ",.0f" if max(r.value or 0 for r in rates) >= 100 else ".1f")
        axes.set(xlabel=BATCH_AXIS, ylabel="tok/s")

    name = "One replica's tok/s" if report.facts.replicas > 1 else "tok/s"
    title = titled(f"{name} by load{_once_warm(report)}", rates)
    return Chart(
        title, _described("batch", batches, rates, ".1f", " tok/s"), draw, _interval_entry(rates)
    )


def speedup_by_load(report: Report) -> Chart | None:
    speedups, batches = [load.speedup for load in report.by_load], _batches(report)
    if not _can_be_compared(speedups):
        return None
    outcomes = [OUTCOMES[load.pays] for load in report.by_load]

    def draw(axes: Axes) -> None:
        axes.use_sticky_edges = False  # the line at 1 is never the chart's edge
        _bars(axes, batches, speedups, ".2f", [each.colour for each in outcomes], bottom=1)
        axes.axhline(1, color=INK, linestyle="--", linewidth=1)
        axes.set(xlabel=BATCH_AXIS, ylabel="times plain decoding")

    seen = {load.pays for load in report.by_load if isinstance(load.speedup, Known)}
    legend = [entry for pays, entry in OUTCOMES.items() if pays in seen]
    legend += [*_interval_entry(speedups), LegendEntry("plain decoding", shape="dashes")]
    title = titled(f"Speed-up by load{_once_warm(report)}", speedups)
    return Chart(title, _described("batch", batches, speedups, ".2f", "x"), draw, legend)


def by_draft_length(tuned: TunedLoad) -> Chart:
    names, rates = [str(c.k or "off") for c in tuned.cells], [c.tokens_per_s for c in tuned.cells]
    kinds = [MEASURED if cell.source else PREDICTED for cell in tuned.cells]

    def draw(axes: Axes) -> None:
        _bars(axes, names, rates, ".0f", [kind.colour for kind in kinds])
        axes.set(xlabel="draft length", ylabel="tok/s")

    legend = [kind for kind in (MEASURED, PREDICTED) if kind in kinds] + _interval_entry(rates)
    title = titled(f"tok/s at {named_load(tuned)}", rates)
    return Chart(title, _described("length", names, rates, ".1f", " tok/s"), draw, legend)


def _can_be_compared(figures: Sequence[Figure]) -> bool:
    return len(figures) > 1 and any(isinstance(each, Known) for each in figures)


def _batches(report: Report) -> list[str]:
    return [shown(load.batch, ".1f", notation=SIGNS) for load in report.by_load]


def _once_warm(report: Report) -> str:
    return ", once warm" if report.warm_up else ""


def _interval_entry(figures: Sequence[Figure]) -> list[LegendEntry]:
    has_any = any(each.interval for each in figures)
    return [LegendEntry("95% interval", shape="whisker")] if has_any else []


def _described(
    axis: str, names: Sequence[str], figures: Sequence[Figure], style: str, unit: str = ""
) -> str:
    return "; ".join(
        f"{axis} {name}: {shown(figure, style, unit, with_interval=True)}"
        for name, figure in zip(names, figures, strict=True)
    )


def _bars(
    axes: Axes,
    names: Sequence[str],
    figures: Sequence[Figure],
    style: str,
    colours: Sequence[str] = (),
    bottom: float = 0,
) -> None:
    """Each has its value above it, if there is room. An absent figure has words, and no bar."""
    labels = {
        at: shown(each, style, notation=SIGNS)
        for at, each in enumerate(figures)
        if isinstance(each, Known)
    }
    has_room = _stride(list(labels.values()), len(figures)) == 1
    for at, figure in enumerate(figures):
        if isinstance(figure, Absent):
            middle = axes.get_xaxis_transform()
            axes.text(
                at, 0.5, NOT_MEASURED, transform=middle, rotation=90, ha="center", va="center"
            )
            continue
        colour = colours[at] if colours else ACCEPTED_COLOUR
        axes.bar(at, figure.value - bottom, 0.7, bottom, color=colour)
        if figure.interval:
            axes.plot([at, at], figure.interval, color=INK)
        if has_room:
            top = max(bottom, figure.value, *(figure.interval or ()))
            axes.annotate(labels[at], (at, top), (0, 4), textcoords="offset points", ha="center")
    stride = _stride(names, len(names))
    axes.set_xticks(range(0, len(names), stride), names[::stride])
    axes.set_xlim(-0.6, len(names) - 0.4)
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axes.grid(axis="y")


def _stride(labels: Sequence[str], places: int) -> int:
    """Labels do not touch if only one in this many is shown."""
    return ceil((max(map(len, labels)) + 1) * places / CHARACTERS_ACROSS)
