"""The figures rest on too few steps or requests."""

from __future__ import annotations

from specprof.analysis.diagnose import steps_with_tokens
from specprof.analysis.predict.forecast import FEWEST_STEPS
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import by_estimate
from specprof.explain.finding import Symptom
from specprof.model.figure import unless_absent

FEWEST_REQUESTS = 3
WIDE_INTERVAL = 0.3  # of tok/s, from end to end
STEADY_BATCH = 0.25  # its standard deviation, as a share of its mean


def too_few_timed_steps(report: Report) -> str:
    steps = steps_with_tokens(report.budget)
    were = "step was" if steps == 1 else "steps were"
    return f"{steps} decode {were} timed, and a verdict takes {FEWEST_STEPS}"


def _evidence(report: Report) -> str | None:
    budget, rate = report.budget, report.budget.tokens_per_s
    if not report.acceptance.is_measured:
        return None
    are_few = steps_with_tokens(budget) < FEWEST_STEPS
    if are_few and report.source.has_single_steps:
        return too_few_timed_steps(report)
    if are_few and budget.steps:  # the counts of other windows may give a verdict
        return f"the step time rests on fewer than {FEWEST_STEPS} decode steps"
    if not rate.value or not (ends := rate.interval):
        return None
    batches, breakdown = report.seen.timed.steps["batch"], unless_absent(report.breakdown)
    evidence = []
    # tok/s follows a changing load, however long the recording is.
    is_steady = batches.std() < STEADY_BATCH * batches.mean()
    if is_steady and ends[1] - ends[0] > WIDE_INTERVAL * rate.value:
        between = f"tok/s is only known to lie between {ends[0]:.1f} and {ends[1]:.1f}"
        evidence.append(by_estimate(between, rate))
    if report.acceptance.drafts.value and breakdown and breakdown.requests < FEWEST_REQUESTS:
        requests = "one request" if breakdown.requests == 1 else "two requests"
        evidence.append(f"acceptance varies with the prompt, and this is that of {requests}")
    return "; ".join(evidence)


TOO_LITTLE_DATA = Symptom(
    name="too-little-data",
    place=110,
    evidence=_evidence,
    advice={Case(): "Record for longer, while the server has its usual traffic."},
    confirm="`specprof report` should then count more timed steps, and name a limit.",
)
