"""From a recording to its report, with the baseline and references that the user gave."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from specprof.analysis.references import References
from specprof.errors import SpecprofError
from specprof.redaction import shareable_text

if TYPE_CHECKING:
    from specprof.analysis.report import Report
    from specprof.model.link import LinkTable
    from specprof.model.shape import ModelShape
    from specprof.recording.reader import Recording


@dataclass(frozen=True)
class Analyser:
    """Call it with a recording. Only then does it import the analysis, and pandas with that."""

    baseline: Recording | float | None
    references: References
    link: LinkTable | None = None
    model: ModelShape | None = None

    def __call__(self, recording: Recording) -> Report:
        from specprof.analysis.link.latency import link_estimator, served_shape
        from specprof.analysis.report import analyse

        estimator = link_estimator(self.link, recording.facts, self.model) if self.link else None
        report = analyse(recording, self.baseline, self.references, estimator)
        report = replace(report, link=self.link)
        if report.source.traces_every_step and self.link:
            return _with_notice(report, "--link is not used with traces")
        if self.model and not self.link:
            return _with_notice(report, "--model has no effect without --link")
        own = served_shape(recording.facts)
        if self.model and own and report.link_estimate and own[:2] != self.model[:2]:
            return _with_notice(
                report,
                f"--model is used, though the server's own model seems to have {own.layers} layers "
                f"and a width of {own.hidden_size:,}",
            )
        return report

    def leniently(self, recording: Recording) -> Report:
        """For a recording being made: a baseline that does not fit yet is a note, not an error."""
        try:
            return self(recording)
        except SpecprofError as error:
            report = replace(self, baseline=None)(recording)
            return _with_notice(report, f"the baseline was not used: {error}".rstrip("."))


def _with_notice(report: Report, notice: str) -> Report:
    notices = [*report.facts.notices, shareable_text(notice)]
    return replace(report, facts=replace(report.facts, notices=notices))
