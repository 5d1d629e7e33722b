"""Nodes, ranks and replicas, as rows of label and text and as sentences."""

from __future__ import annotations

from specprof.analysis.measure.ranks import ReplicaFigures
from specprof.analysis.report import Report
from specprof.explain.figures import BRIEF, PROSE, shown
from specprof.explain.names import named_late_ranks, named_ranks
from specprof.model.facts import Facts, Node
from specprof.model.figure import Known

Rows = list[tuple[str, str]]
NS_PER_MS, NS_PER_S = 1e6, 1e9


def tables(report: Report) -> dict[str, Rows]:
    """By title, without those that have no rows."""
    found = {
        "Ranks": [("waited for", text) for text in waits(report)] + node_rows(report.facts),
        "Replicas": replica_rows(report),
    }
    return {title: rows for title, rows in found.items() if rows}


def profiled(report: Report) -> str:
    """The word for a step whose kernels were seen."""
    return "traced" if report.facts.has_continuous_kernels else "profiled"


def waits(report: Report) -> list[str]:
    use, facts = report.ranks.link_use, report.facts
    steps = f"{use.steps:,} {profiled(report)} steps" if use.is_profiled else f"{use.steps:,} steps"
    is_latest = facts.has_continuous_kernels or not use.is_profiled
    if is_latest and not any(node.lost for node in facts.nodes):
        steps = f"the last {steps}"
    return [
        f"{named_late_ranks(each)}{f', in replica {each.replica}' * (facts.replicas > 1)}: "
        f"the others wait {shown(each.wait_ms, '.2f', ' ms', PROSE)} longer a step, "
        f"over {steps}"
        for each in report.ranks.waited_for
    ]


def node_rows(facts: Facts) -> Rows:
    """Nothing for one node's own recording."""
    return [(node.name, _node(node)) for node in facts.nodes if node.clock_from]


def replica_rows(report: Report) -> Rows:
    return [(f"replica {each.replica}", _replica(each)) for each in report.ranks.by_replica]


def _node(node: Node) -> str:
    parts = [named_ranks(node.ranks) if node.ranks else "no rank"]
    if node.lost:
        parts.append(f"lost at step {node.lost_at_step or 0:,}: {node.lost}")
    if node.clock_offset_ns:
        error = (
            "" if node.clock_error_ns is None else f" ± {node.clock_error_ns / NS_PER_MS:.2f} ms"
        )
        offset = f"{node.clock_offset_ns / NS_PER_S:+,.4f} s{error}"
        parts.append(f"clock {offset}, estimated from {node.clock_from}")
    return "; ".join(parts)


def _replica(each: ReplicaFigures) -> str:
    parts, budget = [f"{each.steps:,} steps"], each.budget
    at_batch = f" ms a step at batch {shown(budget.batch, '.1f')}"
    figures = (
        (each.tokens_per_step, ".2f", " tokens a step"),
        (budget.step_ms, ".2f", at_batch),
        (budget.tokens_per_s, ".1f", " tok/s"),
    )
    parts += [shown(*figure, BRIEF) for figure in figures if isinstance(figure[0], Known)]
    return ", ".join(parts) + f"; on {', '.join(each.nodes)}" * bool(each.nodes)
