"""`report --json`. Keys may be added, and are never renamed."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from specprof.analysis.budget import BUDGET_PARTS
from specprof.analysis.report import Report
from specprof.analysis.verdict import ranking
from specprof.reports import hardware
from specprof.reports.wording import notices

SCHEMA = 1


def as_json(report: Report) -> dict[str, Any]:
    facts, acceptance = report.facts, report.acceptance
    budget, baseline, cost = report.budget, report.baseline, report.step_cost
    collectives, drafters = report.collectives, report.drafters
    return {
        "schema": SCHEMA,
        "source": facts.source or "recording",
        "engine": {
            "name": facts.engine,
            "version": facts.version,
            "method": facts.method,
            "ranks": facts.ranks,
            "replicas": facts.replicas,
            "model": facts.model,
            "device": facts.device,
            "draft_depth": acceptance.draft_depth,
            "settings": facts.settings,
        },
        "steps": report.steps,
        "timed_steps": budget.steps if budget else 0,
        "lost_steps": report.lost_steps,
        "damaged": report.damaged,
        "ended": facts.ended,
        "counts": {
            "request_steps": acceptance.request_steps,
            "drafts": acceptance.drafts,
            "drafted": acceptance.drafted,
            "accepted": acceptance.accepted,
        },
        "delivered": acceptance.delivered,
        "tokens_per_step": acceptance.tokens_per_step,
        "accept_length": acceptance.accept_length,
        "coverage": acceptance.coverage,
        "accepted_by_position": acceptance.by_position,
        "drafters": drafters and {name: asdict(total) for name, total in drafters.items()},
        "step_ms": budget and budget.step_ms,
        "batch": budget and budget.batch,
        "tokens_per_s": budget and budget.tokens_per_s,
        "tokens_per_s_per_request": budget and budget.tokens_per_s_per_request,
        "prefill_share": report.prefill_share,
        "prefill_share_is_estimate": report.prefill_share_is_estimate,
        "phase_ms": budget.phase_ms if budget else dict.fromkeys(("draft", "verify", "all_reduce")),
        "budget_ms": budget.parts_ms if budget else dict.fromkeys(BUDGET_PARTS),
        "catch_up_ms": budget and budget.catch_up_ms,
        "draft_without_catch_up_ms": budget and budget.draft_without_catch_up_ms,
        "transfer_is_upper_bound": _transfer_is_upper_bound(report),
        "rank_wait_is_upper_bound": budget and budget.rank_wait_is_upper_bound,
        "transfer_is_estimate": budget and budget.estimated_from is not None,
        "estimated": _estimated(report),
        "collectives": collectives and {op: asdict(total) for op, total in collectives.items()},
        "graph_modes": report.graph_modes,
        "possibly_launch_bound": report.possibly_launch_bound,
        "burst": report.burst and asdict(report.burst),
        "kernels": report.kernels and asdict(report.kernels),
        "hardware": report.hardware and hardware.as_json(report.hardware),
        "baseline": baseline and {"step_ms": baseline.step_ms, "origin": baseline.origin},
        "speedup": baseline and baseline.speedup,
        "break_even": baseline and baseline.break_even,
        "what_if": {cause: price and asdict(price) for cause, price in report.what_if.items()},
        "ranking": ranking(report.what_if),
        "ceilings": asdict(report.ceilings),
        "intervals": {
            "step_ms": budget and budget.step_ms_interval,
            "tokens_per_s": budget and budget.tokens_per_s_interval,
            "speedup": baseline and baseline.speedup_interval,
        },
        "step_cost": cost and {"terms_ms": cost.terms_ms, "to_narrow": cost.open_question},
        "by_draft_length": report.by_draft_length and list(map(asdict, report.by_draft_length)),
        "break_even_concurrency": report.concurrency and asdict(report.concurrency),
        "acceptance": report.breakdown and asdict(report.breakdown),
        "host_functions": report.host_functions and asdict(report.host_functions),
        "verdict": asdict(report.verdict),
        "not_measured": report.not_measured,
        "notices": notices(report),
    }


def _transfer_is_upper_bound(report: Report) -> bool | None:
    if report.budget is None and report.collectives:
        return any(total.transfer_is_upper_bound for total in report.collectives.values())
    return report.budget.transfer_is_upper_bound if report.budget else None


def _estimated(report: Report) -> dict[str, str | None]:
    """Each figure of the step that is an estimate, and from what."""
    budget = report.budget
    if budget is None or budget.estimated_from is None:
        return {}
    keys = [f"budget_ms.{part}" for part in budget.estimated_parts]
    keys += ["phase_ms.all_reduce"] * (budget.phase_ms["all_reduce"] is not None)
    return dict.fromkeys(keys, budget.estimated_from)
