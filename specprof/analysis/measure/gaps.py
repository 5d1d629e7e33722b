"""Why each absent figure is absent, and how to get it."""

from __future__ import annotations

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.baseline import Baseline
from specprof.analysis.observe.timed import PHASES, Timed
from specprof.model.facts import Facts

NO_STEPS = "no decode step was timed; record while the server has traffic"
UNSEEN = "the engine bypassed the hooks, as compiled code does; run it in eager mode"
TAKE_A_BURST = "record with --kernels 20"
NO_KNOWN_REDUCTION = "no decode step with an all-reduce of a known family"
IN_GRAPHS = "on a GPU only traced kernels show them"


def why_no_steps(facts: Facts) -> str:
    return facts.absent.get("step_ms", NO_STEPS)


def burst_would_help(facts: Facts, timed: Timed) -> bool:
    """A burst needs a Python server on a GPU."""
    if facts.source == "traces" or facts.traits.parallelism.is_pipelined:
        return False
    is_on_gpu = facts.python is not None and (facts.device or "cpu") != "cpu"
    return is_on_gpu or bool((timed.steps["clock"] == "device").any())


def how_to_trace(facts: Facts, timed: Timed, what: str) -> str:
    """A sentence on getting `what` from kernels, or on why those that were traced did not tell."""
    if not burst_would_help(facts, timed):
        return ""
    was_traced = facts.has_continuous_kernels or facts.burst.get("steps")
    if was_traced and "collectives" not in timed.measured:
        reason = _why_no_collectives(facts, timed)
        return f"{reason[0].upper()}{reason[1:]}."
    return f"{TAKE_A_BURST.capitalize()} to measure {what}."


def find_gaps(
    facts: Facts, acceptance: Acceptance, timed: Timed, baseline: Baseline | None
) -> dict[str, str]:
    gaps = {}
    if acceptance.accepted is None:
        needing_counts = ("counts", "tokens_per_s", "coverage", "speedup")
        gaps = dict.fromkeys(needing_counts, facts.absent.get("counts", "the source has none"))
    if timed.steps.empty:
        return {"step_ms": why_no_steps(facts)} | gaps
    gaps |= {part: facts.absent.get(part, UNSEEN) for part in PHASES if part not in timed.measured}
    if "collectives" not in timed.measured:
        gaps["collectives"] = _why_no_collectives(facts, timed)
    elif not timed.has_rank_wait and facts.source == "traces":
        gaps["rank_wait"] = "it needs the trace of every rank"
    elif not timed.has_rank_wait:
        gaps["rank_wait"] = gaps["collectives"] = _why_no_collectives(facts, timed)
    elif timed.estimated_from:
        where = "traced steps" if facts.has_continuous_kernels else "burst"
        gaps["collectives"] = (
            f"--kernels measures them in its {where} alone; the budget estimates them"
        )
    if timed.why_no_other_estimate:
        gaps["transfer_estimate"] = timed.why_no_other_estimate
    if "drafters" in facts.absent and acceptance.speculating:
        gaps["drafters"] = facts.absent["drafters"]
    if acceptance.coverage is None:
        on_device = "the drafts stay on the device, so the host cannot see their padding"
        gaps.setdefault("coverage", on_device)
    if baseline is None and acceptance.speculating:
        give_one = "add --baseline-tps N, or --baseline RECORDING made with speculation off"
        gaps.setdefault("speedup", give_one)
    return gaps


def _why_no_collectives(facts: Facts, timed: Timed) -> str:
    if timed.why_not_estimated:
        return timed.why_not_estimated
    if not burst_would_help(facts, timed):
        return facts.absent.get("collectives", UNSEEN)
    if facts.has_continuous_kernels:
        return _why_not_from_windows(facts, timed)
    if facts.burst.get("steps") and not facts.burst.get("problem"):
        return f"the burst of --kernels had {NO_KNOWN_REDUCTION}"
    if problem := facts.burst.get("problem"):
        return f"the burst of --kernels gave nothing: {problem}"
    if facts.continuous:
        problem = facts.continuous.get("problem") or "no window has been measured yet"
        return f"--kernels continuous gave nothing: {problem}"
    reason = facts.absent.get("collectives", IN_GRAPHS)
    return reason if "--kernels" in reason else f"{reason}; {TAKE_A_BURST}"


def _why_not_from_windows(facts: Facts, timed: Timed) -> str:
    if timed.tracing is not None:
        return f"the traced windows had {NO_KNOWN_REDUCTION}"
    problem = facts.continuous.get("problem")
    reason = "none of these decode steps was traced"
    return f"{reason}; tracing stopped: {problem}" if problem else reason
