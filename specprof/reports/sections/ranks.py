"""Ranks that the others wait for, nodes, and replicas."""

from __future__ import annotations

from specprof.analysis.measure.parallel.replicas import ReplicaFigures
from specprof.analysis.report import Report
from specprof.explain.figures import BRIEF, PROSE, UNDER_HEADING
from specprof.explain.names import named_late_ranks, named_ranks
from specprof.explain.reasons import counted
from specprof.explain.sources import traced_or_profiled
from specprof.model.facts import Facts, Node
from specprof.model.figure import Known
from specprof.reports.document import Cell, Section, Shown, Table, TableRow, joined

NS_PER_MS, NS_PER_S = 1e6, 1e9


def ranks(report: Report) -> Section:
    use, facts = report.ranks.link_use, report.facts
    steps = f"{use.steps:,} {traced_or_profiled(report)}" if use.is_profiled else f"{use.steps:,}"
    is_latest = facts.has_continuous_kernels or not use.is_profiled
    if is_latest and not any(node.lost for node in facts.nodes):
        steps = f"the last {steps}"
    waits: list[TableRow] = []
    for late in report.ranks.waited_for:
        replica = f", in replica {late.replica}" if facts.replicas > 1 else ""
        wait = ": the others wait ", Shown(late.wait_ms, ".2f", " ms", PROSE), " longer a step"
        text = named_late_ranks(late), replica, wait, f", over {steps} steps"
        waits.append(("waited for", text))
    return Section("Ranks", [Table(waits), Table(node_rows(facts), key="nodes")])


def replicas(report: Report) -> Section:
    rows = [(f"replica {each.replica}", _replica(each)) for each in report.ranks.by_replica]
    return Section("Replicas", [Table(rows)])


def node_rows(facts: Facts) -> list[tuple[str, str]]:
    """Nothing for one node's own recording."""
    return [(node.name, _node(node)) for node in facts.nodes if node.clock_from]


def _node(node: Node) -> str:
    parts = [named_ranks(node.ranks) if node.ranks else "no rank"]
    if node.lost:
        parts.append(f"lost at step {node.lost_at_step or 0:,}: {node.lost}")
    if node.clock_offset_ns:
        offset = f"{node.clock_offset_ns / NS_PER_S:+,.4f} s"
        if node.clock_error_ns is not None:
            offset += f" ± {node.clock_error_ns / NS_PER_MS:.2f} ms"
        parts.append(f"clock {offset}, estimated from {node.clock_from}")
    return "; ".join(parts)


def _replica(replica: ReplicaFigures) -> Cell:
    budget = replica.budget
    batch_mark = UNDER_HEADING if budget.step_ms.is_estimate else BRIEF  # one mark covers both
    at_batch = " at batch ", Shown(budget.batch, ".1f", "", batch_mark)
    figures = (
        Shown(replica.tokens_per_step, ".2f", " tokens a step", BRIEF),
        Shown(budget.step_ms, ".2f", " ms a step", BRIEF, note=at_batch),
        Shown(budget.tokens_per_s, ".1f", " tok/s", BRIEF),
    )
    known = (each for each in figures if isinstance(each.figure, Known))
    nodes = f"; on {', '.join(replica.nodes)}" if replica.nodes else ""
    size = counted(replica.windows, "window") if replica.windows else f"{replica.steps:,} steps"
    return [joined(", ", [size, *known]), nodes]
