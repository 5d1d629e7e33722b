"""A report, and all that the dashboard shows beyond it."""

from __future__ import annotations

from dataclasses import dataclass, field

from specprof.analysis.measure.link_use import LinkUse
from specprof.analysis.observe.estimates.collectives import Estimator, timed_with_collectives
from specprof.analysis.observe.runs import own_windows
from specprof.analysis.references import References
from specprof.analysis.report import Report
from specprof.analysis.series.history import History, history_of_steps, history_of_windows
from specprof.analysis.series.scenario import Scenarios
from specprof.analysis.series.scenario_fit import fit_scenarios
from specprof.analysis.series.step_list import StepList, list_steps, list_windows
from specprof.recording.reader import Recording


@dataclass(frozen=True)
class DashboardData:
    report: Report
    recording: Recording | None = None
    history: History = field(default_factory=History)
    steps: StepList = field(default_factory=StepList)
    link_use: LinkUse = field(default_factory=LinkUse)
    scenarios: Scenarios = field(default_factory=Scenarios)

    @property
    def plain_tokens_per_s(self) -> float | None:
        """At the same load."""
        budget, baseline = self.report.budget, self.report.baseline
        if not (budget and budget.tokens_per_s and baseline and baseline.speedup):
            return None
        return budget.tokens_per_s / baseline.speedup

    @property
    def sizes_are_estimates(self) -> bool:
        """Those of `link_use`, where they were worked out from the model's shape."""
        if self.recording is None or not self.link_use.is_profiled:
            return self.link_use.is_estimate
        return bool((self.recording.traced_sums["bytes_derived"] == 1).any())


def dashboard_data(
    report: Report, recording: Recording, good: References, estimator: Estimator | None = None
) -> DashboardData:
    """`report` is that of the recording, with the same references and estimator."""
    timed = timed_with_collectives(recording, estimator)
    link_use, scenarios = report.ranks.link_use, fit_scenarios(report, timed, good)
    if recording.facts.has_windows:
        history = history_of_windows(own_windows(recording), timed, report.budget)
        return DashboardData(report, recording, history, list_windows(report), link_use, scenarios)
    history = history_of_steps(recording.steps, timed, report.budget)
    return DashboardData(
        report, recording, history, list_steps(recording, timed, report.budget), link_use, scenarios
    )
