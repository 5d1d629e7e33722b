"""All that is said of a report, for every view."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from specprof.analysis.report import Report
from specprof.explain.finding import Finding
from specprof.explain.findings.hardware import hardware_findings, topology_findings
from specprof.explain.notes import notes


class WhatIfWords(NamedTuple):
    assumption: str
    evidence: str


@dataclass(frozen=True)
class Explanation:
    headline: str  # the verdict's first sentence
    details: str  # its others
    findings: list[Finding]
    hardware_findings: list[Finding]  # those of them that come from NVML
    what_if: dict[str, WhatIfWords]  # for each priced cause
    notes: list[str]

    @property
    def summary(self) -> str:
        return f"{self.headline} {self.details}".strip()


# The dashboard asks again whenever it draws.
_explained: WeakKeyDictionary[Report, Explanation] = WeakKeyDictionary()


def explain(report: Report) -> Explanation:
    if report not in _explained:
        first, stop, rest = report.verdict.summary.partition(". ")
        of_hardware = hardware_findings(report.hardware) if report.hardware else []
        _explained[report] = Explanation(
            first + stop.strip(),
            rest,
            [*report.verdict.findings, *of_hardware, *topology_findings(report)],
            of_hardware,
            {c: WhatIfWords(p.assumption, p.evidence) for c, p in report.ranked.items()},
            list(notes(report)),
        )
    return _explained[report]
