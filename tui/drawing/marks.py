"""How figures and the parts of a step look. Nothing is told by colour alone.

Text keeps the terminal's own colours, so it suits a light background as well as a dark one.
"""

from __future__ import annotations

from collections.abc import Iterable

from rich.text import Text

from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.explain.captions import Caption
from specprof.explain.figures import NOT_MEASURED, SIGNS, ms_style, shown
from specprof.explain.reasons import explained
from specprof.model.figure import Absent, Figure
from specprof.model.reasons import Reason
from specprof.reports.colours import ACCEPTED_COLOUR as ACCEPTED_COLOUR
from specprof.reports.colours import COLOURS as COLOURS
from specprof.tui.drawing.area import Lines, paragraphs, wrapped

ESTIMATE_STYLE, ABSENT_STYLE = "italic", "dim italic"
CAPTION_STYLES = {"plain": "", "important": "bold", "absent": ABSENT_STYLE}
CAUSE_COLOURS = {
    "interconnect": COLOURS["transfer"],
    "rank-skew": COLOURS["rank_wait"],
    "draft-cost": COLOURS["draft"],
    "verify-cost": COLOURS["verify"],
    "host": COLOURS["host"],
    **dict.fromkeys(("proposer", "draft-length"), ACCEPTED_COLOUR),
}
PATTERNS = {
    "draft": "▒",
    "verify": "█",
    "transfer": "▚",
    "rank_wait": "░",
    "sample": "+",
    "host": "·",
    UNMEASURED: "?",
}
# Without red-green vision these colours are close to others, so their patterns stay visible.
TEXTURED = ("sample", "host", UNMEASURED)
DARK_PARTS = ("verify", UNMEASURED)


def style_of(figure: Figure) -> str:
    if isinstance(figure, Absent):
        return ABSENT_STYLE
    return ESTIMATE_STYLE if figure.is_estimate else ""


def number(figure: Figure, style: str, unit: str = "") -> Text:
    return Text(shown(figure, style, unit, SIGNS), style_of(figure))


def milliseconds(figure: Figure) -> Text:
    return number(figure, ms_style(figure), " ms")


def estimate(text: str) -> Text:
    return Text(SIGNS.estimate.format(text), ESTIMATE_STYLE)


def titled(name: str, *figures: Figure) -> str:
    """The title of a chart of those."""
    return SIGNS.estimate.format(name) if any(each.is_estimate for each in figures) else name


def absent(text: str = NOT_MEASURED) -> Text:
    return Text(text, ABSENT_STYLE)


def bold(text: Text) -> Text:
    return text if text.style == ABSENT_STYLE else Text.assemble(text, style="bold")


def how_to_get(what: str, reason: Reason | str, width: int) -> Lines:
    text = reason if isinstance(reason, str) else explained(reason)
    return wrapped(absent(f"{what} {NOT_MEASURED}: {text}".strip()), width, 2)


def estimated_from(what: str, origin: Reason | str, width: int) -> Lines:
    text = origin if isinstance(origin, str) else explained(origin)
    return wrapped(estimate(f"{what}: estimated from {text}"), width, 2)


def captions(found: Iterable[Caption], width: int) -> Lines:
    return paragraphs((Text(each.text, CAPTION_STYLES[each.kind]) for each in found), width)


def part_name(part: str) -> str:
    return part.replace("_", " ")


def ink(part: str) -> str:
    """The style of a label on that part's colour."""
    return f"{'#FFFFFF' if part in DARK_PARTS else '#000000'} on {COLOURS[part]}"


def cell(part: str, has_colour: bool, is_thin: bool = False) -> tuple[str, str]:
    """In colour the pattern is hidden, and still there when the screen is copied as text.

    A thin cell does not touch the one above it.
    """
    colour = COLOURS[part]
    if not has_colour:
        return PATTERNS[part], colour  # which NO_COLOR takes off, and 16 colours may confuse
    if part in TEXTURED:
        return PATTERNS[part], ink(part)
    return ("▆", colour) if is_thin else (PATTERNS[part], f"{colour} on {colour}")


def legend(parts: list[str], has_colour: bool, is_thin: bool = True) -> Text:
    keys = ((cell(part, has_colour, is_thin), part_name(part)) for part in parts)
    return Text("  ").join(
        Text.assemble((mark * 2, style), f" {name}") for (mark, style), name in keys
    )


def hints(*keys: tuple[str, str]) -> Text:
    return Text("  ").join(Text.assemble((key, "bold"), " ", does) for key, does in keys)
