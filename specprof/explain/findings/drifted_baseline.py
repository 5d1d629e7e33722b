"""The baseline and the profiled run cannot have been made under the same conditions."""

from __future__ import annotations

from specprof.analysis.measure.baseline import GIVEN
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import in_prose
from specprof.explain.finding import Symptom
from specprof.model.figure import Absent


def _evidence(report: Report) -> str | None:
    baseline = report.baseline
    if isinstance(baseline, Absent) or not (report.acceptance.speculating and baseline.has_drifted):
        return None
    why = "the given tok/s is of another load" if baseline.origin == GIVEN else "the runs drifted"
    return (
        f"a step seems to cost {in_prose(baseline.break_even)} plain steps, and a speculative step "
        f"cannot be cheaper than a plain one, so {why}"
    )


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
