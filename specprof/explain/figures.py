"""A figure as text, with its marks. Every view prints figures through `shown`."""

from __future__ import annotations

from typing import NamedTuple

from specprof.model.figure import Absent, Bound, Figure, Interval

NOT_MEASURED = "not measured"


class Notation(NamedTuple):
    at_most: str
    at_least: str
    estimate: str  # with {} for the number
    stacks: bool = True  # if not, the bound of an estimate is in words


WORDS = Notation("at most ", "at least ", "{}, estimated")
PROSE = Notation("at most ", "at least ", "an estimated {}")
AFTER_THE = PROSE._replace(estimate="estimated {}")
BRIEF = Notation("≤ ", "≥ ", "{} (est.)")
SIGNS = Notation("≤", "≥", "~{}", stacks=False)
# These two are only for where a heading, or a column of its own, says what is an estimate.
UNDER_HEADING = Notation("at most ", "at least ", "{}")
IN_TABLE = Notation("≤ ", "≥ ", "{}")


def shown(
    figure: Figure,
    style: str,
    unit: str = "",
    notation: Notation = WORDS,
    with_interval: bool = False,
    note: str = "",
) -> str:
    """`note` follows the interval, and the mark of an estimate covers it too."""
    if isinstance(figure, Absent):
        return NOT_MEASURED
    interval = within(figure.interval, style) if with_interval else ""
    text = f"{figure.value:{style}}{unit}{interval}{note}"
    if figure.is_estimate:
        text = notation.estimate.format(text)
        notation = notation if notation.stacks else WORDS
    bounds = {Bound.AT_MOST: notation.at_most, Bound.AT_LEAST: notation.at_least, None: ""}
    return bounds[figure.bound] + text


def in_prose(figure: Figure, style: str = ".2f", unit: str = "") -> str:
    return shown(figure, style, unit, PROSE)


def by_estimate(clause: str, figure: Figure) -> str:
    """One mark for a clause whose numbers are all known as well as that figure."""
    return f"{clause}, by estimate" if figure.is_estimate else clause


def shown_ms(figure: Figure, notation: Notation = WORDS) -> str:
    return shown(figure, ms_style(figure), " ms", notation)


def ms_style(figure: Figure) -> str:
    return ".3f" if figure.value and figure.value < 0.1 else ".2f"


def span(first: int, last: int) -> str:
    return str(first) if first == last else f"{first}-{last}"


def within(interval: Interval | None, style: str) -> str:
    """A 95% interval, to follow its figure. Nothing where its ends print the same."""
    low, high = (f"{end:{style}}" for end in interval or (0, 0))
    return "" if low == high else f" [{low}, {high}]"
