"""The phrases about graphs and traced kernels that the text report and the dashboard share."""

from __future__ import annotations

from specprof.analysis.measure.budget import CollectiveTotal
from specprof.analysis.measure.burst import BurstSummary
from specprof.analysis.measure.kernels import RankTotal
from specprof.analysis.report import Report
from specprof.reports.rank_wording import profiled
from specprof.reports.wording import NOT_MEASURED, counted, figure, milliseconds

CLASS_NAMES = {"gemm": "GEMM", "moe": "MoE", "collective": "collectives", "copy": "copies"}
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
    if burst.stall_ms is None and not burst.steps:
        return [("steps", steps)]
    rows = [("steps", steps), ("stall", figure(burst.stall_ms, ",.0f", " ms"))]
    return [*rows, ("steps afterwards", _afterwards(burst)), *_collectives(burst.collectives)]


def continuous_rows(report: Report) -> Rows:
    found = report.continuous
    if found is None:
        return []
    rows = [("status", UNPROVEN)] if UNPROVEN else []
    if not found.steps:
        return [("steps", f"{NOT_MEASURED}: {found.problem or 'no window has ended yet'}"), *rows]
    steps = f"{found.steps:,} traced"
    if found.windows:
        steps += f", in {counted(found.windows, 'window')}"
    if found.steps_in_report < found.steps:
        steps += f"; this report has {found.steps_in_report:,} of them"
    rows.append(("steps", steps))
    if found.problem:
        rows.append(("stopped", found.problem))
    else:
        rows.append(("now tracing", figure(found.share, ".1%", " of the steps")))
    slowdown = None if found.slowdown is None else found.slowdown - 1
    return [
        *rows,
        ("slowdown", figure(slowdown, "+.1%", " in a traced step, at like load")),
        ("cost", figure(found.cost, ".1%", " of the throughput, by estimate")),
        ("stall", figure(found.stall_ms, ",.0f", " ms, at the start")),
        *_collectives(found.collectives),
    ]


def _afterwards(burst: BurstSummary) -> str:
    if burst.slowdown is None:
        return "not compared: too few decode steps of like load before and after"
    return (
        f"{milliseconds(burst.step_ms_after)} against {milliseconds(burst.step_ms_before)} "
        f"before, at like load ({burst.slowdown - 1:+.1%})"
    )


def _collectives(totals: dict[str, CollectiveTotal] | None) -> Rows:
    return [
        (
            op.replace("_", "-"),
            f"{counted(total.calls, 'call')}, {total.total_ms:,.3f} ms a rank; transfer "
            f"{'≤ ' * total.transfer_is_upper_bound}{total.transfer_ms:,.3f} ms",
        )
        for op, total in (totals or {}).items()
    ]


def trace_rows(report: Report) -> Rows:
    """All that traces hold, in steps or not."""
    if report.facts.source != "traces" or report.kernels is None:
        return []
    ranks = report.kernels.ranks
    rows = [(f"rank {total.rank}", _rank(total)) for total in ranks[:LISTED_RANKS]]
    if len(ranks) > LISTED_RANKS:
        rows.append(("...", "--json has every rank"))
    return [*_collectives(report.collectives), *(row for row in rows if row[1])]


def _rank(total: RankTotal) -> str:
    parts = []
    if total.kernels is not None:
        parts.append(counted(total.kernels, "kernel"))
        if total.graph_launches:
            parts[-1] += f" ({total.graph_kernels:,} in {counted(total.graph_launches, 'replay')})"
        parts.append(f"busy {total.busy_ms:,.2f} of {total.total_ms:,.2f} ms")
    if all_reduce := total.collectives.get("all_reduce"):
        parts.append(f"all-reduce {all_reduce.total_ms:,.3f} ms")
    return ", ".join(parts)


def class_title(report: Report) -> str:
    by_class = report.kernels and report.kernels.by_class
    if not by_class:
        return ""
    steps = counted(by_class.steps, f"{profiled(report)} {by_class.step_kind} step")
    return f"{milliseconds(sum(by_class.verify_ms.values()))}, the mean of {steps}"


def class_rows(report: Report) -> list[tuple[str, str, float]]:
    """Each class that took time in verify: its name, its time in words, and its share."""
    by_class = report.kernels and report.kernels.by_class
    times_ms = by_class.verify_ms if by_class else {}
    return [
        (CLASS_NAMES.get(name, name), milliseconds(ms), ms / sum(times_ms.values()))
        for name, ms in times_ms.items()
        if ms > 0
    ]


def idle(report: Report) -> str:
    by_class = report.kernels and report.kernels.by_class
    times_ms = by_class.idle_ms if by_class else {}
    return ", ".join(f"{phase} {milliseconds(ms)}" for phase, ms in times_ms.items())
