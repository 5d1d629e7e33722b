"""Speculation is slower than plain decoding."""

from __future__ import annotations

from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import UNDER_HEADING, by_estimate, in_prose, shown
from specprof.explain.finding import Symptom, in_compare
from specprof.model.figure import Absent


def _evidence(report: Report) -> str | None:
    if not report.verdict.is_losing:
        return None
    if isinstance(report.break_even, Absent):
        return f"speculation gives {in_prose(report.speedup)}x the tok/s of plain decoding"
    cost = shown(report.break_even, ".2f", " plain steps", UNDER_HEADING)
    return by_estimate(f"a step costs {cost}, and gives fewer tokens than that", report.speedup)


TURN_IT_OFF = Symptom(
    name="turn-it-off",
    place=900,
    evidence=_evidence,
    advice={Case(): "Run without speculation, and record that as the baseline."},
    confirm=in_compare("tok/s should rise"),
)
