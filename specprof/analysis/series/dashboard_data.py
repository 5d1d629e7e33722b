"""A report, and all that the dashboard shows beyond it."""

from __future__ import annotations

from dataclasses import dataclass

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

    @property
    def recording(self) -> Recording:
        return self.report.seen.recording

    @property
    def plain_tokens_per_s(self) -> Figure:
        """At the same load."""
        if self.report.speedup.value == 0:
            return Absent(Why.NO_STEPS())
        return self.report.budget.tokens_per_s / self.report.speedup


def dashboard_data(report: Report) -> DashboardData:
    return DashboardData(report, history_of(report), list_steps(report), fit_scenarios(report))
