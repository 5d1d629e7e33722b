"""The absent and estimated figures whose reasons a reader needs. The JSON has those of all."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.budget import Budget
from specprof.analysis.observe.timed import PHASES
from specprof.analysis.report import Report
from specprof.explain.reasons import explained
from specprof.model.facts import Facts
from specprof.model.figure import Absent, Figure, Known
from specprof.model.reasons import Reason, Why

LABELS = {
    "step_ms": "step time",
    "tokens_per_s": "tok/s",
    "break_even": "break-even",
    "speedup": "speed-up",
    "by_load[].speedup": "speed-up at some loads",
}


def gaps(report: Report) -> dict[str, Reason]:
    """Why each figure that a view shows is absent, by its key in `not_measured`."""
    budget, transfer_ms = report.budget, report.budget.parts_ms["transfer"]
    parts: dict[str, object] = {name: budget.phase_ms[name] for name in PHASES}
    if isinstance(transfer_ms, Known):
        parts["rank_wait"] = budget.parts_ms["rank_wait"]
    has_totals = not isinstance(report.collectives, Absent)
    parts["collectives"] = transfer_ms if has_totals else report.collectives
    # Without a step time, its reason is also that of the parts.
    parts = {name: part for name, part in parts.items() if part != budget.step_ms}
    found = _reasons({**_main_figures(report.acceptance, budget), **parts})
    if unused := report.seen.timed.why_link_is_unused:
        found["transfer_estimate"] = unused
    found |= _reasons({"drafters": report.drafters, "speedup": report.speedup})
    if isinstance(report.speedup, Known):
        found |= _reasons({"break_even": report.break_even})
    if any(isinstance(load.speedup, Known) for load in report.by_load):
        lacking = (load.speedup for load in report.by_load if isinstance(load.speedup, Absent))
        found |= _reasons({"by_load[].speedup": next(lacking, None)})
    # The prices say once that speculation is off.
    found = {key: why for key, why in found.items() if why.code is not Why.SPECULATION_IS_OFF}
    prices = {f"what_if.{cause}": price for cause, price in report.what_if.items()}
    return found | _reasons({**prices, "host_functions": report.host_functions})


def estimates(report: Report) -> dict[str, Reason]:
    """What each main figure that is an estimate comes from, by its key in `estimated`."""
    found = run_estimates(report.facts, report.acceptance, report.budget)
    figures = {"batch": report.budget.batch, "speedup": report.speedup}
    return found | _origins(figures | {"break_even": report.break_even})


def run_estimates(facts: Facts, acceptance: Acceptance, budget: Budget) -> dict[str, Reason]:
    """Those that the source names come first, in its order: one may say "the same"."""
    main = _main_figures(acceptance, budget)
    counts = {f"counts.{name}": getattr(acceptance, name) for name in ("request_steps", "drafts")}
    every = main | counts | {"delivered": acceptance.delivered}
    return _origins({key: every[key] for key in (*facts.estimated, *main) if key in every})


def parts_origin(budget: Budget) -> tuple[str, Reason] | None:
    """Which of the step's parts are estimates, and from what."""
    if origin := budget.parts_ms["transfer"].estimated_from:
        return "collectives", origin
    origins = filter(None, (ms.estimated_from for ms in budget.parts_ms.values()))
    return next((("parts", origin) for origin in origins), None)


def by_reason(reasons: Mapping[str, Reason], lead: str = "") -> list[str]:
    """A line for each reason, after the names of the figures that have it."""
    names_by_text = defaultdict(list)
    for key, reason in reasons.items():
        name = key.rpartition(".")[2] + (" gain" if key.startswith("what_if.") else "")
        label = LABELS.get(key) or LABELS.get(name, name.replace("_", " "))
        names_by_text[explained(reason)].append(label)
    return [f"{', '.join(names)}: {lead}{text}" for text, names in names_by_text.items()]


def _main_figures(acceptance: Acceptance, budget: Budget) -> dict[str, Figure]:
    shares = acceptance.by_position
    return {
        "step_ms": budget.step_ms,
        "counts": acceptance.accepted,
        "tokens_per_s": budget.tokens_per_s,
        "tokens_per_step": acceptance.tokens_per_step,
        "accept_length": acceptance.accept_length,
        "coverage": acceptance.coverage,
        "accepted_by_position": shares if isinstance(shares, Absent) else shares[0],
    }


def _reasons(parts: Mapping[str, object]) -> dict[str, Reason]:
    return {key: part.reason for key, part in parts.items() if isinstance(part, Absent)}


def _origins(figures: Mapping[str, Figure]) -> dict[str, Reason]:
    return {key: each.estimated_from for key, each in figures.items() if each.estimated_from}
