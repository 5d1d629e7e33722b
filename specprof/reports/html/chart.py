"""A chart before it is drawn, and the words that say how well its figures are known."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from matplotlib.axes import Axes

from specprof.model.figure import Bound, Figure, Known

VISIBLE_SHARE = 0.005  # of a step: less is left by rounding
BOUNDS = {Bound.AT_MOST: "an upper bound", Bound.AT_LEAST: "a lower bound"}


class LegendEntry(NamedTuple):
    text: str
    colour: str = "currentColor"
    shape: str = "patch"  # or "line", "dashes" or "whisker", which the style sheet draws


@dataclass(frozen=True)
class Chart:
    """Its title and legend are set in HTML, where they wrap."""

    title: str
    description: str  # for a reader who cannot see it
    draw: Callable[[Axes], None]
    legend: Sequence[LegendEntry] = ()
    height_px: int = 200


def titled(name: str, figures: Sequence[Figure]) -> str:
    known = [each for each in figures if isinstance(each, Known)]
    marks = []
    if any(each.is_estimate for each in known):
        marks.append("estimated" if all(e.is_estimate for e in known) else "partly estimated")
    for bound, words in BOUNDS.items():
        if any(each.bound is bound for each in known):
            marks.append(words if all(each.bound is bound for each in known) else f"partly {words}")
    return f"{name} ({', '.join(marks)})" if marks else name
