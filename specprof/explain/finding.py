"""What a finding is, and what a file in `findings` defines to give one."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.report import Report
from specprof.explain.advice.case import Advice
from specprof.explain.figures import in_prose
from specprof.model.figure import Figure


@dataclass(frozen=True)
class Finding:
    cause: str
    evidence: str
    advice: str
    confirm: str = ""  # how to see whether the change helped
    action: str = ""  # the sentence of the advice that says what to do first


@dataclass(frozen=True, kw_only=True)
class Cause:
    name: str
    advice: Advice  # for any engine, so it names no flag
    confirm: str


@dataclass(frozen=True, kw_only=True)
class Symptom(Cause):
    """A cause that a rule finds. These follow the priced causes."""

    place: int  # in the list of findings, lowest first
    evidence: Callable[[Report], str | None]  # the rule: nothing where it is not met
    excuse: str = ""  # for the verdict, if it changes what a poor acceptance means


class WhatIfWords(NamedTuple):
    title: str  # what the verdict calls the cause
    assumption: str
    brief: str  # the evidence in a few words, for the verdict
    evidence: str
    fuller_evidence: str = ""  # where its finding says more
    # For where the gain is only an upper bound: which figure is one, and how to get a firm one.
    bounded_figure: str = ""
    remedy: str = ""
    first_advice: str = ""  # where the figures themselves show where to look
    confirm: str = ""  # where the cause's own way needs a figure that the source lacks


@dataclass(frozen=True, kw_only=True)
class PricedCause(Cause):
    """One that `analysis.predict` prices. It is a finding where its gain is worthwhile."""

    words: Callable[[Report, WhatIf], WhatIfWords]


def in_compare(should_move: str) -> str:
    return f"In `specprof compare BEFORE AFTER`, under the same load, {should_move}."


def in_ms(time_ms: Figure) -> str:
    return in_prose(time_ms, unit=" ms")


def share_of_step(part_ms: Figure, report: Report) -> str:
    return f"{in_prose(report.budget.share_of_step(part_ms), '.0%')} of a step"


def of_step(part_ms: Figure, report: Report) -> str:
    step_ms = report.budget.step_ms
    return f"{in_ms(part_ms)} of {'' if step_ms.is_estimate else 'a '}{in_ms(step_ms)} step"
