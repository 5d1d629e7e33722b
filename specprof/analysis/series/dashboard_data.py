"""A report, and all that the dashboard shows beyond it."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.measure.budget import measure_budget
from specprof.analysis.measure.warm_up import once_warm
from specprof.analysis.report import Report
from specprof.analysis.series.history import History, history_of
from specprof.analysis.series.scenario import Scenarios, fit_scenarios
from specprof.analysis.series.step_list import StepList, list_steps
from specprof.model.figure import Absent, Figure
from specprof.model.reasons import Why
from specprof.recording.reader import Recording


@dataclass(frozen=True)
class DashboardData:
    report: Report
    history: History
    steps: StepList
    scenarios: Scenarios
    warm_tokens_per_s: Figure  # of the steps that give the speed-up: all, without a warm-up
    widened_to_s: float | None = None  # where the chosen window held too few steps

    @property
    def recording(self) -> Recording:
        return self.report.seen.recording

    @property
    def plain_tokens_per_s(self) -> Figure:
        """At the same load."""
        if self.report.speedup.value == 0:
            return Absent(Why.NO_STEPS())
        return self.warm_tokens_per_s / self.report.speedup


def dashboard_data(report: Report) -> DashboardData:
    warm_up = report.warm_up
    warm = measure_budget(once_warm(report.seen, warm_up)) if warm_up else report.budget
    return DashboardData(
        report, history_of(report), list_steps(report), fit_scenarios(report), warm.tokens_per_s
    )
