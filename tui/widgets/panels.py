"""The palette, and pieces of a report as `Text`, in which no text from a server is markup."""

from __future__ import annotations

from rich.text import Text

from specprof.analysis.report import Report
from specprof.explain.explanation import explain
from specprof.explain.figures import shown_ms
from specprof.reports import kernel_wording

# From Okabe and Ito's palette, which stays distinct for colour-blind readers.
PART_COLOURS = {
    "draft": "#009E73",
    "verify": "#0072B2",
    "transfer": "#D55E00",
    "rank wait": "#E69F00",
    "sample": "#CC79A7",
    "host": "#999999",
}
ACCEPTED_COLOUR = "#56B4E9"
ABSENT_STYLE = "dim italic"


def verdict(report: Report) -> Text:
    words = explain(report)
    headline = f"{words.headline} " if words.details else words.headline
    return Text.assemble((headline, "bold"), words.details)


def kernel_rows(report: Report) -> list[tuple[str, str]]:
    classes = ", ".join(
        f"{name} {shown_ms(ms)}" for name, ms, _ in kernel_wording.class_rows(report)
    )
    return [
        ("graphs", kernel_wording.graph_modes(report)),
        *((f"burst, {name}", text) for name, text in kernel_wording.burst_rows(report)),
        *((f"continuous, {name}", text) for name, text in kernel_wording.continuous_rows(report)),
        *kernel_wording.trace_rows(report),
        (f"verify ({kernel_wording.class_title(report)})", classes),
        ("idle inside the phases", kernel_wording.idle(report)),
    ]
