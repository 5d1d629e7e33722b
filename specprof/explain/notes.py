"""What a reader should know beside the figures."""

from __future__ import annotations

from collections.abc import Iterator

from specprof.analysis.report import Report
from specprof.explain.advice.choosing import without_fusion
from specprof.explain.link_estimate import notes_on_link
from specprof.explain.names import named_ranks
from specprof.explain.reasons import counted, sentence
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Known, unless_absent

LISTED_SUSPECTS, LONGEST_SHOWN_NAME = 4, 100


def notes(report: Report) -> Iterator[str]:
    yield from map(sentence, report.facts.notices)
    yield from lost_nodes(report.facts)
    yield from notes_on_link(report)
    yield from _on_ranks(report)
    yield from _on_kernels(report)
    if pauses_s := report.seen.timed.pauses_s:
        pauses = f"{counted(len(pauses_s), 'step')}, {sum(pauses_s):.1f} s in all"
        yield f"The server paused or stalled in {pauses}; the times leave those out."
    baseline = unless_absent(report.baseline)
    if baseline and baseline.differences:
        each = (f"{name} {there} there, {here} here" for name, there, here in baseline.differences)
        yield f"The baseline's settings differ: {'; '.join(each)}."
    if baseline and baseline.ignores_context:
        yield "Context length is not measured, so the baseline matches batch size alone."
    if report.lost_steps:
        yield f"{counted(report.lost_steps, 'step')} lost; totals leave those out."
    if report.damaged:
        yield "The file is damaged; the figures cover what could be read."


def lost_nodes(facts: Facts) -> Iterator[str]:
    for node in facts.nodes:
        lost = f"{node.name} was lost at step {node.lost_at_step or 0:,}: {node.lost}."
        if node.lost and node.ranks:
            ranks = named_ranks(node.ranks)
            yield f"{lost} Later steps lack {ranks}, so their transfer is an upper bound."
        elif node.lost:
            yield lost


def _on_ranks(report: Report) -> Iterator[str]:
    budget = report.budget
    if missing := report.ranks.missing:
        lacks = f"This recording lacks {named_ranks(missing)}"
        if budget.ranks_are_missing:
            lacks += ", so transfer is an upper bound, and rank wait a lower one"
        yield (
            f"{lacks}. `specprof attach --ray` records every node, and `specprof merge` joins "
            "their own files."
        )
    if budget.waits_for_replicas:
        yield "Transfer includes waiting for other replicas, so it is an upper bound."
    verify, transfer, wait = (budget.parts_ms[p] for p in ("verify", "transfer", "rank_wait"))
    if budget.steps and isinstance(verify, Known) and isinstance(transfer, Absent):
        yield "Draft and verify contain their collectives."
    elif isinstance(verify, Known) and transfer.is_estimate and isinstance(wait, Absent):
        yield "Draft contains its collectives, and verify its wait for other ranks."
    if report.facts.replicas > 1:
        yield "Counts and tok/s are totals of the replicas; a step and its batch are one's."


def _on_kernels(report: Report) -> Iterator[str]:
    if report.budget.has_fused_kernels:
        fused = "Some all-reduce kernels are fused with other work, which transfer includes."
        yield f"{fused} {without_fusion(report.facts)}"
    if suspects := report.suspected_collectives:
        names = [
            name if len(name) <= LONGEST_SHOWN_NAME else f"{name[:LONGEST_SHOWN_NAME]}..."
            for name in suspects[:LISTED_SUSPECTS]
        ]
        if len(suspects) > LISTED_SUSPECTS:
            names.append(f"and {len(suspects) - LISTED_SUSPECTS} more, in --json")
        yield (
            "These kernels may be collectives, as the ranks end them together or they are large "
            "and unfamiliar; their time counts in their phase, not in transfer: "
            f"{'; '.join(names)}."
        )
    for phase in report.possibly_launch_bound:
        yield (
            f"{phase.capitalize()} is possibly launch-bound: it has no full graph, so its time "
            "includes any in which the GPU waited for the host. --kernels tells them apart."
        )
