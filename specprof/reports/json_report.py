"""`report --json`. Keys may be added, and are never renamed."""

from __future__ import annotations

from dataclasses import asdict
from typing import Any

from specprof.analysis.diagnose.verdict import ranking
from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.budget import BUDGET_PARTS, Budget
from specprof.analysis.measure.window_summary import RunSummary
from specprof.analysis.report import Report
from specprof.reports import hardware, link, rank_wording
from specprof.reports.kernel_wording import UNPROVEN
from specprof.reports.wording import notices

SCHEMA = 1


def as_json(report: Report) -> dict[str, Any]:
    facts, acceptance = report.facts, report.acceptance
    budget, baseline, cost = report.budget, report.baseline, report.step_cost
    collectives, drafters, windows = report.collectives, report.drafters, report.windows
    printed_ms = windows.phase_ms if windows else {}
    phase_ms = {name: printed_ms.get(name) for name in ("draft", "verify", "all_reduce")}
    parts_ms = {name: printed_ms.get(name) for name in BUDGET_PARTS}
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
        "steps": None if windows else report.steps,
        "timed_steps": None if windows else budget.steps if budget else 0,
        "lost_steps": report.lost_steps,
        "trimmed_steps": facts.trimmed_steps,
        "trimmed_windows": facts.trimmed_windows,
        "damaged": report.damaged,
        "ended": facts.ended,
        "counts": _counts(acceptance),
        "delivered": acceptance.delivered,
        "tokens_per_step": acceptance.tokens_per_step,
        "accept_length": acceptance.accept_length,
        "accept_rate": acceptance.accept_rate,
        "coverage": acceptance.coverage,
        "accepted_by_position": acceptance.by_position,
        "drafters": drafters and {name: asdict(total) for name, total in drafters.items()},
        "step_ms": budget and budget.step_ms,
        "batch": budget and budget.batch,
        "tokens_per_s": budget and budget.tokens_per_s,
        "tokens_per_s_per_request": budget and budget.tokens_per_s_per_request,
        "prefill_share": report.prefill_share,
        "prefill_share_is_estimate": report.prefill_share_is_estimate,
        "phase_ms": budget.phase_ms if budget else phase_ms,
        "budget_ms": budget.parts_ms if budget else parts_ms,
        "catch_up_ms": budget and budget.catch_up_ms,
        "draft_without_catch_up_ms": budget and budget.draft_without_catch_up_ms,
        "gpu_time": budget and _gpu_time(budget),
        "transfer_is_upper_bound": _transfer_is_upper_bound(report),
        "transfer_is_lower_bound": budget and budget.transfer_is_lower_bound,
        "suspected_collectives": report.suspected_collectives,
        "rank_wait_is_upper_bound": budget and budget.rank_wait_is_upper_bound,
        "transfer_is_estimate": budget and budget.estimated_from is not None,
        "estimated": report.estimated,
        "collectives": collectives and {op: asdict(total) for op, total in collectives.items()},
        **rank_wording.as_json(report),
        "graph_modes": report.graph_modes,
        "possibly_launch_bound": report.possibly_launch_bound,
        "burst": report.burst and asdict(report.burst),
        "continuous": report.continuous
        and asdict(report.continuous) | {"status": UNPROVEN or None},
        "kernels": report.kernels and asdict(report.kernels),
        "hardware": report.hardware and hardware.as_json(report.hardware),
        "link": link.as_json(report),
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
        "runs": windows and list(map(_run, windows.runs)),
        "by_load": windows and list(map(asdict, windows.by_load)),
        "windows": windows and list(map(asdict, windows.latest)),
        "verdict": asdict(report.verdict),
        "not_measured": report.not_measured,
        "notices": notices(report),
    }


def _transfer_is_upper_bound(report: Report) -> bool | None:
    if report.budget is None and report.collectives:
        return any(total.transfer_is_upper_bound for total in report.collectives.values())
    return report.budget.transfer_is_upper_bound if report.budget else None


def _gpu_time(budget: Budget) -> dict[str, Any] | None:
    return budget.idle_ms and {
        "idle_ms": budget.idle_ms,
        "idle_estimated_from": budget.idle_estimated_from,
        "host_busy_ms": budget.host_busy_ms,
        "host_busy_estimated_from": budget.host_busy_estimated_from,
    }


def _counts(acceptance: Acceptance) -> dict[str, int | None]:
    names = ("request_steps", "drafts", "drafted", "accepted")
    return {name: getattr(acceptance, name) for name in names}


def _run(run: RunSummary) -> dict[str, Any]:
    facts, acceptance, budget = run.facts, run.acceptance, run.budget
    return {
        "run": run.number,
        "is_shown": run.is_shown,
        "label": facts.label,
        "engine": {"name": facts.engine, "version": facts.version, "method": facts.method},
        "is_speculative": acceptance.speculating,
        "windows": run.windows,
        "counts": _counts(acceptance),
        "tokens_per_step": acceptance.tokens_per_step,
        "accept_length": acceptance.accept_length,
        "accept_rate": acceptance.accept_rate,
        "coverage": acceptance.coverage,
        "running": run.running,
        "step_ms": budget and budget.step_ms,
        "tokens_per_s": budget and budget.tokens_per_s,
        "estimated": run.estimated,
    }
