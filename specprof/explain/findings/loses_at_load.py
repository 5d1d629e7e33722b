"""Speculation gains at some loads, and loses at others."""

from __future__ import annotations

from specprof.analysis.diagnose.faults import Fault
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import by_estimate
from specprof.explain.finding import Symptom
from specprof.explain.names import named_batch


def _evidence(report: Report) -> str | None:
    if Fault.LOSES_AT_LOAD not in report.verdict.faults:
        return None
    first = next(load for load in report.by_load if load.loses)
    share = sum(load.time_share.value for load in report.by_load if load.loses)
    clause = (
        f"speculation gives {first.speedup.value:.2f}x at {named_batch(first.batch)}, with "
        f"{first.step_ms.value:.0f} ms steps, and {share:.0%} of the time was at loads that lose"
    )
    return by_estimate(clause, first.speedup + first.step_ms)


LOSES_AT_LOAD = Symptom(
    name="loses-at-load",
    place=46,
    evidence=_evidence,
    advice={
        Case(): "Use a server without speculation {at_losing_batches}.",
        Case(): "Speculate only at the loads where it gains.",
        Case(place=3): "Record the loads between those that were seen, to find where it turns.",
    },
    confirm="In `specprof report --baseline`, no load should then be under 1.00x.",
)
