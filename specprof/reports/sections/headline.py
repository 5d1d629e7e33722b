"""What was profiled, and its main figures."""

from __future__ import annotations

import math

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.latency import Percentiles
from specprof.analysis.measure.runs import RunSummary
from specprof.analysis.report import Report
from specprof.explain.figures import BRIEF, IN_TABLE, SIGNS, UNDER_HEADING, WORDS
from specprof.explain.names import BASELINE_ORIGINS
from specprof.explain.reasons import counted
from specprof.explain.sources import extent, server_name
from specprof.model.figure import Absent, Known, derived
from specprof.reports.document import (
    Cell,
    Paragraph,
    Section,
    Shown,
    Table,
    TableColumn,
    TableRow,
    Verbatim,
    joined,
)
from specprof.reports.sections.budget import graph_modes
from specprof.version import __version__

MOST_POSITIONS, MOST_POSITIONS_IN_BRIEF = 12, 8
OVERHEAD = "overhead"
COLUMNS_IN_BRIEF = (TableColumn("Figure"), TableColumn("Value, with its 95% interval"))


def headline(report: Report) -> Section:
    counts, server = report.acceptance, server_name(report)
    rows: list[TableRow] = [("tok/s", _rate(report)), ("tokens per step", _tokens_per_step(report))]
    of_drafts: list[TableRow] = [
        ("speed-up", speedup(report)),
        ("accept length", Shown(counts.accept_length, ".2f")),
        ("coverage", Shown(counts.coverage, coverage_style(counts))),
    ]
    if isinstance(report.prefill_share, Known):
        rows.append(("prefill", Shown(report.prefill_share, ".0%", " of the busy time")))
    brief = list(rows)
    if counts.speculating:
        brief += of_drafts
        brief.append(("accepted by position", _by_position(counts, MOST_POSITIONS_IN_BRIEF)))
    if counts.speculating and counts.is_measured:
        rows += [*of_drafts, ("accepted", accepted(counts))]
        rows.append(("by position", _by_position(counts, MOST_POSITIONS, " ...")))
    in_both = [*queue(report), *latencies(report), *_cpu(report), *overhead(report)]
    rows += in_both
    brief += in_both
    about = f", {extent(report)}, profiled with specprof {__version__}"
    opening = Paragraph([Verbatim(server or "unknown server"), about])
    in_brief = Section(blocks=[opening, Table(brief + graph_modes(report), COLUMNS_IN_BRIEF)])
    title = f"{server}: {extent(report)}"
    return Section(title, [Table(rows)], in_brief)


def queue(report: Report) -> list[TableRow]:
    queued = report.budget.queued
    return (
        [] if isinstance(queued, Absent) else [("queue", Shown(queued, ".1f", " requests", BRIEF))]
    )


def latencies(report: Report) -> list[TableRow]:
    named = {"step time": report.latency.step, "token gap": report.latency.inter_token}
    return [
        (label, joined(", ", _percentiles(each)))
        for label, each in named.items()
        if not isinstance(each, Absent)
    ]


def _cpu(report: Report) -> list[TableRow]:
    if isinstance(cpu := report.cpu, Absent):
        return []
    wait: list[Cell] = [Shown(cpu.waited_share, ".0%", " of the time")]
    if cpu.limit_cores and cpu.throttled_share.value:
        wait += [
            f"; a limit of {cpu.limit_cores:g} cores explains ",
            Shown(cpu.throttled_share, ".0%"),
        ]
    return [("wait for a core", wait)]


def overhead(report: Report) -> list[TableRow]:
    if isinstance(cost := report.probe_cost, Absent):
        return []
    time = Shown(cost.us_per_step, ",.0f" if cost.us_per_step.value >= 10 else ".1f", " µs", SIGNS)
    # Enough decimals that a small share does not read as nothing.
    decimals = max(1, -math.floor(math.log10(100 * cost.share.value or 1)))
    share = Shown(cost.share, f".{decimals}%", notation=SIGNS)
    return [(OVERHEAD, ["specprof's hooks took ", time, " of a step (", share, ")"])]


def _percentiles(found: Percentiles) -> list[Cell]:
    named = {"p50": found.p50, "p90": found.p90, "p99": found.p99}
    return [[f"{name} ", Shown(ms, ".1f", " ms", BRIEF)] for name, ms in named.items()]


def settings(report: Report) -> Section:
    """Only the summary has them."""
    text = ", ".join(f"{name}={value}" for name, value in report.facts.settings.items())
    blocks = [Paragraph(["Settings: ", Verbatim(text)])] if text else []
    return Section(in_brief=Section(blocks=blocks))


def runs(report: Report) -> Section:
    if len(report.runs) < 2:
        return Section()
    table = Table(list(map(_run, report.runs)))
    return Section("Runs (choose one with --run)", [table], Section("Runs", [table]))


def speedup(report: Report) -> Cell:
    baseline = report.baseline
    if isinstance(baseline, Absent):
        return Shown(baseline)
    lead = "estimated from" if baseline.speedup.is_estimate else "from"
    number = Shown(baseline.speedup, ".2f", "x", UNDER_HEADING, with_interval=True)
    warm = " once warm" if report.warm_up else ""
    return [number, f"{warm} ({lead} {BASELINE_ORIGINS[baseline.origin]})"]


def coverage_style(counts: Acceptance) -> str:
    return ".1%" if 0 < (counts.coverage.value or 0) < 0.1 else ".0%"


def accepted(counts: Acceptance) -> Shown:
    """One mark covers the three counts."""
    accepted, drafted, drafts = counts.accepted, counts.drafted, counts.drafts
    if isinstance(accepted, Absent):
        return Shown(accepted)
    of = f" of {drafted.value:,} drafted tokens" if isinstance(drafted, Known) else " tokens"
    if isinstance(drafts, Known):
        of += f", in {counted(int(drafts.value), 'draft')}"
    known = (each for each in (accepted, drafted, drafts) if isinstance(each, Known))
    return Shown(derived(accepted.value, *known), ",", of)


def _rate(report: Report) -> Shown:
    budget = report.budget
    notation = IN_TABLE if budget.tokens_per_s.is_estimate else WORDS  # one mark covers all three
    batch = " a request, at batch ", Shown(budget.batch, ".1f", notation=IN_TABLE)
    each = Shown(budget.tokens_per_s_per_request, ".1f", notation=notation, note=batch)
    note: Cell = "" if isinstance(budget.batch, Absent) else [" (", each, ")"]
    return Shown(budget.tokens_per_s, ".1f", with_interval=True, note=note)


def _tokens_per_step(report: Report) -> Cell:
    tokens: Cell = Shown(report.acceptance.tokens_per_step, ".2f")
    if report.warm_up:
        tokens = [tokens, ", and once warm ", Shown(report.warm_up.warm_tokens_per_step, ".2f")]
    if isinstance(report.break_even, Absent):
        return tokens
    return [tokens, " (break-even ", Shown(report.break_even, ".2f"), ")"]


def _by_position(counts: Acceptance, most: int, when_cut: str = "") -> Shown:
    shares = counts.by_position
    if isinstance(shares, Absent):
        return Shown(shares)
    others = [(" ", Shown(share, ".0%", notation=IN_TABLE)) for share in shares[1:most]]
    return Shown(shares[0], ".0%", note=[others, when_cut] if len(shares) > most else others)


def _run(run: RunSummary) -> TableRow:
    counts, budget = run.acceptance, run.budget
    parts: list[Cell] = [counted(run.windows, "window")]
    figures = [
        Shown(budget.step_ms, ".1f", " ms a step", BRIEF),
        Shown(budget.tokens_per_s, ".1f", " tok/s", BRIEF),
        Shown(run.running, ".1f", " running", BRIEF),
    ]
    if counts.speculating:
        figures.insert(0, Shown(counts.tokens_per_step, ".2f", " tokens a step", BRIEF))
    else:
        parts.append("speculation off")
    if counts.accept_length.value:
        parts.append(["accept length ", Shown(counts.accept_length, ".2f", notation=BRIEF)])
    parts += [each for each in figures if each.figure.value]
    if isinstance(counts.accept_length, Absent) and isinstance(counts.accept_rate, Known):
        parts.append(Shown(counts.accept_rate, ".0%", " accepted", BRIEF))
    name = ", ".join(filter(None, (run.facts.engine, run.facts.method, run.facts.label)))
    label = f"run {run.number} (shown)" if run.is_shown else f"run {run.number}"
    return label, [f"{name or 'unnamed'}: ", joined(", ", parts)]
