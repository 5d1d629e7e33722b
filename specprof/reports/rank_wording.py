"""Nodes, ranks and replicas, as rows of label and text, as sentences, and as JSON."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from specprof.analysis.measure.ranks import ReplicaFigures, named_ranks, replica_of
from specprof.analysis.report import Report
from specprof.model.facts import Facts, Node

Rows = list[tuple[str, str]]
NS_PER_MS, NS_PER_S = 1e6, 1e9
RECORD_ALL = (
    "`specprof attach --ray` records every node, and `specprof merge` joins their own files."
)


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
        f"{each.name}{f', in replica {each.replica}' * (facts.replicas > 1)}: the others wait "
        f"{'at most ' * each.is_upper_bound}{each.wait_ms:.2f} ms longer a step, over {steps}"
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
    if each.tokens_per_step is not None:
        parts.append(f"{each.tokens_per_step:.2f} tokens a step")
    if budget is not None:
        parts.append(f"{budget.step_ms:.2f} ms a step at batch {budget.batch:.1f}")
    if budget is not None and budget.tokens_per_s is not None:
        parts.append(f"{budget.tokens_per_s:.1f} tok/s")
    return ", ".join(parts) + f"; on {', '.join(each.nodes)}" * bool(each.nodes)


def lost_nodes(facts: Facts) -> list[str]:
    return [
        f"{node.name} was lost at step {node.lost_at_step or 0:,}: {node.lost}."
        + f" Later steps lack {named_ranks(node.ranks)}, so their transfer is an upper bound."
        * bool(node.ranks)
        for node in facts.nodes
        if node.lost
    ]


def notices(report: Report) -> list[str]:
    lines = lost_nodes(report.facts)
    if missing := report.ranks.missing:
        bounds = ", so transfer is an upper bound, and rank wait a lower one"
        is_bound = report.budget is not None and report.budget.ranks_are_missing
        lines.append(
            f"This recording lacks {named_ranks(missing)}{bounds * is_bound}. {RECORD_ALL}"
        )
    if report.budget is not None and report.budget.waits_for_replicas:
        lines.append("Transfer includes waiting for other replicas, so it is an upper bound.")
    return lines


def as_json(report: Report) -> dict[str, Any]:
    facts, ranks = report.facts, report.ranks
    use = ranks.link_use
    by_rank = [
        {
            "rank": each.rank,
            "node": facts.node_of(each.rank),
            "replica": replica_of(each.rank, facts),
            "transfer_ms": each.transfer_ms,
            "wait_ms": each.wait_ms if use.has_wait else None,
        }
        for each in ([] if use.is_total else use.by_rank)
    ]
    return {
        "nodes": list(map(node_json, facts.nodes)) or None,
        "missing_ranks": ranks.missing,
        "by_rank": by_rank or None,
        "waited_for": list(map(asdict, ranks.waited_for)),
        "by_replica": list(map(_replica_json, ranks.by_replica)) or None,
    }


def node_json(node: Node) -> dict[str, Any]:
    names = ("name", "ranks", "lost_at_step", "clock_offset_ns", "clock_error_ns")
    texts = {"lost": node.lost or None, "clock_from": node.clock_from or None}
    return {name: getattr(node, name) for name in names} | texts


def _replica_json(each: ReplicaFigures) -> dict[str, Any]:
    budget = each.budget
    return {
        "replica": each.replica,
        "nodes": each.nodes,
        "steps": each.steps,
        "tokens_per_step": each.tokens_per_step,
        "batch": budget and budget.batch,
        "step_ms": budget and budget.step_ms,
        "tokens_per_s": budget and budget.tokens_per_s,
        "budget_ms": budget and budget.parts_ms,
        "estimated_parts": budget and list(budget.estimated_parts),
    }
