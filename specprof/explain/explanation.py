"""All that is said of a report, for every view."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass, replace
from importlib import import_module
from operator import attrgetter, itemgetter
from weakref import WeakKeyDictionary

from specprof.analysis.predict.what_if import best_draft_length
from specprof.analysis.report import Report
from specprof.explain import findings
from specprof.explain.advice.case import Setup
from specprof.explain.advice.choosing import advise
from specprof.explain.finding import Cause, Finding, PricedCause, Symptom, WhatIfWords
from specprof.explain.findings.hardware import hardware_findings, topology_findings
from specprof.explain.notes import notes
from specprof.explain.verdict import headline_and_details
from specprof.model.facts import Facts
from specprof.model.figure import Bound, unless_absent

KNOWN_CAUSES = {
    each.name: each
    for module in pkgutil.iter_modules(findings.__path__, f"{findings.__name__}.")
    for each in vars(import_module(module.name)).values()
    if isinstance(each, Cause)
}
PRICED = {name: each for name, each in KNOWN_CAUSES.items() if isinstance(each, PricedCause)}
SYMPTOMS = [each for each in KNOWN_CAUSES.values() if isinstance(each, Symptom)]
SYMPTOMS.sort(key=attrgetter("place"))
PLACE_OF_WARNINGS = 500  # from the server's log, among the symptoms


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
        _explained[report] = _explanation(report)
    return _explained[report]


def advice_for(cause: str, facts: Facts, best_length: int | None = None) -> str:
    return advise(cause, KNOWN_CAUSES[cause].advice, Setup(facts, best_length))


def _explanation(report: Report) -> Explanation:
    what_if = {cause: PRICED[cause].words(report, price) for cause, price in report.ranked.items()}
    # What the server itself warned of takes the place of a rule's evidence.
    warnings = report.facts.server_warnings
    unwarned = [each for each in SYMPTOMS if each.name not in warnings]
    met = [(each, evidence) for each in unwarned if (evidence := each.evidence(report))]
    excuses = [each for each, _ in met if each.excuse]

    placed = [(each.place, _finding(report, each.name, evidence)) for each, evidence in met]
    placed += [
        (PLACE_OF_WARNINGS, _finding(report, cause, f"at start-up {text}"))
        for cause, text in warnings.items()
        if cause in KNOWN_CAUSES  # a file may name any
    ]
    of_hardware = hardware_findings(report.hardware) if report.hardware else []
    headline, details = headline_and_details(report, what_if, [each.excuse for each in excuses])
    return Explanation(
        headline=headline,
        details=details,
        findings=[
            *(_priced(report, name, what_if[name], excuses) for name in report.verdict.worthwhile),
            *(finding for _, finding in sorted(placed, key=itemgetter(0))),
            *of_hardware,
            *topology_findings(report),
        ],
        hardware_findings=of_hardware,
        what_if=what_if,
        notes=list(notes(report)),
    )


def _finding(report: Report, cause: str, evidence: str) -> Finding:
    lengths = unless_absent(report.by_draft_length)
    advice = advice_for(cause, report.facts, best_draft_length(lengths).k if lengths else None)
    return Finding(cause, evidence, advice, KNOWN_CAUSES[cause].confirm)


def _priced(report: Report, cause: str, words: WhatIfWords, excuses: list[Symptom]) -> Finding:
    price, first = report.ranked[cause], ""
    if price.gain.bound is Bound.AT_MOST:
        first = f"{words.remedy} If it holds: "
    elif cause == "proposer" and excuses:
        first = f"See {excuses[0].name} first. "
    evidence = words.fuller_evidence or words.evidence
    found = _finding(report, "launch-bound" if price.is_launch_bound else cause, evidence)
    return replace(found, cause=cause, advice=first + found.advice)
