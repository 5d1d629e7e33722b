"""What a burst, continuous tracing or traces showed of the kernels, and what that cost."""

from __future__ import annotations

from specprof.analysis.measure.gpu_work.kernels import ByClass, RankTotal
from specprof.analysis.measure.parallel.link_use import CollectiveTotals
from specprof.analysis.report import Report
from specprof.explain.figures import BRIEF, NOT_MEASURED, WORDS
from specprof.explain.reasons import counted, explained
from specprof.explain.sources import traced_or_profiled
from specprof.model.figure import Absent, Figure, Known, measured, unless_absent
from specprof.reports.document import Cell, Section, Shown, Table, TableRow, in_ms, joined
from specprof.reports.sections.budget import TimeShare, times

CLASS_NAMES = {"gemm": "GEMM", "moe": "MoE", "collective": "collectives", "copy": "copies"}
BY_ESTIMATE = WORDS._replace(estimate="{}, by estimate")
LISTED_RANKS = 16
UNPROVEN = "this mode has not yet run on a GPU, only on a simulated one"


def burst(report: Report) -> Section:
    found = report.burst
    if found is None:
        return Section()
    asked = "" if found.asked_steps is None else f" of {found.asked_steps:,} asked for"
    steps = f"{found.steps:,}{asked}" + (f"; ended: {found.ended}" if found.ended else "")
    if found.problem or not found.steps:
        steps = f"{NOT_MEASURED}: {found.problem or 'the burst has not finished'}"
    afterwards: list[Cell] = [in_ms(found.step_ms_after), " against ", in_ms(found.step_ms_before)]
    afterwards += [" before, at like load (", Shown(found.slowdown - 1, "+.1%"), ")"]
    if isinstance(found.slowdown, Absent):
        afterwards = [f"not compared: {explained(found.slowdown.reason)}"]
    rows: list[TableRow] = [("steps", steps)]
    if found.steps or isinstance(found.stall_ms, Known):
        rows += [("stall", _or_why(found.stall_ms, ",.0f", " ms"))]
        rows += [("steps afterwards", afterwards), *_collectives(found.collectives)]
    return Section("Burst", [Table(rows)])


def continuous(report: Report) -> Section:
    found, title = report.continuous, "Continuous kernels"
    if found is None:
        return Section()
    if not found.steps:
        steps = f"{NOT_MEASURED}: {found.problem or 'no window has ended yet'}"
        return Section(title, [Table([("steps", steps), ("status", UNPROVEN)])])
    steps = f"{found.steps:,} traced"
    if found.windows.value:
        steps += f", in {counted(int(found.windows.value), 'window')}"
    if found.steps_in_report < found.steps:
        steps += f"; this report has {found.steps_in_report:,} of them"
    share = _or_why(found.share, ".1%", " of the steps")
    rows: list[TableRow] = [
        ("status", UNPROVEN),
        ("steps", steps),
        ("stopped", found.problem) if found.problem else ("now tracing", share),
        ("slowdown", _or_why(found.slowdown - 1, "+.1%", " in a traced step, at like load")),
        ("cost", _or_why(found.cost, ".1%", " of the throughput")),
        ("stall", _or_why(found.stall_ms, ",.0f", " ms, at the start")),
    ]
    return Section(title, [Table(rows + _collectives(found.collectives))])


def traces(report: Report) -> Section:
    """All that traces hold, in steps or not."""
    if not report.source.traces_every_step or report.kernels is None:
        return Section()
    rows, ranks = _collectives(report.collectives), report.kernels.ranks
    rows += [(f"rank {each.rank}", text) for each in ranks[:LISTED_RANKS] if (text := _rank(each))]
    if len(ranks) > LISTED_RANKS:
        rows.append(("...", "--json has every rank"))
    return Section("In all of the traces", [Table(rows)])


def classes(report: Report) -> Section:
    by_class = report.kernels and report.kernels.by_class
    if not by_class or not by_class.verify_shares:
        return Section()
    rows = [
        TimeShare(CLASS_NAMES.get(name, name), measured(by_class.verify_ms[name]), share).row()
        for name, share in by_class.verify_shares.items()
    ]
    each = ((phase, " ", in_ms(measured(ms))) for phase, ms in by_class.idle_ms.items())
    idle = Table([("idle in each", joined(", ", each))], key="idle")
    return Section(["Verify by kernel class: ", mean_verify(report, by_class)], [times(rows), idle])


def mean_verify(report: Report, by_class: ByClass) -> Cell:
    steps = counted(by_class.steps, f"{traced_or_profiled(report)} {by_class.step_kind} step")
    return [in_ms(by_class.whole_verify_ms), f", the mean of {steps}"]


def _or_why(figure: Figure, style: str, unit: str) -> Cell:
    number = Shown(figure, style, unit, BY_ESTIMATE)
    return [number, f": {explained(figure.reason)}"] if isinstance(figure, Absent) else number


def _collectives(totals: CollectiveTotals) -> list[TableRow]:
    rows: list[TableRow] = []
    for op, total in (unless_absent(totals) or {}).items():
        calls = f"{counted(total.calls, 'call')}, {total.total_ms:,.3f} ms a rank; transfer "
        rows.append((op.replace("_", "-"), [calls, Shown(total.transfer_ms, ",.3f", " ms", BRIEF)]))
    return rows


def _rank(total: RankTotal) -> list[Cell]:
    parts: list[Cell] = []
    if isinstance(total.kernels, Known):
        kernels: Cell = counted(int(total.kernels.value), "kernel")
        if launches := total.graph_launches.value:
            replays = f" in {counted(int(launches), 'replay')})"
            kernels = [kernels, " (", Shown(total.graph_kernels, ","), replays]
        parts.append(kernels)
    elif launches := total.graph_launches.value:
        parts.append(counted(int(launches), "graph replay"))
    if isinstance(total.busy_ms, Known):
        busy, whole = Shown(total.busy_ms, ",.2f"), Shown(total.total_ms, ",.2f")
        parts.append(["busy ", busy, " of ", whole, " ms"])
    if all_reduce := total.collectives.get("all_reduce"):
        parts.append(f"all-reduce {all_reduce.total_ms:,.3f} ms")
    return joined(", ", parts)
