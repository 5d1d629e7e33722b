"""Why each absent figure is absent, and how to get it."""

from __future__ import annotations

from specprof.analysis.acceptance import Acceptance
from specprof.analysis.baseline import Baseline
from specprof.analysis.timed import PHASES, Timed
from specprof.recording.facts import Facts

NO_STEPS = "no decode step was timed; record while the server has traffic"
UNSEEN = "the engine bypassed the hooks, as compiled code does; run it in eager mode"
TAKE_A_BURST = "record with --kernels 20"
IN_GRAPHS = "on a GPU only a burst sees them"


def why_no_steps(facts: Facts) -> str:
    return facts.absent.get("step_ms", NO_STEPS)


def burst_would_help(facts: Facts, timed: Timed) -> bool:
    """A burst needs a Python server on a GPU."""
    if facts.source == "traces" or facts.is_pipelined:
        return False
    is_on_gpu = facts.python is not None and (facts.device or "cpu") != "cpu"
    return is_on_gpu or bool((timed.steps["clock"] == "device").any())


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
        gaps["collectives"] = (
            "--kernels measures them in its burst alone; the budget estimates them"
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
    if problem := facts.burst.get("problem"):
        return f"the burst of --kernels gave nothing: {problem}"
    if facts.burst.get("steps"):
        return "the burst of --kernels had no decode step with an all-reduce of a known family"
    reason = facts.absent.get("collectives", IN_GRAPHS)
    return reason if "--kernels" in reason else f"{reason}; {TAKE_A_BURST}"
