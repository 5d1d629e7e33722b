"""`report --markdown`: a short summary to paste into a bug report."""

from __future__ import annotations

import re

from specprof.analysis.report import Report
from specprof.explain.explanation import explain
from specprof.explain.figures import IN_TABLE, PROSE, shown, shown_ms
from specprof.model.figure import Absent, Known
from specprof.reports import diagnosis_wording, kernel_wording, link, rank_wording, wording
from specprof.version import __version__

MOST_POSITIONS = 8
MARKUP = re.compile(r"[\\`*_\[\]<>|~&#@$!]")


def as_markdown(report: Report) -> str:
    """Whatever the server named is in a code span, or else escaped."""
    settings = ", ".join(f"{name}={value}" for name, value in report.facts.settings.items())
    sections = [
        f"**{_escaped(explain(report).summary)}**",
        f"{_code(wording.server_line(report))}, {wording.extent(report)}, "
        f"profiled with specprof {__version__}",
        _table(("Figure", "Value, with its 95% interval"), _figures(report)),
        _table(("Part of a decode step", "Time"), _budget(report)),
        _table(("What if (estimates)", "Gain", "Assuming"), _what_ifs(report)),
        _listed("Findings", [f"{f.cause}: {f.evidence}" for f in explain(report).findings]),
        *(
            _listed(title, [": ".join(row) for row in rows])
            for title, rows in rank_wording.tables(report).items()
        ),
        _listed("Continuous kernels", list(map(": ".join, kernel_wording.continuous_rows(report)))),
        _listed("Host time, estimated by py-spy", _host_functions(report)),
        _listed("From --link", [": ".join(row) for row in link.rows(report)]),
        _listed("Runs", [": ".join(row) for row in diagnosis_wording.run_rows(report)]),
        _listed("Estimated", wording.estimates(report)),
        _listed("Not measured", wording.gaps(report)),
        _listed("Notes", explain(report).notes),
        settings and f"Settings: {_code(settings)}",
    ]
    return "\n\n".join(filter(None, sections))


def _escaped(text: str) -> str:
    # A zero-width space keeps an address from becoming a link, and a name from notifying anyone.
    unlinked = re.sub(r"(?i)(@|:(?=//)|www(?=\.))", "\\1\u200b", text)
    return MARKUP.sub(r"\\\g<0>", unlinked)


def _code(text: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    padding = " " * (len(fence) > 1)
    return f"{fence}{padding}{text or 'unknown server'}{padding}{fence}"


def _table(head: tuple[str, ...], rows: list[tuple[str, ...]]) -> str:
    lines = [head, ("---",) * len(head), *([_escaped(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines) if rows else ""


def _listed(title: str, items: list[str]) -> str:
    return "\n".join([f"{title}:", *(f"- {_escaped(item)}" for item in items)]) if items else ""


def _figures(report: Report) -> list[tuple[str, ...]]:
    acceptance = report.acceptance
    rows = [("tok/s", wording.rate(report)), ("tokens per step", wording.tokens_per_step(report))]
    if acceptance.speculating:
        rows += [
            ("speed-up", wording.speedup(report)),
            ("accept length", shown(acceptance.accept_length, ".2f")),
            ("coverage", shown(acceptance.coverage, wording.coverage_style(report))),
            ("accepted by position", wording.by_position(report, MOST_POSITIONS)),
        ]
    if modes := kernel_wording.graph_modes(report):
        rows.append(("graphs", modes))
    return [*rows]


def _budget(report: Report) -> list[tuple[str, ...]]:
    inside, parts = wording.traced_parts(report), []
    for row in wording.budget_rows(report).values():
        parts.append(row)
        if part := inside.get(row.name):
            parts.append(part._replace(name=f"{part.name} in {row.name}"))
    rows: list[tuple[str, ...]] = []
    for name, ms, share in parts:
        text = shown_ms(ms, IN_TABLE)
        if isinstance(share, Known):
            notation = IN_TABLE if ms.is_estimate else PROSE
            text += f" ({shown(share.bounded(None), '.0%', notation=notation)})"
        rows.append((name, f"{text}, estimate" if ms.is_estimate else text))
    return [*rows, ("whole step", shown_ms(report.budget.step_ms))] if report.budget.steps else rows


def _what_ifs(report: Report) -> list[tuple[str, ...]]:
    """The two that are always shown, and the others that would gain anything."""
    if not report.budget.steps and not report.ranked:
        return []
    prices = {c: report.what_if[c] for c in (*report.ranked, *wording.SIDE_BY_SIDE)}
    return [
        (cause, wording.gain(price), wording.assumption(report, cause))
        for cause, price in prices.items()
        if cause in wording.SIDE_BY_SIDE
        or (not isinstance(price, Absent) and price.gain.value >= 1.01)
    ]


def _host_functions(report: Report) -> list[str]:
    return [f"{share} {name}" for share, name in diagnosis_wording.host_rows(report)]
