"""The palette, and pieces of a report as `Text`, in which no text from a server is markup."""

from __future__ import annotations

from rich.table import Table
from rich.text import Text

from specprof.analysis.report import Report
from specprof.reports import diagnosis_wording, hardware, kernel_wording, wording
from specprof.reports.wording import NOT_MEASURED, bar, figure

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
SHOWN_POSITIONS = 5


def _value(text: str, style: str = "bold") -> Text:
    return Text(text, ABSENT_STYLE if text == NOT_MEASURED else style)


def verdict(report: Report) -> Text:
    first, stop, rest = report.verdict.summary.partition(". ")
    return Text.assemble((first + stop, "bold"), rest)


def headline(report: Report) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(no_wrap=True)
    table.add_row("tok/s", _value(wording.rate(report)))
    table.add_row("tokens per step", _value(wording.tokens_per_step(report)))
    if report.acceptance.speculating:
        table.add_row("speed-up", _value(wording.speedup(report), ""))
    return table


def budget(report: Report, width: int) -> Text:
    lines = []
    for name, text, share, is_estimate in wording.budget_rows(report):
        line = Text.assemble(f"{name:<10}", _value(text, ""))
        if share is not None:
            line = Text(f"{name:<9}{text:>11}{share:>5.0%} ")
            if report.budget and report.budget.estimated_from:
                line.append("est. " if is_estimate else "     ", ABSENT_STYLE)
            line.append(bar(share, width - len(line)), PART_COLOURS[name])
        lines.append(line)
    return Text("\n").join(lines) if lines else _value(NOT_MEASURED)


def acceptance(report: Report, width: int) -> Text:
    measured = report.acceptance
    if not measured.speculating:
        return Text("speculation is off" if report.steps else NOT_MEASURED, ABSENT_STYLE)
    lines = [
        Text.assemble(
            "accept length ",
            _value(figure(measured.accept_length, ".2f")),
            "  coverage ",
            _value(figure(measured.coverage, ".0%")),
        )
    ]
    for position, share in enumerate((measured.by_position or [])[:SHOWN_POSITIONS], 1):
        line = Text(f"position {position}{share:>5.0%} ")
        line.append(bar(share, width - len(line)), ACCEPTED_COLOUR)
        lines.append(line)
    return Text("\n").join(lines)


def what_if(report: Report, cause: str) -> Text:
    price = report.what_if[cause]
    if price is None:
        return Text(report.not_measured[f"what_if.{cause}"], ABSENT_STYLE)
    return Text.assemble((wording.gain(price), "bold"), "\n", price.assumption)


def kernel_rows(report: Report) -> list[tuple[str, str]]:
    classes = ", ".join(f"{name} {time}" for name, time, _ in kernel_wording.class_rows(report))
    return [
        ("graphs", kernel_wording.graph_modes(report)),
        *((f"burst, {name}", text) for name, text in kernel_wording.burst_rows(report)),
        *((f"continuous, {name}", text) for name, text in kernel_wording.continuous_rows(report)),
        *kernel_wording.trace_rows(report),
        (f"verify ({kernel_wording.class_title(report)})", classes),
        ("idle inside the phases", kernel_wording.idle(report)),
    ]


def notes(report: Report) -> Text:
    lines = [
        Text.assemble((f"{finding.cause}: ", "bold"), wording.finding(finding))
        for finding in report.verdict.findings
    ]
    for title, rows in diagnosis_wording.tables(report).items():
        lines += [Text(title, "bold"), *(Text(f"  {label}: {text}") for label, text in rows)]
    if parts := wording.draft_parts(report):
        lines.append(Text.assemble(("draft: ", "bold"), ", ".join(map(" ".join, parts))))
    lines += [
        Text.assemble((f"{name}: ", "bold"), wording.drafter(total))
        for name, total in (report.drafters or {}).items()
    ]
    lines += [
        Text.assemble((f"{name}: ", "bold"), text) for name, text in kernel_rows(report) if text
    ]
    if report.hardware is not None:
        lines += map(Text, hardware.text_lines(report.hardware))
    lines += map(Text, wording.notices(report))
    lines += [Text(f"Not measured: {gap}", ABSENT_STYLE) for gap in wording.gaps(report)]
    return Text("\n").join(lines)
