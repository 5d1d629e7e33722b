"""Speculation is slower than plain decoding."""

from __future__ import annotations

from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import UNDER_HEADING, shown
from specprof.explain.finding import Symptom, in_compare


def _evidence(report: Report) -> str | None:
    if not report.verdict.is_losing:
        return None
    cost = shown(report.break_even, ".2f", " plain steps", UNDER_HEADING)
    evidence = f"a step costs {cost}, and gives fewer tokens"
    return f"{evidence}, by estimate" if report.speedup.is_estimate else evidence


TURN_IT_OFF = Symptom(
    name="turn-it-off",
    place=900,
    evidence=_evidence,
    advice={Case(): "Run without speculation, and record that as the baseline."},
    confirm=in_compare("tok/s should rise"),
)
