"""The phrases that the text report and the dashboard share."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from specprof.analysis.diagnose.verdict import ORIGINS, Finding
from specprof.analysis.measure.budget import Budget
from specprof.analysis.measure.drafters import DrafterTotal
from specprof.analysis.measure.window_gaps import SOURCE_NAMES
from specprof.analysis.predict.pricing import NOTICEABLE_SHARE, WhatIf
from specprof.analysis.report import Report
from specprof.analysis.resampling import Interval
from specprof.explain.advice.fusion import without_fusion
from specprof.reports import rank_wording

NOT_MEASURED = "not measured"
LISTED_SUSPECTS, LONGEST_SHOWN_NAME = 4, 100
SIDE_BY_SIDE = ("proposer", "interconnect")
GAP_LABELS = {"step_ms": "step time", "tokens_per_s": "tok/s", "break_even": "break-even"}


class BudgetRow(NamedTuple):
    name: str
    time: str
    share: float | None  # of the step
    is_estimate: bool


def figure(value: float | None, style: str, unit: str = "") -> str:
    return NOT_MEASURED if value is None else f"{value:{style}}{unit}"


def milliseconds(ms: float | None) -> str:
    return figure(ms, ".3f" if ms and ms < 0.1 else ".2f", " ms")


def within(interval: Interval | None, style: str) -> str:
    """A 95% interval, to follow its figure. Nothing where its ends print the same."""
    low, high = (f"{end:{style}}" for end in interval or (0, 0))
    return "" if low == high else f" [{low}, {high}]"


def finding(found: Finding) -> str:
    return f"{found.evidence}. {found.advice} {found.confirm}".strip()


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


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
    unnamed = {"traces": "torch profiler traces", "log": "an unnamed engine"}
    return ", ".join(filter(None, parts)) or unnamed.get(facts.source or "", "")


def extent(report: Report) -> str:
    """How much the figures cover."""
    if report.windows is None:
        return "the last " * bool(report.first_step) + counted(report.steps, "step")
    runs = report.windows.runs
    which = "".join(f" of run {run.number}" for run in runs if run.is_shown and len(runs) > 1)
    source = SOURCE_NAMES[report.facts.source or "log"]
    return f"{counted(report.windows.count, 'window')}{which}, from {source}"


def mark(report: Report, key: str) -> str:
    """To follow the figure that has this key in the JSON."""
    return ", estimated" * (key in report.estimated)


def accept_length(report: Report) -> str:
    bound = "at least " * report.acceptance.accept_length_is_lower_bound
    return bound + figure(report.acceptance.accept_length, ".2f") + mark(report, "accept_length")


def coverage(report: Report) -> str:
    share = report.acceptance.coverage
    return figure(share, ".1%" if 0 < (share or 0) < 0.1 else ".0%") + mark(report, "coverage")


def accepted(report: Report) -> str:
    counts = report.acceptance
    if counts.accepted is None:
        return NOT_MEASURED
    of = " tokens" if counts.drafted is None else f" of {counts.drafted:,} drafted tokens"
    drafts = "" if counts.drafts is None else f", in {counted(counts.drafts, 'draft')}"
    is_estimate = report.estimated.keys() & {"counts", "counts.drafts"}
    return f"{counts.accepted:,}{of}{drafts}" + ", estimated" * bool(is_estimate)


def step_basis(report: Report) -> str:
    """What the step's time is a mean of."""
    if report.windows is None:
        return counted(report.budget.steps if report.budget else 0, "decode step")
    return counted(report.windows.timed, "window")


def rate(report: Report) -> str:
    budget = report.budget
    if budget is None or budget.tokens_per_s is None:
        return NOT_MEASURED
    return (
        f"{budget.tokens_per_s:.1f}{within(budget.tokens_per_s_interval, '.1f')} "
        f"({budget.tokens_per_s_per_request:.1f} a request, at batch {budget.batch:.1f})"
        f"{mark(report, 'tokens_per_s')}"
    )


def speedup(report: Report) -> str:
    baseline = report.baseline
    if baseline is None:
        return NOT_MEASURED
    origin = f"{'estimated ' * baseline.is_estimate}from {ORIGINS[baseline.origin]}"
    return f"{baseline.speedup:.2f}x{within(baseline.speedup_interval, '.2f')} ({origin})"


def tokens_per_step(report: Report) -> str:
    text = figure(report.acceptance.tokens_per_step, ".2f") + mark(report, "tokens_per_step")
    baseline = report.baseline
    if baseline is None:
        return text
    estimated = ", estimated" if baseline.is_estimate else ""
    return f"{text} (break-even {baseline.break_even:.2f}{estimated})"


def gain(price: WhatIf | None) -> str:
    if price is None:
        return NOT_MEASURED
    new_rate = "" if price.tokens_per_s is None else f", {price.tokens_per_s:.1f} tok/s"
    return f"{price.bound}{price.gain:.2f}x{within(price.interval, '.2f')}{new_rate}"


def budget_rows(report: Report) -> list[BudgetRow]:
    budget = report.budget
    if budget is None:
        printed_ms = report.windows.phase_ms if report.windows else {}
        return [BudgetRow(name, milliseconds(ms), None, False) for name, ms in printed_ms.items()]
    bounds = {
        "transfer": "≥ "
        if budget.transfer_is_lower_bound
        else "≤ " * budget.transfer_is_upper_bound,
        "rank_wait": "≥ " * budget.rank_wait_is_lower_bound
        + "≤ " * budget.rank_wait_is_upper_bound,
    }
    return [
        BudgetRow(
            name.replace("_", " "),
            NOT_MEASURED if ms is None else bounds.get(name, "") + milliseconds(ms),
            None if ms is None else ms / budget.step_ms,
            name in budget.estimated_parts,
        )
        for name, ms in budget.parts_ms.items()
    ]


def draft_parts(report: Report) -> list[tuple[str, str]]:
    """The two parts of the draft phase, where it has catch-up."""
    budget = report.budget
    if budget is None or budget.catch_up_ms is None:
        return []
    return [
        ("proposing", milliseconds(budget.draft_without_catch_up_ms)),
        ("catch-up", milliseconds(budget.catch_up_ms)),
    ]


def traced_parts(report: Report) -> dict[str, BudgetRow]:
    """By the part of the budget that holds it: the GPU's idle time in a phase, and its busy time
    between them. What is too short to matter is left out.
    """
    budget = report.budget
    if budget is None:
        return {}
    times_ms = {phase: ("GPU idle", ms) for phase, ms in (budget.idle_ms or {}).items()}
    times_ms["host"] = ("GPU busy", budget.host_busy_ms or 0)
    origins = _origins_of_traced_parts(budget)
    return {
        part: BudgetRow(name, milliseconds(ms), ms / budget.step_ms, origins[name] is not None)
        for part, (name, ms) in times_ms.items()
        if ms >= NOTICEABLE_SHARE * budget.step_ms
    }


def _origins_of_traced_parts(budget: Budget) -> dict[str, str | None]:
    return {"GPU idle": budget.idle_estimated_from, "GPU busy": budget.host_busy_estimated_from}


def drafter(total: DrafterTotal) -> str:
    took = "" if total.draft_ms is None else f" took {milliseconds(total.draft_ms)}"
    length = "" if total.accept_length is None else f"; length {total.accept_length:.2f}"
    return (
        f"{total.accepted:,} of {total.drafted:,} accepted, in {counted(total.drafts, 'draft')}; "
        f"{counted(total.calls, 'call')}{took}{length}"
    )


def gaps(report: Report) -> list[str]:
    """What is not measured, once for each reason."""
    return _by_reason(report.not_measured)


def estimates(report: Report) -> list[str]:
    """What is estimated, once for each origin. The budget marks its own parts."""
    origins = report.estimated.items()
    others = {key: text for key, text in origins if "_ms." not in key}
    if budget := report.budget:
        shown = {row.name for row in traced_parts(report).values()}
        for name, origin in _origins_of_traced_parts(budget).items():
            # The summary names the origin of the collectives.
            if name in shown and origin and origin != budget.estimated_from:
                others[name] = origin
    return _by_reason({key: f"from {text}" for key, text in others.items()})


def _by_reason(reasons: dict[str, str]) -> list[str]:
    names_by_reason = defaultdict(list)
    for name, reason in reasons.items():
        label = name.rpartition(".")[2] + (" gain" if name.startswith("what_if.") else "")
        names_by_reason[reason].append(GAP_LABELS.get(label, label.replace("_", " ")))
    return [f"{', '.join(names)}: {reason}" for reason, names in names_by_reason.items()]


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
    parts_ms = report.budget.parts_ms if report.budget else {}
    if parts_ms.get("verify") is not None and parts_ms["transfer"] is None:
        lines.append("Draft and verify contain their collectives.")
    elif report.budget and report.budget.estimated_from and parts_ms["rank_wait"] is None:
        lines.append("Draft contains its collectives, and verify its wait for other ranks.")
    if report.facts.replicas > 1:
        lines.append("Counts and tok/s are totals of the replicas; a step and its batch are one's.")
    if report.budget and report.budget.has_fused_kernels:
        fused = "Some all-reduce kernels are fused with other work, which transfer includes."
        lines.append(f"{fused} {without_fusion(report.facts)}")
    if report.suspected_collectives:
        lines.append(_suspects(report.suspected_collectives))
    lines += [
        f"{phase.capitalize()} is possibly launch-bound: it has no full graph, so its time "
        "includes any in which the GPU waited for the host. --kernels tells them apart."
        for phase in report.possibly_launch_bound
    ]
    if report.pauses_s:
        pauses = f"{counted(len(report.pauses_s), 'step')}, {sum(report.pauses_s):.1f} s in all"
        lines.append(f"The server paused or stalled in {pauses}; the times leave those out.")
    if report.baseline and report.baseline.differences:
        lines.append(f"The baseline's settings differ: {'; '.join(report.baseline.differences)}.")
    if report.baseline and report.baseline.ignores_context:
        lines.append("Context length is not measured, so the baseline matches batch size alone.")
    if report.lost_steps:
        lines.append(f"{counted(report.lost_steps, 'step')} lost; totals leave those out.")
    if report.damaged:
        lines.append("The file is damaged; the figures cover what could be read.")
    return lines
