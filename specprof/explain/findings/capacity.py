"""Speculation leaves room for fewer requests at once than plain decoding runs."""

from __future__ import annotations

from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import by_estimate
from specprof.explain.finding import Symptom, in_compare
from specprof.model.figure import Absent, Known


def _evidence(report: Report) -> str | None:
    if isinstance(report.baseline, Absent) or (room := report.baseline.capacity) is None:
        return None
    clause = f"it has {room.running.value:.0f} running and {room.waiting.value:.0f} queued"
    if not isinstance(room.plain_running, Known) or not isinstance(room.plain_step_ms, Known):
        return f"{by_estimate(clause, room.running)}, and plain decoding probably runs more"
    clause += (
        f", against {room.plain_running.value:.0f} running without speculation, and a step takes "
        f"{room.step_ms.value:.0f} ms against {room.plain_step_ms.value:.0f}"
    )
    return by_estimate(clause, room.step_ms + room.plain_step_ms + room.running)


CAPACITY = Symptom(
    name="capacity",
    place=44,
    evidence=_evidence,
    advice={
        Case(when=lambda s: s.situation.is_cache_full): (
            "Give the KV cache more memory: it is too full for more requests to run."
        ),
        Case(): "Raise the limit on running requests to {wanted_batch}, with memory to match.",
        Case(): "Raise the limit on running requests, with memory to match.",
        Case(place=3): (
            "Speculation takes memory for the drafter, and for each drafted token of each request."
        ),
    },
    confirm=in_compare("the batch and tok/s should both rise"),
)
