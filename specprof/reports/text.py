"""`report`, for people."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from itertools import zip_longest

from specprof.analysis.report import Report
from specprof.explain.explanation import explain
from specprof.explain.figures import IN_TABLE, SIGNS, shown, shown_ms
from specprof.model.figure import Absent, Figure
from specprof.reports import (
    diagnosis_wording,
    hardware,
    kernel_wording,
    link,
    rank_wording,
    wording,
)
from specprof.reports.wording import SIDE_BY_SIDE, gain

WIDTH = 100
LABEL_WIDTH = 18
COLUMN_WIDTH = 42
BAR_WIDTH = 40
MOST_POSITIONS = 12


def as_text(report: Report) -> str:
    findings = [f"{f.cause}: {wording.finding(f)}" for f in explain(report).findings]
    sections = [
        [explain(report).summary],
        _headline(report),
        _budget(report),
        *(_table(title, rows, _wrapped) for title, rows in rank_wording.tables(report).items()),
        _table("Runs (choose one with --run)", diagnosis_wording.run_rows(report), _wrapped),
        _drafters(report),
        _table("Burst", kernel_wording.burst_rows(report)),
        _table("Continuous kernels", kernel_wording.continuous_rows(report), _wrapped),
        _table("In all of the traces", kernel_wording.trace_rows(report)),
        _kernel_classes(report),
        [] if report.hardware is None else hardware.text_lines(report.hardware),
        _table("From --link", link.rows(report), _wrapped),
        _what_ifs(report),
        *(
            [title, *(_wrapped(label, text) for label, text in rows)]
            for title, rows in diagnosis_wording.tables(report).items()
        ),
        listed("Findings", findings),
        listed("Estimated", wording.estimates(report)),
        listed("Not measured", wording.gaps(report)),
        listed("Notes", explain(report).notes),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _line(label: str, text: str) -> str:
    return f"  {label:<{LABEL_WIDTH}}{text}".rstrip()


def _wrapped(label: str, text: str) -> str:
    first, indent = f"  {label} ".ljust(LABEL_WIDTH + 2), " " * (LABEL_WIDTH + 2)
    return textwrap.fill(
        text, WIDTH, initial_indent=first, subsequent_indent=indent, break_on_hyphens=False
    )


def _table(
    title: str, rows: list[tuple[str, str]], line: Callable[[str, str], str] = _line
) -> list[str]:
    return [title, *(line(label, text) for label, text in rows)] if rows else []


def _drawn(ms: Figure, share: Figure, mark: str = "") -> str:
    """`mark` says whether the time is an estimate."""
    time = shown_ms(ms, IN_TABLE)
    if isinstance(share, Absent):
        return f"{time:>12}"
    percent = shown(share.bounded(None), ".0%", notation=IN_TABLE if ms.is_estimate else SIGNS)
    return f"{time:>12}{percent:>5}  {mark}{wording.bar(share.value, BAR_WIDTH, '#')}"


def _headline(report: Report) -> list[str]:
    acceptance = report.acceptance
    lines = [
        f"{wording.server_line(report)}: {wording.extent(report)}",
        _line("tok/s", wording.rate(report)),
        _line("tokens per step", wording.tokens_per_step(report)),
    ]
    if not acceptance.speculating or not acceptance.is_measured:
        return lines
    return [
        *lines,
        _line("speed-up", wording.speedup(report)),
        _line("accept length", shown(acceptance.accept_length, ".2f")),
        _line("coverage", shown(acceptance.coverage, wording.coverage_style(report))),
        _line("accepted", wording.accepted(report)),
        _line("by position", wording.by_position(report, MOST_POSITIONS, " ...")),
    ]


def _budget(report: Report) -> list[str]:
    budget, rows = report.budget, list(wording.budget_rows(report).values())
    if not budget.steps:
        return _table("Parts of a step", [(row.name, _drawn(row.ms, row.share)) for row in rows])
    step = shown(budget.step_ms, ".2f", " ms")
    lines = [f"Step budget: {step}, the mean of {wording.step_basis(report)}"]
    if not report.source.has_single_steps and all(isinstance(row.ms, Absent) for row in rows):
        rows = [rows[0]._replace(name="its parts")]
    inside = wording.traced_parts(report)
    has_estimates = any(row.ms.is_estimate for row in (*rows, *inside.values()))

    def drawn(row: wording.BudgetRow) -> str:
        mark = "estimate  " if row.ms.is_estimate else "measured  " if has_estimates else ""
        return _drawn(row.ms, row.share, mark)

    for row in rows:
        lines.append(_line(row.name, drawn(row)))
        if row.name == "draft":
            lines += [_line(f"  {part}", f"{ms:>12}") for part, ms in wording.draft_parts(report)]
        if part := inside.get(row.name):
            lines.append(_line(f"  {part.name}", drawn(part)))
    if modes := kernel_wording.graph_modes(report):
        lines.append(_line("graphs", modes))
    return lines


def _kernel_classes(report: Report) -> list[str]:
    rows = [(name, _drawn(ms, share)) for name, ms, share in kernel_wording.class_rows(report)]
    rows += [("idle in each", kernel_wording.idle(report))] * bool(rows)
    return _table(f"Verify by kernel class: {kernel_wording.class_title(report)}", rows)


def _drafters(report: Report) -> list[str]:
    if not isinstance(report.drafters, dict):
        return []
    lines = [_line(name, wording.drafter(total)) for name, total in report.drafters.items()]
    return ["Drafters, over all steps", *lines]


def _what_ifs(report: Report) -> list[str]:
    if not report.budget.steps and not report.ranked:
        return []
    pair = [report.what_if[cause] for cause in SIDE_BY_SIDE]
    columns = [
        [cause, gain(price), *textwrap.wrap(wording.assumption(report, cause), COLUMN_WIDTH)]
        for cause, price in zip(SIDE_BY_SIDE, pair, strict=True)
    ]
    lines = ["What if one part were good? (estimates, with 95% intervals)"]
    for left, right in zip_longest(*columns, fillvalue=""):
        lines.append(f"  {left:<{COLUMN_WIDTH}}  {right}".rstrip())
    others = [
        _line(cause, f"{gain(price)} with {wording.assumption(report, cause)}")
        for cause, price in report.ranked.items()
        if cause not in SIDE_BY_SIDE
    ]
    return [*lines, "", *others] if others else lines


def listed(title: str, items: list[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(
        WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
    )
    return [title, *map(wrapper.fill, items)] if items else []
