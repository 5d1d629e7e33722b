"""The figures that tok/s is made of, as finely as both runs measured them."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from specprof.analysis.measure.budget import BUDGET_PARTS, sample_budget
from specprof.analysis.observe.timed import PHASES, TimedSteps
from specprof.analysis.report import Report
from specprof.analysis.resampling import Sampled
from specprof.model.figure import Bound, Figure
from specprof.model.reasons import Reason, Why

Means = dict[str, Sampled]  # for a step: "step_ms", its parts, "delivered" and "request_steps"
REST = "rest_of_step"


@dataclass(frozen=True)
class Factors:
    has_tokens: bool
    timed_parts: list[str]
    are_exclusive: bool  # or else they are phases, with their collectives
    notices: list[Reason]

    @property
    def step_parts(self) -> list[str]:
        """They add up to the step."""
        return self.timed_parts if "host" in self.timed_parts else [*self.timed_parts, REST]

    def means(self, timed: TimedSteps) -> Means:
        sampled, steps = sample_budget(timed), timed.steps
        each_ms = sampled.parts_ms if self.are_exclusive else sampled.phase_ms
        means = {name: each_ms[name] for name in self.timed_parts}
        means |= {REST: sampled.step_ms - sum(means.values()), "step_ms": sampled.step_ms}
        for name in ("delivered", "request_steps") if self.has_tokens else ():
            means[name] = timed.blocks.mean(steps["step"], steps[name])
        return means

    def marks_of(self, part: str, report: Report) -> list[Figure]:
        """The report's figures with which that part of the step rises."""
        budget = report.budget
        if part == REST:
            return [budget.step_ms, *(-budget.phase_ms[name] for name in self.timed_parts)]
        return [(budget.parts_ms if self.are_exclusive else budget.phase_ms)[part]]


def common_factors(a: Report, b: Report) -> Factors:
    has_tokens = all(
        side.budget.tokens_per_s.value and side.seen.timed.steps["request_steps"].sum()
        for side in (a, b)
    )
    sampled = [side.measurements.sampled for side in (a, b)]
    if all(len(each.parts_ms) == len(BUDGET_PARTS) for each in sampled):
        bounds = {ms.bound for side in (a, b) for ms in side.budget.parts_ms.values()}
        notices = [Why.EITHER_HAS_BOUNDS()] if Bound.AT_MOST in bounds else []
        return Factors(has_tokens, list(BUDGET_PARTS), True, notices)
    names = [name for name in (*PHASES, "host") if all(name in each.phase_ms for each in sampled)]
    notice = Why.EITHER_LACKS_A_PART() if names else Why.EITHER_LACKS_PARTS()
    return Factors(has_tokens, names, False, [notice])


def logarithmic_mean(a: Sampled, b: Sampled) -> Sampled:
    """With these as weights, no share of a change is left over and no order is favoured."""
    logarithm = np.log(b / a)
    return np.asarray(np.divide(b - a, logarithm, out=a.copy(), where=abs(logarithm) > 1e-9))
