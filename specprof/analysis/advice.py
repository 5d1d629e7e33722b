"""What to change for a cause, in the words of this engine and version."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.advice_table import CONFIRM, GENERIC
from specprof.recording.facts import Facts


@dataclass(frozen=True)
class Advice:
    change: str
    confirm: str


def advise(cause: str, facts: Facts, best_length: int | None = None) -> Advice:
    """`best_length` is the best draft depth, for the cause `draft-length`."""
    return Advice(GENERIC[cause], CONFIRM[cause])
