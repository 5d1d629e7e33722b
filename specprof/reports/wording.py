"""The phrases that the text report and the dashboard share."""

from __future__ import annotations

from typing import NamedTuple

from specprof.analysis.measure.drafters import DrafterTotal
from specprof.analysis.predict.pricing import NOTICEABLE_SHARE, WhatIf
from specprof.analysis.report import Report
from specprof.explain.explanation import explain
from specprof.explain.figures import IN_TABLE, NOT_MEASURED, UNDER_HEADING, WORDS, shown, shown_ms
from specprof.explain.finding import Finding
from specprof.explain.names import BASELINE_ORIGINS
from specprof.explain.reasons import counted
from specprof.model.figure import Absent, Figure, Known, derived
from specprof.model.reasons import Why
from specprof.reports import caveats

SIDE_BY_SIDE = ("proposer", "interconnect")
SOURCE_NAMES = {"log": "a log", "metrics": "saved metrics", "url": "the server's endpoints"}
UNNAMED_SERVERS = {"traces": "torch profiler traces", "log": "an unnamed engine"}


class BudgetRow(NamedTuple):
    name: str
    ms: Figure
    share: Figure  # of the step


def figure(value: float | None, style: str, unit: str = "") -> str:
    """For a reading that is never an estimate."""
    return NOT_MEASURED if value is None else f"{value:{style}}{unit}"


def finding(found: Finding) -> str:
    return f"{found.evidence}. {found.advice} {found.confirm}".strip()


def bar(share: float, width: int, full: str = "█") -> str:
    return full * round(min(max(share, 0.0), 1.0) * width)


def server_line(report: Report) -> str:
    facts = report.facts
    parts = [" ".join(filter(None, [facts.engine, facts.version])), facts.model, facts.method]
    if facts.ranks:
        parts.append(counted(facts.ranks, "rank") + (f" on {facts.device}" if facts.device else ""))
    if facts.replicas > 1:
        parts.append(f"in each of {facts.replicas} replicas")
    if len(facts.nodes) > 1:
        parts.append(f"over {len(facts.nodes)} nodes")
    return ", ".join(filter(None, parts)) or UNNAMED_SERVERS.get(report.source.name, "")


def extent(report: Report) -> str:
    """How much the figures cover."""
    if report.source.has_single_steps:
        steps = counted(report.steps, "step")
        return f"the last {steps}" if report.first_step else steps
    runs = report.runs
    which = "".join(f" of run {run.number}" for run in runs if run.is_shown and len(runs) > 1)
    return f"{counted(report.seen.rows, 'window')}{which}, from {SOURCE_NAMES[report.source.name]}"


def coverage_style(report: Report) -> str:
    return ".1%" if 0 < (report.acceptance.coverage.value or 0) < 0.1 else ".0%"


def accepted(report: Report) -> str:
    """One mark covers the three counts."""
    counts = report.acceptance
    accepted, drafted, drafts = counts.accepted, counts.drafted, counts.drafts
    if isinstance(accepted, Absent):
        return shown(accepted, "")
    of = f" of {drafted.value:,} drafted tokens" if isinstance(drafted, Known) else " tokens"
    if isinstance(drafts, Known):
        of += f", in {counted(int(drafts.value), 'draft')}"
    known = (each for each in (accepted, drafted, drafts) if isinstance(each, Known))
    return shown(derived(accepted.value, *known), ",", of)


def by_position(report: Report, most: int, when_cut: str = "") -> str:
    shares = report.acceptance.by_position
    if isinstance(shares, Absent):
        return shown(shares, "")
    first, *others = shares[:most]
    rest = "".join(f" {shown(share, '.0%', notation=IN_TABLE)}" for share in others)
    return shown(first, ".0%", note=rest + (when_cut if len(shares) > most else ""))


def step_basis(report: Report) -> str:
    """What the step's time is a mean of."""
    noun = "decode step" if report.source.has_single_steps else "window"
    return counted(report.seen.timed_rows, noun)


def rate(report: Report) -> str:
    budget = report.budget
    notation = IN_TABLE if budget.tokens_per_s.is_estimate else WORDS  # one mark covers all three
    batch = f" a request, at batch {shown(budget.batch, '.1f', notation=IN_TABLE)}"
    each = shown(budget.tokens_per_s_per_request, ".1f", batch, notation)
    return shown(budget.tokens_per_s, ".1f", with_interval=True, note=f" ({each})")


def speedup(report: Report) -> str:
    baseline = report.baseline
    if isinstance(baseline, Absent):
        return shown(baseline, "")
    lead = "estimated from" if baseline.speedup.is_estimate else "from"
    number = shown(baseline.speedup, ".2f", "x", UNDER_HEADING, with_interval=True)
    return f"{number} ({lead} {BASELINE_ORIGINS[baseline.origin]})"


def tokens_per_step(report: Report) -> str:
    text = shown(report.acceptance.tokens_per_step, ".2f")
    if isinstance(report.break_even, Absent):
        return text
    return f"{text} (break-even {shown(report.break_even, '.2f')})"


def gain(price: WhatIf | Absent) -> str:
    """For under a heading that says that these are estimates. Its bound covers the new rate."""
    if isinstance(price, Absent):
        return shown(price, "")
    rate = price.tokens_per_s.value
    note = "" if rate is None else f", {rate:.1f} tok/s"
    return shown(price.gain, ".2f", "x", UNDER_HEADING, with_interval=True, note=note)


def assumption(report: Report, cause: str) -> str:
    words = explain(report).what_if.get(cause)
    return words.assumption if words else ""


def budget_rows(report: Report) -> dict[str, BudgetRow]:
    """Where no step is timed, only the phases that the engine printed."""
    budget = report.budget
    return {
        part: BudgetRow(part.replace("_", " "), ms, ms / budget.step_ms)
        for part, ms in budget.parts_ms.items()
        if budget.steps or isinstance(ms, Known)
    }


def draft_parts(report: Report) -> list[tuple[str, str]]:
    """The two parts of the draft phase, where it has catch-up."""
    budget = report.budget
    if isinstance(budget.catch_up_ms, Absent):
        return []
    return [
        ("proposing", shown_ms(budget.draft_without_catch_up_ms)),
        ("catch-up", shown_ms(budget.catch_up_ms)),
    ]


def traced_parts(report: Report) -> dict[str, BudgetRow]:
    """By the part of the budget that holds it: the GPU's idle time in a phase, and its busy time
    between them. What is too short to matter is left out.
    """
    budget = report.budget
    rows = {p: BudgetRow("GPU idle", ms, ms / budget.step_ms) for p, ms in budget.idle_ms.items()}
    rows["host"] = BudgetRow("GPU busy", budget.host_busy_ms, budget.host_busy_ms / budget.step_ms)
    return {part: row for part, row in rows.items() if (row.share.value or 0) >= NOTICEABLE_SHARE}


def drafter(total: DrafterTotal) -> str:
    took = f" took {shown_ms(total.draft_ms)}" if isinstance(total.draft_ms, Known) else ""
    text = (
        f"{total.accepted:,} of {total.drafted:,} accepted, in {counted(total.drafts, 'draft')}; "
        f"{counted(total.calls, 'call')}{took}"
    )
    length = total.accept_length
    return f"{text}; length {shown(length, '.2f')}" if isinstance(length, Known) else text


def gaps(report: Report) -> list[str]:
    """What is not measured, once for each reason."""
    return caveats.by_reason(caveats.gaps(report))


def estimates(report: Report) -> list[str]:
    """What is estimated, once for each origin. The budget marks its own parts."""
    origins = caveats.estimates(report)
    for row in traced_parts(report).values():
        if row.ms.estimated_from:
            origins[row.name] = row.ms.estimated_from
    # The summary names these two.
    named = (Why.DRAFT_FREE_STEPS(), report.seen.timed.collectives_origin)
    return caveats.by_reason({k: each for k, each in origins.items() if each not in named}, "from ")
