"""All that is said of a report, for every view."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass, replace
from importlib import import_module
from operator import attrgetter, itemgetter
from typing import NamedTuple
from weakref import WeakKeyDictionary

from specprof.analysis.report import Report
from specprof.explain import findings
from specprof.explain.advice.case import Setup, Situation
from specprof.explain.advice.choosing import advise
from specprof.explain.advice.situation import situation_of
from specprof.explain.finding import Cause, Finding, PricedCause, Symptom, WhatIfWords
from specprof.explain.findings.hardware import hardware_findings, topology_findings
from specprof.explain.notes import notes
from specprof.explain.verdict.action import what_to_do
from specprof.explain.verdict.details import details
from specprof.explain.verdict.helping import is_it_helping
from specprof.explain.verdict.limit import what_limits
from specprof.model.facts import Facts
from specprof.model.figure import Bound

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


class Answer(NamedTuple):
    """The verdict's three lines."""

    helping: str
    limit: str
    action: str


@dataclass(frozen=True)
class Explanation:
    answer: Answer
    details: str  # the sentences that follow it
    findings: list[Finding]
    hardware_findings: list[Finding]  # those of them that come from NVML
    what_if: dict[str, WhatIfWords]  # for each priced cause
    notes: list[str]

    @property
    def summary(self) -> str:
        return (
            f"Helping: {self.answer.helping} Limit: {self.answer.limit} "
            f"Action: {self.answer.action} {self.details}"
        ).strip()


# The dashboard asks again whenever it draws.
_explained: WeakKeyDictionary[Report, Explanation] = WeakKeyDictionary()


def explain(report: Report) -> Explanation:
    if report not in _explained:
        _explained[report] = _explanation(report)
    return _explained[report]


def advice_for(cause: str, facts: Facts, situation: Situation) -> list[str]:
    if cause != "draft-length":
        situation = situation._replace(longer_length=None)
    return advise(cause, KNOWN_CAUSES[cause].advice, Setup(facts, situation))


def _explanation(report: Report) -> Explanation:
    what_if = {cause: PRICED[cause].words(report, price) for cause, price in report.ranked.items()}
    situation, symptoms = situation_of(report), _symptoms(report)
    excuse = next((each for each in SYMPTOMS if each.excuse and each.name in symptoms), None)
    of_hardware = hardware_findings(report.hardware) if report.hardware else []
    # The wait for a core has a finding of its own.
    priced = [
        c for c in report.verdict.priced.worthwhile if not report.ranked[c].is_for_want_of_cores
    ]
    findings = [
        *(_priced(report, c, what_if[c], situation) for c in priced),
        *(_finding(report, cause, evidence, situation) for cause, evidence in symptoms.items()),
        *of_hardware,
        *topology_findings(report),
    ]
    if fault := report.verdict.leading_fault:
        findings.sort(key=lambda finding: finding.cause != fault.value)
    new_length = ""
    if situation.shorter_length or situation.longer_length:
        new_length = advice_for("draft-length", report.facts, situation)[0]
    answer = Answer(
        is_it_helping(report),
        what_limits(report, what_if, findings, excuse.excuse if excuse else ""),
        what_to_do(report, what_if, findings, excuse.name if excuse else "", new_length),
    )
    return Explanation(
        answer, details(report, what_if), findings, of_hardware, what_if, list(notes(report))
    )


def _symptoms(report: Report) -> dict[str, str]:
    """The evidence for each that is met, in their order."""
    # What the server itself warned of takes the place of a rule's evidence.
    warnings = report.facts.server_warnings
    unwarned = (each for each in SYMPTOMS if each.name not in warnings)
    placed = [(each.place, each.name, each.evidence(report)) for each in unwarned]
    placed += [
        (PLACE_OF_WARNINGS, cause, f"at start-up {text}")
        for cause, text in warnings.items()
        if cause in KNOWN_CAUSES  # a file may name any
    ]
    return {cause: evidence for _, cause, evidence in sorted(placed, key=itemgetter(0)) if evidence}


def _finding(report: Report, cause: str, evidence: str, situation: Situation) -> Finding:
    advice = advice_for(cause, report.facts, situation)
    return Finding(cause, evidence, " ".join(advice), KNOWN_CAUSES[cause].confirm, advice[0])


def _priced(report: Report, cause: str, words: WhatIfWords, situation: Situation) -> Finding:
    price, evidence = report.ranked[cause], words.fuller_evidence or words.evidence
    kind = "launch-bound" if price.is_launch_bound else cause
    found = replace(_finding(report, kind, evidence, situation), cause=cause)
    found = replace(found, confirm=words.confirm or found.confirm)
    if words.first_advice:
        found = replace(found, advice=words.first_advice, action=words.first_advice)
    if price.is_firm:
        return found
    check = words.remedy if price.gain.bound is Bound.AT_MOST else "Record for longer to be sure."
    return replace(found, advice=f"{check} If it holds: {found.advice}", action=check)
