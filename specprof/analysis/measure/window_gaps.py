"""What a source of windows cannot tell, and what it tells only by estimate."""

from __future__ import annotations

from typing import Any

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.baseline import Baseline
from specprof.analysis.measure.budget import Budget
from specprof.analysis.observe.timed import PHASES, Timed
from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.predict.what_if import SPECULATION_CAUSES, price_proposer
from specprof.analysis.references import References
from specprof.model.facts import Facts

SOURCE_NAMES = {"log": "a log", "metrics": "saved metrics", "url": "the server's endpoints"}
BY_PID = "`specprof attach --pid` times the parts of a step"
WITH_PREFILL = "windows that also hold prefill, so a step may be shorter"
GIVE_A_BASELINE = "add --baseline-tps N, or --baseline LOG from a run with speculation off"


def window_estimates(
    facts: Facts, acceptance: Acceptance, timed: Timed, budget: Budget | None
) -> dict[str, str]:
    """Each figure that is there and is an estimate, by the JSON's key, and from what."""
    estimated = dict(facts.estimated)
    if acceptance.accept_length_is_lower_bound:
        estimated["accept_length"] = "tokens per step; it is higher if some steps had no draft"
    if timed.holds_prefill:
        estimated["step_ms"] = ", in ".join(filter(None, [estimated.get("step_ms"), WITH_PREFILL]))
    if "step_ms" in estimated:
        estimated.setdefault("tokens_per_s", estimated["step_ms"])
    figures: dict[str, Any] = {
        **{f"counts.{name}": value for name, value in vars(acceptance).items()},
        **vars(acceptance),
        **dict.fromkeys(("step_ms", "tokens_per_s"), budget),
    }
    if not acceptance.speculating:
        figures |= dict.fromkeys(("tokens_per_step", "coverage"))
    return {key: origin for key, origin in estimated.items() if figures.get(key, True) is not None}


def window_gaps(
    facts: Facts,
    acceptance: Acceptance,
    timed: Timed,
    printed_ms: dict[str, float],
    baseline: Baseline | None,
) -> dict[str, str]:
    source = SOURCE_NAMES[facts.source or "log"]
    figures: dict[str, Any] = {"step_ms": len(timed.steps) or None}
    if acceptance.speculating:
        figures["counts"] = acceptance.accepted
        names = ("tokens_per_step", "accept_length", "coverage")
        figures |= {name: getattr(acceptance, name) for name in names}
    gaps: dict[str, str] = {}
    for name, value in figures.items():
        if value is None:  # coverage needs both of the figures before it
            others = gaps.get("tokens_per_step") or gaps.get("accept_length")
            gaps[name] = facts.absent.get(name, others or f"it cannot be derived from {source}")
    parts = (*PHASES[not acceptance.speculating :], "collectives")
    for part in parts:
        if part not in timed.measured and part not in printed_ms:
            gaps[part] = facts.absent.get(part, why_no_parts(facts))
    if timed.why_no_other_estimate:
        gaps["transfer_estimate"] = timed.why_no_other_estimate
    if baseline is None and acceptance.speculating:
        gaps["speedup"] = gaps.get("step_ms", GIVE_A_BASELINE)
    return gaps


def window_prices(
    prices: dict[str, WhatIf | str],
    facts: Facts,
    acceptance: Acceptance,
    budget: Budget | None,
    references: References,
) -> dict[str, WhatIf | str]:
    """The proposer needs no times. Without the parts of a step, the others share one reason."""
    if budget is None:
        prices = dict.fromkeys(prices, "")
        prices["proposer"] = price_proposer(acceptance, references)
    if budget is None or budget.parts_ms["verify"] is None:
        unpriced = [c for c, price in prices.items() if isinstance(price, str) and c != "proposer"]
        prices = prices | dict.fromkeys(unpriced, why_no_parts(facts))
    off = dict.fromkeys(SPECULATION_CAUSES, "speculation is off")
    return prices if acceptance.speculating else prices | off


def why_no_parts(facts: Facts) -> str:
    if problem := facts.burst.get("problem"):
        return f"the burst of --kernels gave nothing: {problem}"
    can_profile = facts.traits.can_burst_by_url and not facts.burst
    return BY_PID + ", and so does `attach --url` with --kernels 20" * can_profile
