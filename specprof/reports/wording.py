"""The phrases that the text report and the dashboard share."""

from __future__ import annotations

from typing import NamedTuple

from specprof.analysis.diagnose.verdict import ORIGINS, Finding
from specprof.analysis.measure.drafters import DrafterTotal
from specprof.analysis.predict.pricing import NOTICEABLE_SHARE, WhatIf
from specprof.analysis.report import Report
from specprof.explain.advice.fusion import without_fusion
from specprof.explain.figures import IN_TABLE, NOT_MEASURED, UNDER_HEADING, WORDS, shown, shown_ms
from specprof.explain.reasons import counted
from specprof.model.figure import Absent, Figure, Known, derived, unless_absent
from specprof.model.reasons import Why
from specprof.reports import caveats, rank_wording

LISTED_SUSPECTS, LONGEST_SHOWN_NAME = 4, 100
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
    return f"{number} ({lead} {ORIGINS[baseline.origin]})"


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


def assumption(price: WhatIf | Absent) -> str:
    return "" if isinstance(price, Absent) else price.assumption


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


def _suspects(names: list[str]) -> str:
    shown = [
        name if len(name) <= LONGEST_SHOWN_NAME else f"{name[:LONGEST_SHOWN_NAME]}..."
        for name in names[:LISTED_SUSPECTS]
    ]
    if len(names) > LISTED_SUSPECTS:
        shown.append(f"and {len(names) - LISTED_SUSPECTS} more, in --json")
    return (
        "These kernels may be collectives, as the ranks end them together or they are large and "
        f"unfamiliar; their time counts in their phase, not in transfer: {'; '.join(shown)}."
    )


def notices(report: Report) -> list[str]:
    lines = [f"{text[:1].upper()}{text[1:]}." for text in report.facts.notices]
    lines += rank_wording.notices(report)
    budget, baseline = report.budget, unless_absent(report.baseline)
    verify, transfer, wait = (budget.parts_ms[p] for p in ("verify", "transfer", "rank_wait"))
    if budget.steps and isinstance(verify, Known) and isinstance(transfer, Absent):
        lines.append("Draft and verify contain their collectives.")
    elif transfer.is_estimate and isinstance(wait, Absent):
        lines.append("Draft contains its collectives, and verify its wait for other ranks.")
    if report.facts.replicas > 1:
        lines.append("Counts and tok/s are totals of the replicas; a step and its batch are one's.")
    if budget.has_fused_kernels:
        fused = "Some all-reduce kernels are fused with other work, which transfer includes."
        lines.append(f"{fused} {without_fusion(report.facts)}")
    if report.suspected_collectives:
        lines.append(_suspects(report.suspected_collectives))
    lines += [
        f"{phase.capitalize()} is possibly launch-bound: it has no full graph, so its time "
        "includes any in which the GPU waited for the host. --kernels tells them apart."
        for phase in report.possibly_launch_bound
    ]
    if pauses_s := report.seen.timed.pauses_s:
        pauses = f"{counted(len(pauses_s), 'step')}, {sum(pauses_s):.1f} s in all"
        lines.append(f"The server paused or stalled in {pauses}; the times leave those out.")
    if baseline and baseline.differences:
        each = (f"{name} {there} there, {here} here" for name, there, here in baseline.differences)
        lines.append(f"The baseline's settings differ: {'; '.join(each)}.")
    if baseline and baseline.ignores_context:
        lines.append("Context length is not measured, so the baseline matches batch size alone.")
    if report.lost_steps:
        lines.append(f"{counted(report.lost_steps, 'step')} lost; totals leave those out.")
    if report.damaged:
        lines.append("The file is damaged; the figures cover what could be read.")
    return lines
