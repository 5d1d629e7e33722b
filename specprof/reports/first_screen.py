"""What `report` prints without --full: the answer and its main figures, on one screen."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from specprof.analysis.diagnose.faults import Fault
from specprof.analysis.measure.against_plain.loads import AtLoad
from specprof.analysis.report import Report
from specprof.explain.explanation import explain
from specprof.explain.figures import BRIEF, IN_TABLE, SIGNS
from specprof.explain.names import listed
from specprof.explain.reasons import counted
from specprof.model.figure import Absent, Known
from specprof.reports import text
from specprof.reports.document import (
    Cell,
    Document,
    Paragraph,
    Section,
    Shown,
    Table,
    TableColumn,
    TableRow,
    joined,
)
from specprof.reports.sections import budget, headline, loads

ROWS, COLUMNS = 30, 80
MOST_LOADS, NAMED_FINDINGS, MOST_TRACE_TOTALS = 5, 3, 4
FIGURE_COLUMNS = (TableColumn(width=8, gap=2), TableColumn(gap=1))


def first_screen(report: Report, whole: Document) -> Document:
    """The fullest choice that fits. It is the same in every terminal."""
    for sections in _choices(report, whole):
        if text.render(Document(sections), COLUMNS).count("\n") < ROWS:
            break
    return Document(sections)


def _choices(report: Report, whole: Document) -> Iterator[list[Section]]:
    """The counts give way first, then the notes, some loads, the figures and the other loads."""
    opening = [whole["verdict"], _budget(report, whole["budget"]), _gains(whole["what_ifs"])]
    if isinstance(report.trial, Absent):
        opening.append(whole["trial"])
    elif report.trial is not None:  # it was asked for, and it measures what the gains only estimate
        opening[2] = whole["trial"]
    if not report.budget.steps:  # traces without steps have only their totals to show
        opening.insert(2, _first_rows(whole["traces"]))
    figures, notes = Section(whole["headline"].title, [_figures(report)]), whole["notes"]
    with_counts = replace(figures, blocks=[*figures.blocks, _counts(report)])
    by_load = [
        loads.table_of(_main_loads(report, count), _title(report, count))
        for count in range(min(len(report.by_load), MOST_LOADS), 1, -1)
    ]
    for each in (with_counts, figures):
        yield [*opening, each, *by_load[:1], notes, _where_the_rest_is(report, 0)]
    rest = _where_the_rest_is(report, len(notes.items()))
    yield [*opening, with_counts, *by_load[:1], rest]
    yield from ([*opening, figures, each, rest] for each in by_load)
    yield from ([*opening, each, rest] for each in by_load[-1:])
    yield [*opening, figures, rest]
    yield [*opening, rest]


def _budget(report: Report, whole: Section) -> Section:
    """Without what is inside its parts. One rank has no collectives."""
    if not report.budget.steps:
        return whole
    parts = [part for part in budget.step_parts(report).values() if part.ms.value != 0]
    has_estimates = any(part.ms.is_estimate for part in parts)
    rows = [part.row(has_estimates) for part in parts if isinstance(part.ms, Known)]
    absent = ", ".join(part.name for part in parts if isinstance(part.ms, Absent))
    lacking = [("not measured:", absent if rows else "the parts of a step")] if absent else []
    return Section(whole.title, [budget.times(rows), Table(lacking, FIGURE_COLUMNS)])


def _first_rows(whole: Section) -> Section:
    tables = (block for block in whole.blocks if isinstance(block, Table))
    return Section(whole.title, [t._replace(rows=t.rows[:MOST_TRACE_TOTALS]) for t in tables])


def _gains(whole: Section) -> Section:
    """Without what each assumes, and with the title in the headings."""
    tables = []
    for table in (block for block in whole.blocks if isinstance(block, Table)):
        left, right = table.columns
        columns = [
            left._replace(heading=f"Estimated gain from a good {left.heading}", gap=0, width=38),
            right._replace(heading=f"From a good {right.heading}"),
        ]
        tables.append(table._replace(rows=table.rows[:1], columns=columns))
    return Section(blocks=tables)


def _figures(report: Report) -> Table:
    counts, rate = report.acceptance, report.budget.tokens_per_s
    batch = (
        " at batch ",
        Shown(report.budget.batch, ".1f", notation=IN_TABLE if rate.is_estimate else BRIEF),
    )
    speed = [
        Shown(rate, ".1f", " tok/s", BRIEF, note=batch if report.budget.batch.value else ""),
        Shown(counts.tokens_per_step, ".2f", " tokens per step", BRIEF),
    ]
    if isinstance(counts.tokens_per_step, Absent):
        speed[1] = Shown(counts.accept_length, ".2f", " accept length", BRIEF)
    if isinstance(speed[1].figure, Absent):
        speed[1] = Shown(counts.accept_rate, ".0%", " of drafted tokens accepted", BRIEF)
    known: list[Cell] = [each for each in speed if isinstance(each.figure, Known)]
    if isinstance(report.prefill_share, Known):
        known.append(["prefill ", Shown(report.prefill_share, ".0%", " of time", BRIEF)])
    rows: list[TableRow] = [("speed", joined("; ", known))] if known else []
    rows += headline.queue(report)
    named = {"step": report.latency.step, "token gap": report.latency.inter_token}
    times: list[Cell] = [
        [f"{name} ", Shown(each.p50, ".1f", "", SIGNS), " / ", Shown(each.p99, ".1f", " ms", SIGNS)]
        for name, each in named.items()
        if not isinstance(each, Absent)
    ]
    rows += [("p50/p99", joined("; ", times))] if times else []
    rows += headline.overhead(report)
    return Table(rows, FIGURE_COLUMNS)


def _counts(report: Report) -> Table:
    counts, rows = report.acceptance, list[TableRow]()
    if counts.speculating and isinstance(counts.accepted, Known):
        rows.append(("accepted", headline.accepted(counts)))
    if isinstance(counts.accept_length, Known) and isinstance(counts.tokens_per_step, Known):
        drafts: list[Cell] = ["accept length ", Shown(counts.accept_length, ".2f", notation=BRIEF)]
        if isinstance(counts.coverage, Known):
            style = headline.coverage_style(counts)
            drafts += ["; a draft in ", Shown(counts.coverage, style, " of steps", BRIEF)]
        rows.append(("drafts", drafts))
    return Table(rows, FIGURE_COLUMNS)


def _main_loads(report: Report, count: int) -> list[AtLoad]:
    """Those that the verdict names, and then those with the most time."""
    every, named = report.by_load, []
    if Fault.LOSES_AT_LOAD in report.verdict.faults:
        named = [at for at in every if at.pays][:1] + [at for at in every if at.loses][:1]
    chosen = sorted(every, key=lambda load: (load not in named, -load.time_share.value))[:count]
    return [load for load in every if load in chosen]


def _title(report: Report, count: int) -> str:
    every = len(report.by_load)
    return "By load" if count == every else f"By load, {count} of {every}"


def _where_the_rest_is(report: Report, hidden_notes: int) -> Section:
    causes = list(dict.fromkeys(finding.cause for finding in explain(report).findings))
    if len(causes) > NAMED_FINDINGS:
        causes[NAMED_FINDINGS - 1 :] = [f"{len(causes) - NAMED_FINDINGS + 1} more"]
    found = f"Findings: {listed(causes)}. " if causes else ""
    runs = f", and --run chooses among {len(report.runs)} runs" if len(report.runs) > 1 else ""
    rest = f"{counted(hidden_notes, 'note')} and more" if hidden_notes else "the rest"
    return Section(blocks=[Paragraph(f"{found}`report --full` has {rest}{runs}.", wraps=True)])
