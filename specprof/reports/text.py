"""`report`, for people."""

from __future__ import annotations

import textwrap
from itertools import zip_longest

from specprof.analysis.report import Report
from specprof.reports import wording
from specprof.reports.wording import SIDE_BY_SIDE, counted, figure, gain

WIDTH = 100
LABEL_WIDTH = 18
COLUMN_WIDTH = 42
BAR_WIDTH = 40
MOST_POSITIONS = 12


def as_text(report: Report) -> str:
    findings = [f"{f.cause}: {f.evidence}. {f.advice}" for f in report.verdict.findings]
    sections = [
        [report.verdict.summary],
        _headline(report),
        _budget(report),
        _drafters(report),
        _what_ifs(report),
        _listed("Findings", findings),
        _listed("Not measured", wording.gaps(report)),
        _listed("Notes", wording.notices(report)),
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _line(label: str, text: str) -> str:
    return f"  {label:<{LABEL_WIDTH}}{text}".rstrip()


def _headline(report: Report) -> list[str]:
    acceptance = report.acceptance
    lines = [
        f"{wording.server_line(report)}: {counted(report.steps, 'step')}",
        _line("tok/s", wording.rate(report)),
        _line("tokens per step", wording.tokens_per_step(report)),
    ]
    if not acceptance.speculating:
        return lines
    shares = [f"{share:.0%}" for share in acceptance.by_position or []]
    if len(shares) > MOST_POSITIONS:
        shares[MOST_POSITIONS:] = ["..."]
    totals = f"{acceptance.accepted:,} of {acceptance.drafted:,} drafted tokens"
    return [
        *lines,
        _line("speed-up", wording.speedup(report)),
        _line("accept length", figure(acceptance.accept_length, ".2f")),
        _line("coverage", figure(acceptance.coverage, ".0%")),
        _line("accepted", f"{totals}, in {counted(acceptance.drafts, 'draft')}"),
        _line("by position", " ".join(shares) or wording.NOT_MEASURED),
    ]


def _budget(report: Report) -> list[str]:
    budget = report.budget
    if budget is None:
        return []
    lines = [
        f"Step budget: {budget.step_ms:.2f} ms, the mean of {counted(budget.steps, 'decode step')}"
    ]
    for name, text, share in wording.budget_rows(report):
        drawn = "" if share is None else f"{share:>5.0%}  {wording.bar(share, BAR_WIDTH, '#')}"
        lines.append(_line(name, f"{text:>12}{drawn}"))
        if name == "draft":
            lines += [_line(f"  {part}", f"{ms:>12}") for part, ms in wording.draft_parts(report)]
    return lines


def _drafters(report: Report) -> list[str]:
    if report.drafters is None:
        return []
    lines = [_line(name, wording.drafter(total)) for name, total in report.drafters.items()]
    return ["Drafters, over all steps", *lines]


def _what_ifs(report: Report) -> list[str]:
    if report.budget is None:
        return []
    pair = [report.what_if[cause] for cause in SIDE_BY_SIDE]
    columns = [
        [cause, gain(price), *textwrap.wrap(price.assumption if price else "", COLUMN_WIDTH)]
        for cause, price in zip(SIDE_BY_SIDE, pair, strict=True)
    ]
    lines = ["What if one part were good? (estimates)"]
    for left, right in zip_longest(*columns, fillvalue=""):
        lines.append(f"  {left:<{COLUMN_WIDTH}}  {right}".rstrip())
    others = [
        _line(cause, f"{gain(price)} with {price.assumption}")
        for cause, price in report.what_if.items()
        if price is not None and cause not in SIDE_BY_SIDE
    ]
    return [*lines, "", *others] if others else lines


def _listed(title: str, items: list[str]) -> list[str]:
    wrapper = textwrap.TextWrapper(
        WIDTH, initial_indent="  - ", subsequent_indent="    ", break_on_hyphens=False
    )
    return [title, *map(wrapper.fill, items)] if items else []
