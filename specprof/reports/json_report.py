"""`report --json`. Keys may be added, and are never renamed.

A figure is put in as it is: `with_marks` gives it its value, and lists its marks.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from specprof.analysis.measure.against_plain.loads import AtLoad
from specprof.analysis.measure.breakdown import Breakdown, Bucket
from specprof.analysis.measure.budget import Budget
from specprof.analysis.measure.gpu_work.kernels import Kernels
from specprof.analysis.measure.gpu_work.tracing import BurstSummary, ContinuousSummary
from specprof.analysis.measure.machine.hardware import Hardware
from specprof.analysis.measure.parallel.link_use import CollectiveTotals
from specprof.analysis.measure.parallel.replicas import ReplicaFigures, replica_of
from specprof.analysis.measure.runs import RunSummary
from specprof.analysis.measure.trial import Trial
from specprof.analysis.measure.warm_up import WarmUp
from specprof.analysis.observe.observations import KINDS
from specprof.analysis.predict.lengths.from_today import DraftLength
from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.report import Report
from specprof.explain import caveats
from specprof.explain.explanation import explain
from specprof.explain.finding import Finding, WhatIfWords
from specprof.explain.trial import how_to_make_exact
from specprof.model.facts import Node
from specprof.model.figure import Absent, Bound, derived, predicted, unless_absent
from specprof.model.link import LinkTable
from specprof.model.reasons import Why
from specprof.reports.json_marks import fields_of, with_marks
from specprof.reports.sections.kernels import UNPROVEN

SCHEMA = 1
COUNTS = ("request_steps", "drafts", "drafted", "accepted")
RATES = ("tokens_per_step", "accept_length", "accept_rate", "coverage")

Json = dict[str, Any]
T = TypeVar("T")


def as_json(report: Report) -> Json:
    facts, acceptance, budget = report.facts, report.acceptance, report.budget
    timed_steps, is_by_window = report.timed_steps, not report.source.has_single_steps
    words, baseline = explain(report), unless_absent(report.baseline)
    lengths = report.draft_lengths
    plain = report.baseline if report.break_even_alone is None else report.break_even_alone
    tree = {
        "schema": SCHEMA,
        "source": report.source.name,
        "engine": {
            "name": facts.engine,
            **fields_of(facts, "version", "method", "ranks", "replicas", "model", "device"),
            "draft_depth": acceptance.draft_depth,
            "settings": facts.settings,
        },
        "steps": _shaped(timed_steps, lambda known: derived(report.steps, known)),
        "timed_steps": timed_steps,
        "time_range": report.excerpt,
        "lost_steps": report.lost_steps,
        "trimmed_steps": facts.trimmed_steps,
        "trimmed_windows": facts.trimmed_windows,
        "damaged": report.damaged,
        "ended": facts.ended,
        "counts": fields_of(acceptance, *COUNTS),
        "delivered": acceptance.delivered,
        **fields_of(acceptance, *RATES),
        "accepted_by_position": acceptance.by_position,
        "drafters": report.drafters,
        **fields_of(budget, "step_ms", "batch", "tokens_per_s", "tokens_per_s_per_request"),
        "queued": budget.queued,
        "prefill_share": report.prefill_share,
        "prefill_share_is_estimate": report.prefill_share.is_estimate,
        "latency_ms": report.latency,
        "phase_ms": {name: budget.phase_ms[name] for name in ("draft", "verify", "all_reduce")},
        "budget_ms": budget.parts_ms,
        "catch_up_ms": budget.catch_up_ms,
        "draft_without_catch_up_ms": budget.draft_without_catch_up_ms,
        "gpu_time": _gpu_time(budget),
        **_marks_of_collectives(report),
        "estimated": caveats.estimates(report),
        "collectives": _collectives(report.collectives),
        **_ranks(report),
        "graph_modes": report.graph_modes,
        "possibly_launch_bound": report.possibly_launch_bound,
        "burst": _shaped(report.burst, _tracing),
        "continuous": _shaped(report.continuous, lambda c: _tracing(c) | {"status": UNPROVEN}),
        "kernels": _shaped(report.kernels, _kernels),
        "hardware": _shaped(report.hardware, lambda h: hardware_json(h, words.hardware_findings)),
        "link": _shaped(report.link, lambda link: _link(link, report)),
        "baseline": _shaped(plain, lambda known: fields_of(known, "step_ms", "origin")),
        "speedup": report.speedup,
        "break_even": report.break_even,
        "what_if": report.what_if
        | {cause: _what_if(price, words.what_if[cause]) for cause, price in report.ranked.items()},
        "ranking": list(report.ranked),
        "ceilings": report.ceilings,
        "intervals": {
            "step_ms": budget.step_ms.interval,
            "tokens_per_s": budget.tokens_per_s.interval,
            "speedup": report.speedup.interval,
            **(
                {}
                if report.break_even_alone is None
                else {"break_even": report.break_even.interval}
            ),
        },
        "step_cost": _shaped(lengths, lambda each: fields_of(each, "terms_ms", "to_narrow")),
        "by_draft_length": _shaped(
            lengths, lambda each: [_draft_length(row, row is each.today) for row in each.rows]
        ),
        "best_draft_length": _shaped(lengths, lambda each: predicted(each.best_k)),
        "break_even_concurrency": report.concurrency,
        "acceptance": _shaped(report.breakdown, _breakdown),
        "host_functions": report.host_functions,
        "cpu": _shaped(report.cpu, lambda cpu: fields_of(cpu) | {"is_starved": cpu.is_starved}),
        "probe_cost": report.probe_cost,
        "runs": list(map(_run, report.runs)) if is_by_window else None,
        "by_load": list(map(_at_load, report.by_load)),
        "warm_up": _shaped(report.warm_up, _warm_up),
        "trial": _shaped(report.trial, lambda trial: _trial(trial, report)),
        "capacity": baseline and baseline.capacity,
        "windows": _windows(report) if is_by_window else None,
        "verdict": {
            "pays": report.verdict.pays,
            "limit": report.verdict.limit,
            "answer": words.answer._asdict(),
            "summary": words.summary,
            "findings": words.findings,
        },
        "not_measured": caveats.gaps(report),
        "notices": words.notes,
    }
    return with_marks(tree)


def _trial(trial: Trial, report: Report) -> Json:
    names = ("k", "steps", "step_ms", "draft_ms", "tokens_per_step", "tokens_per_s", "gain")
    arms = [
        fields_of(arm, *names, "is_lower_bound")
        | {"intervals": {name: getattr(arm, name).interval for name in ("step_ms", *names[4:])}}
        for arm in trial.arms
    ]
    return fields_of(trial, "batch", "rounds", "requests", "missed_share") | {
        "arms": arms,
        "ended": report.facts.trial.get("ended") or None,
        "advice": how_to_make_exact(trial, report.facts) or None,
    }


def _shaped(part: T | Absent | None, shape: Callable[[T], Any]) -> Any:
    return part if part is None or isinstance(part, Absent) else shape(part)


def _each(items: list[T] | Absent, shape: Callable[[T], Any]) -> Any:
    return items if isinstance(items, Absent) else list(map(shape, items))


def _gpu_time(budget: Budget) -> Json | Absent:
    if not budget.idle_ms:
        return Absent(Why.NEEDS_KERNELS())
    return {
        "idle_ms": budget.idle_ms,
        "idle_estimated_from": next(iter(budget.idle_ms.values())).estimated_from,
        "host_busy_ms": budget.host_busy_ms,
        "host_busy_estimated_from": budget.host_busy_ms.estimated_from,
    }


def _marks_of_collectives(report: Report) -> Json:
    """The flags are null where no step is timed, unless the totals can tell."""
    transfer_ms, wait_ms = (report.budget.parts_ms[name] for name in ("transfer", "rank_wait"))
    flags: Json = {
        "transfer_is_upper_bound": transfer_ms.bound is Bound.AT_MOST,
        "transfer_is_lower_bound": transfer_ms.bound is Bound.AT_LEAST,
        "suspected_collectives": report.suspected_collectives,
        "rank_wait_is_upper_bound": wait_ms.bound is Bound.AT_MOST,
        "transfer_is_estimate": transfer_ms.is_estimate,
    }
    if not report.budget.steps:
        flags |= {key: None for key, flag in flags.items() if flag is False}
        if totals := unless_absent(report.collectives):
            flags["transfer_is_upper_bound"] = any(t.transfer_ms.bound for t in totals.values())
    return flags


def _collectives(totals: CollectiveTotals) -> Json | Absent:
    if isinstance(totals, Absent):
        return totals
    return {
        op: fields_of(total) | {"transfer_is_upper_bound": total.transfer_ms.bound is Bound.AT_MOST}
        for op, total in totals.items()
    }


def _ranks(report: Report) -> Json:
    facts, ranks, use = report.facts, report.ranks, report.ranks.link_use
    by_rank = _each(
        report.seen.lacking("step_ms") if use.is_total else use.by_rank,
        lambda each: {
            "rank": each.rank,
            "node": facts.node_of(each.rank),
            "replica": replica_of(each.rank, report.seen),
            "transfer_ms": each.transfer_ms,
            "wait_ms": each.wait_ms,
        },
    )
    return {
        "nodes": list(map(_node, facts.nodes)) or None,
        "missing_ranks": ranks.missing,
        "by_rank": by_rank,
        "waited_for": [
            fields_of(each) | {"is_upper_bound": each.wait_ms.bound is Bound.AT_MOST}
            for each in ranks.waited_for
        ],
        "by_replica": list(map(_replica, ranks.by_replica)) or None,
    }


def _node(node: Node) -> Json:
    stated = fields_of(node, "name", "ranks", "lost_at_step", "clock_offset_ns", "clock_error_ns")
    return stated | {"lost": node.lost or None, "clock_from": node.clock_from or None}


def _replica(each: ReplicaFigures) -> Json:
    budget = each.budget
    estimated_parts = [name for name, ms in budget.parts_ms.items() if ms.is_estimate]
    return {
        **fields_of(each, "replica", "nodes", "steps", "windows", "tokens_per_step"),
        **fields_of(budget, "batch", "step_ms", "tokens_per_s"),
        "budget_ms": budget.parts_ms if budget.steps else budget.step_ms,
        "estimated_parts": estimated_parts if budget.steps else None,
    }


def _tracing(summary: BurstSummary | ContinuousSummary) -> Json:
    return fields_of(summary) | {"collectives": _collectives(summary.collectives)}


def _kernels(kernels: Kernels) -> Json:
    calls = [fields_of(c) | {"bytes_derived": c.bytes.is_estimate} for c in kernels.longest_calls]
    return fields_of(kernels) | {"longest_calls": calls}


def hardware_json(hardware: Hardware, findings: list[Finding]) -> Json:
    unread, gpus = Absent(Why.NO_GPU_READING()), []
    for card, load in hardware.gpus:
        readings = {k: unread if v is None else v for k, v in fields_of(load).items()}
        gpus.append(fields_of(card) | {"under_load": readings})
    about = fields_of(hardware, "driver", "problem")
    return about | {"gpus": gpus, "pairs": hardware.pairs, "findings": findings}


def _link(given: LinkTable, report: Report) -> Json:
    ranks, estimate = report.facts.ranks, report.link_estimate
    link, used = given.for_ranks(ranks), given.topology_for(ranks)
    return {
        "tool": link.tool or None,
        "ranks": link.ranks,
        "transport": link.transport,
        "sizes": [{"bytes": size, "latency_us": us} for size, us in link.latency_us.items()],
        "topologies": [
            fields_of(each, "gpus", "worst", "nvlink", "numa_nodes", "is_whole")
            | {"is_used": each is used}
            for each in given.topologies
        ],
        "model": estimate.shape._asdict() if estimate and estimate.shape else None,
        "plain_all_reduce_ms": estimate and estimate.plain_all_reduce_ms,
        "speedup_on_good_link": estimate and estimate.speedup_on_good_link,
    }


def _what_if(price: WhatIf, words: WhatIfWords) -> Json:
    return {
        "gain": price.gain,
        "tokens_per_s": price.tokens_per_s,
        "assumption": words.assumption,
        "evidence": words.evidence,
        "is_upper_bound": price.gain.bound is Bound.AT_MOST,
        "interval": price.gain.interval,
        "is_lower_bound": price.gain.bound is Bound.AT_LEAST,
        "is_launch_bound": price.is_launch_bound,
    }


def _draft_length(length: DraftLength, is_todays: bool) -> Json:
    rate = length.tokens_per_s
    ends = (None if is_todays else rate.interval) or (rate.value, rate.value)
    return {
        **fields_of(length, "k", "tokens_per_s"),
        "tokens_per_s_range": [replace(rate, value=end) for end in ends],
        "tokens_per_s_interval": rate.interval,
        **fields_of(length, "tokens_per_step", "step_ms"),
        "is_estimate": not is_todays,
    }


def _at_load(load: AtLoad) -> Json:
    return fields_of(load) | {"speedup_interval": load.speedup.interval}


def _warm_up(warm_up: WarmUp) -> Json:
    return fields_of(warm_up, "by_period", "warm_tokens_per_step", "warm_share")


def _breakdown(breakdown: Breakdown) -> Json:
    names = ("by_context", "by_batch", "by_progress", "by_period")
    return fields_of(breakdown) | {name: _each(getattr(breakdown, name), _bucket) for name in names}


def _bucket(bucket: Bucket) -> Json:
    return {
        **fields_of(bucket, "low", "high", "request_steps", "tokens_per_step"),
        "interval": bucket.tokens_per_step.interval,
        **fields_of(bucket, "accept_length", "coverage"),
    }


def _run(run: RunSummary) -> Json:
    """Each has its own marks."""
    facts, acceptance, budget = run.facts, run.acceptance, run.budget
    tree = {
        "run": run.number,
        "is_shown": run.is_shown,
        "label": facts.label,
        "engine": {"name": facts.engine, "version": facts.version, "method": facts.method},
        "is_speculative": acceptance.speculating,
        "windows": run.windows,
        "counts": fields_of(acceptance, *COUNTS),
        **fields_of(acceptance, *RATES),
        "running": run.running,
        "step_ms": budget.step_ms,
        "tokens_per_s": budget.tokens_per_s,
        "estimated": caveats.run_estimates(facts, acceptance, budget),
    }
    return with_marks(tree)


def _windows(report: Report) -> list[Json]:
    columns = report.seen.columns()
    numbers, kinds = (columns.pop(name).values.astype(int).tolist() for name in ("window", "kind"))
    return [
        {"window": number, "is_total": KINDS[kind] == "total", "is_timed": KINDS[kind] == "timed"}
        | {name: column[row] for name, column in columns.items()}
        for row, (number, kind) in enumerate(zip(numbers, kinds, strict=True))
    ]
