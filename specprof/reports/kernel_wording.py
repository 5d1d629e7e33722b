"""The phrases about graphs and traced kernels that the text report and the dashboard share."""

from __future__ import annotations

from specprof.analysis.measure.collective_totals import CollectiveTotals
from specprof.analysis.measure.kernels import RankTotal
from specprof.analysis.measure.tracing import BurstSummary
from specprof.analysis.report import Report
from specprof.explain.figures import BRIEF, NOT_MEASURED, WORDS, shown, shown_ms
from specprof.explain.reasons import counted, explained
from specprof.model.figure import Absent, Figure, Known, measured, unless_absent
from specprof.reports.rank_wording import profiled

CLASS_NAMES = {"gemm": "GEMM", "moe": "MoE", "collective": "collectives", "copy": "copies"}
BY_ESTIMATE = WORDS._replace(estimate="{}, by estimate")
LISTED_RANKS = 16
UNPROVEN = "this mode has not yet run on a GPU, only on a simulated one"  # empty once it has
Rows = list[tuple[str, str]]


def graph_modes(report: Report) -> str:
    return ", ".join(f"{share:.0%} {mode}" for mode, share in (report.graph_modes or {}).items())


def burst_rows(report: Report) -> Rows:
    burst = report.burst
    if burst is None:
        return []
    asked = "" if burst.asked_steps is None else f" of {burst.asked_steps:,} asked for"
    steps = f"{burst.steps:,}{asked}" + (f"; ended: {burst.ended}" if burst.ended else "")
    if burst.problem or not burst.steps:
        steps = f"{NOT_MEASURED}: {burst.problem or 'the burst has not finished'}"
    if isinstance(burst.stall_ms, Absent) and not burst.steps:
        return [("steps", steps)]
    rows = [("steps", steps), ("stall", _or_why(burst.stall_ms, ",.0f", " ms"))]
    return [*rows, ("steps afterwards", _afterwards(burst)), *_collectives(burst.collectives)]


def continuous_rows(report: Report) -> Rows:
    found = report.continuous
    if found is None:
        return []
    rows = [("status", UNPROVEN)] if UNPROVEN else []
    if not found.steps:
        return [("steps", f"{NOT_MEASURED}: {found.problem or 'no window has ended yet'}"), *rows]
    steps = f"{found.steps:,} traced"
    if found.windows.value:
        steps += f", in {counted(int(found.windows.value), 'window')}"
    if found.steps_in_report < found.steps:
        steps += f"; this report has {found.steps_in_report:,} of them"
    rows.append(("steps", steps))
    if found.problem:
        rows.append(("stopped", found.problem))
    else:
        rows.append(("now tracing", _or_why(found.share, ".1%", " of the steps")))
    return [
        *rows,
        ("slowdown", _or_why(found.slowdown - 1, "+.1%", " in a traced step, at like load")),
        ("cost", _or_why(found.cost, ".1%", " of the throughput")),
        ("stall", _or_why(found.stall_ms, ",.0f", " ms, at the start")),
        *_collectives(found.collectives),
    ]


def _or_why(figure: Figure, style: str, unit: str) -> str:
    text = shown(figure, style, unit, BY_ESTIMATE)
    return f"{text}: {explained(figure.reason)}" if isinstance(figure, Absent) else text


def _afterwards(burst: BurstSummary) -> str:
    if isinstance(burst.slowdown, Absent):
        return f"not compared: {explained(burst.slowdown.reason)}"
    return (
        f"{shown_ms(burst.step_ms_after)} against {shown_ms(burst.step_ms_before)} "
        f"before, at like load ({shown(burst.slowdown - 1, '+.1%')})"
    )


def _collectives(totals: CollectiveTotals) -> Rows:
    return [
        (
            op.replace("_", "-"),
            f"{counted(total.calls, 'call')}, {total.total_ms:,.3f} ms a rank; transfer "
            f"{shown(total.transfer_ms, ',.3f', ' ms', BRIEF)}",
        )
        for op, total in (unless_absent(totals) or {}).items()
    ]


def trace_rows(report: Report) -> Rows:
    """All that traces hold, in steps or not."""
    if not report.source.traces_every_step or report.kernels is None:
        return []
    ranks = report.kernels.ranks
    rows = [(f"rank {total.rank}", _rank(total)) for total in ranks[:LISTED_RANKS]]
    if len(ranks) > LISTED_RANKS:
        rows.append(("...", "--json has every rank"))
    return [*_collectives(report.collectives), *(row for row in rows if row[1])]


def _rank(total: RankTotal) -> str:
    parts = []
    if isinstance(total.kernels, Known):
        parts.append(counted(int(total.kernels.value), "kernel"))
        if launches := total.graph_launches.value:
            parts[-1] += (
                f" ({shown(total.graph_kernels, ',')} in {counted(int(launches), 'replay')})"
            )
        parts.append(f"busy {shown(total.busy_ms, ',.2f')} of {shown(total.total_ms, ',.2f')} ms")
    if all_reduce := total.collectives.get("all_reduce"):
        parts.append(f"all-reduce {all_reduce.total_ms:,.3f} ms")
    return ", ".join(parts)


def class_title(report: Report) -> str:
    by_class = report.kernels and report.kernels.by_class
    if not by_class:
        return ""
    steps = counted(by_class.steps, f"{profiled(report)} {by_class.step_kind} step")
    return f"{shown_ms(measured(sum(by_class.verify_ms.values())))}, the mean of {steps}"


def class_rows(report: Report) -> list[tuple[str, Known, Known]]:
    """Each class that took time in verify: its name, its time, and its share."""
    by_class = report.kernels and report.kernels.by_class
    times_ms = by_class.verify_ms if by_class else {}
    return [
        (CLASS_NAMES.get(name, name), measured(ms), measured(ms / sum(times_ms.values())))
        for name, ms in times_ms.items()
        if ms > 0
    ]


def idle(report: Report) -> str:
    by_class = report.kernels and report.kernels.by_class
    times_ms = by_class.idle_ms if by_class else {}
    return ", ".join(f"{phase} {shown_ms(measured(ms))}" for phase, ms in times_ms.items())
