"""How figures and the parts of a step look. Nothing is told by colour alone.

Text keeps the terminal's own colours, so it suits a light background as well as a dark one.
"""

from __future__ import annotations

from rich.text import Text

from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.report import Report
from specprof.analysis.series.step_timeline import UNMEASURED
from specprof.reports.wording import NOT_MEASURED
from specprof.tui.widgets.page import Lines, wrapped
from specprof.tui.widgets.panels import ABSENT_STYLE, ACCEPTED_COLOUR, PART_COLOURS

ESTIMATE_STYLE = "italic"
COLOURS = {name.replace(" ", "_"): colour for name, colour in PART_COLOURS.items()}
COLOURS[UNMEASURED] = "#666666"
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


def number(value: float | None, style: str, is_estimate: bool = False, unit: str = "") -> Text:
    if value is None:
        return absent()
    return estimate(f"{value:{style}}{unit}") if is_estimate else Text(f"{value:{style}}{unit}")


def estimate(text: str, bound: str = "") -> Text:
    return Text(f"{bound}~{text}", ESTIMATE_STYLE)


def gain(price: WhatIf) -> Text:
    return bold(
        estimate(f"{price.gain:.2f}x", "≤" * price.is_upper_bound + "≥" * price.is_lower_bound)
    )


def absent(text: str = NOT_MEASURED) -> Text:
    return Text(text, ABSENT_STYLE)


def bold(text: Text) -> Text:
    return text if text.style == ABSENT_STYLE else Text.assemble(text, style="bold")


def how_to_get(what: str, reason: str, width: int) -> Lines:
    return wrapped(absent(f"{what} {NOT_MEASURED}: {reason}".strip()), width, 2)


def estimated_from(what: str, origin: str, width: int) -> Lines:
    return wrapped(estimate(f"{what}: estimated from {origin}"), width, 2)


def is_estimated(report: Report, part: str) -> bool:
    carried = report.budget.estimated_parts if report.budget else ()
    return part in carried or f"budget_ms.{part}" in report.estimated


def parts_origin(report: Report) -> tuple[str, str] | None:
    """Which of the step's parts are estimates, and from what."""
    if report.budget and report.budget.estimated_from:
        return "collectives", report.budget.estimated_from
    origins = (text for key, text in report.estimated.items() if key.startswith("budget_ms."))
    return next((("parts", origin) for origin in origins), None)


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
