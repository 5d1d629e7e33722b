"""The baseline and the profiled run cannot have been made under the same conditions."""

from __future__ import annotations

from specprof.analysis.measure.against_plain.baseline import GIVEN, Baseline
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import in_prose
from specprof.explain.finding import Symptom
from specprof.model.figure import Absent


def sign_of_drift(baseline: Baseline) -> str:
    if baseline.unlike_waits and not baseline.is_too_slow:
        own, plain = baseline.unlike_waits
        return (
            f"this run waited for a CPU core for about {own:.0%} of its time, and the baseline "
            f"for {plain:.0%}"
        )
    return (
        f"a step seems to cost {in_prose(baseline.break_even)} plain steps, and a speculative step "
        "cannot be cheaper than a plain one"
    )


def what_drifted(baseline: Baseline) -> str:
    return "the given tok/s is of another load" if baseline.origin == GIVEN else "the runs drifted"


def _evidence(report: Report) -> str | None:
    baseline = report.baseline
    if isinstance(baseline, Absent) or not (report.acceptance.speculating and baseline.has_drifted):
        return None
    return f"{sign_of_drift(baseline)}, so {what_drifted(baseline)}"


DRIFTED_BASELINE = Symptom(
    name="drifted-baseline",
    place=105,
    evidence=_evidence,
    advice={
        Case(): (
            "Measure both again, one right after the other, under the same load and on a quiet "
            "machine."
        ),
    },
    confirm="`specprof report` should then give a break-even of 1 or more.",
)
