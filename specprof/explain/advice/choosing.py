"""What to change for a cause, in the words of this engine and version."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.explain.advice.releases import checked_release
from specprof.explain.advice.server import Server
from specprof.explain.advice.table import CONFIRM, GENERAL, ROWS
from specprof.model.facts import Facts

MOST_SENTENCES = 3


@dataclass(frozen=True)
class Advice:
    change: str
    confirm: str


def advise(cause: str, facts: Facts, best_length: int | None = None) -> Advice:
    """`best_length` is the best draft depth, for the cause `draft-length`."""
    server, release = Server(facts, best_length), checked_release(facts)
    by_place: dict[int, str] = {}
    for row in (*ROWS.get(facts.engine or "", ()), *GENERAL):
        is_wanted = cause in row.causes.split() and row.holds_in(release)
        if is_wanted and (sentence := row.sentence(server)):
            by_place.setdefault(row.place, sentence)
    sentences = [by_place[place] for place in sorted(by_place)[:MOST_SENTENCES]]
    return Advice(" ".join(sentences), CONFIRM[cause])
