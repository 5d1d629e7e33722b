"""The figures rest on too few steps or requests."""

from __future__ import annotations

from collections.abc import Iterator

from specprof.analysis.diagnose.doubts import Doubt, steps_with_tokens
from specprof.analysis.references import FEWEST_STEPS
from specprof.analysis.report import Report
from specprof.explain.advice.case import Case
from specprof.explain.figures import by_estimate
from specprof.explain.finding import Symptom
from specprof.explain.reasons import counted, explained
from specprof.model.figure import Absent, Figure


def too_few_steps(report: Report) -> str:
    if report.source.traces_every_step and isinstance(report.budget.step_ms, Absent):
        return explained(report.budget.step_ms.reason)
    if report.source.has_single_steps:
        steps = steps_with_tokens(report.budget)
        were = "was" if steps == 1 else "were"
        return f"{counted(steps, 'decode step')} {were} timed, and a verdict takes {FEWEST_STEPS}"
    if report.source.can_record_longer:
        return "too few steps were seen"
    if report.seen.counts.seen_steps:
        return f"the text covers under {FEWEST_STEPS} steps"
    return "the text counts no steps or drafts"


def _clauses(report: Report) -> Iterator[str]:
    doubts = report.verdict.doubts
    if Doubt.FEW_STEPS in doubts and report.source.has_single_steps:
        yield too_few_steps(report)
    elif Doubt.FEW_STEPS in doubts:  # the counts of other windows may give a verdict
        yield f"the step time rests on fewer than {FEWEST_STEPS} decode steps"
    if Doubt.NOISY_RATE in doubts:
        yield _only_known("tok/s", report.budget.tokens_per_s, ".1f")
    if Doubt.NOISY_SPEEDUP in doubts:
        yield _only_known("the speed-up", report.speedup, ".2f")
    if Doubt.FEW_REQUESTS in doubts and not isinstance(report.breakdown, Absent):
        requests = "one request" if report.breakdown.requests == 1 else "two requests"
        yield f"acceptance varies with the prompt, and this is that of {requests}"


def _only_known(name: str, figure: Figure, style: str) -> str:
    low, high = (f"{end:{style}}" for end in figure.interval or ())
    return by_estimate(f"{name} is only known to lie between {low} and {high}", figure)


TOO_LITTLE_DATA = Symptom(
    name="too-little-data",
    place=110,
    evidence=lambda report: "; ".join(_clauses(report)),
    advice={Case(): "Record for longer, while the server has its usual traffic."},
    confirm="`specprof report` should then count more timed steps, with narrower intervals.",
)
