"""`report --json`. Keys may be added, and are never renamed."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from specprof.analysis.budget import BUDGET_PARTS
from specprof.analysis.report import Report
from specprof.reports.wording import notices

SCHEMA = 1


def as_json(report: Report) -> dict[str, Any]:
    facts, acceptance = report.facts, report.acceptance
    budget, baseline = report.budget, report.baseline
    collectives, drafters = report.collectives, report.drafters
    return {
        "schema": SCHEMA,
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
        "transfer_is_upper_bound": budget and budget.transfer_is_upper_bound,
        "collectives": collectives and {op: asdict(total) for op, total in collectives.items()},
        "baseline": baseline and {"step_ms": baseline.step_ms, "origin": baseline.origin},
        "speedup": baseline and baseline.speedup,
        "break_even": baseline and baseline.break_even,
        "what_if": {cause: price and asdict(price) for cause, price in report.what_if.items()},
        "by_draft_length": None,
        "verdict": asdict(report.verdict),
        "not_measured": report.not_measured,
        "notices": notices(report),
    }
