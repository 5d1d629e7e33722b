"""What a server says as it starts, and which run each such line belongs to."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.log_format import Meaning, Role
from specprof.collectors.logs.runs import LogRun, Notes

MOST_LINES = 512
ASSIGNMENT = re.compile(  # a signed URL can be very long
    r"""(?<!\w)'?(\w{1,60})(?:=|': )(?:('[^']{0,8000}'|"[^"]{0,8000}")|<?([\w.]{1,60}))"""
)
WORDS = {"None": None, "True": True, "False": False}
NO_STATISTICS = "the log has no line of statistics; add those that the server prints under load"


class PrintedSettings(dict[str, Any]):
    """The first value of each name in the `repr` of a Python object or dictionary."""

    def __init__(self, text: str | None) -> None:
        for name, quoted, word in ASSIGNMENT.findall(text or ""):
            is_count = word.isascii() and word.isdigit()
            self.setdefault(name, int(word) if is_count else WORDS.get(word, word or quoted[1:-1]))

    def only(self, allowed: Iterable[str]) -> dict[str, Any]:
        return {name: self[name] for name in sorted(allowed) if self.get(name) is not None}

    def count(self, name: str) -> int:
        return self[name] if type(self.get(name)) is int else 0


class StartupLine(NamedTuple):
    place: int
    origin: str
    meaning: Meaning
    values: dict[str, Any]


class StartupReader:
    def __init__(self) -> None:
        self._seen: deque[StartupLine] = deque(maxlen=MOST_LINES)

    def take(self, entry: Entry, meaning: Meaning) -> None:
        origin = entry.prefix.printer.origin
        self._seen.append(StartupLine(entry.place, origin, meaning, entry.values))

    def describe(self, runs: list[LogRun]) -> None:
        by_run = {run: self._lines_of(run, runs) for run in runs}
        for run, lines in by_run.items():
            is_shared = any(other is not run and by_run[other] == lines for other in runs)
            # Where servers of one log start side by side, a line could be either's.
            starts = {repr(seen.values) for seen in lines if _is_start(seen)}
            if not (is_shared and (len(starts) > 1 or run.is_restart)):
                _apply(lines, run)

    def run_of_warnings(self) -> list[LogRun]:
        """For a log without statistics: one run if it has a warning, and else none."""
        if not any(seen.meaning.role == Role.WARNING for seen in self._seen):
            return []
        first, last = self._seen[0], self._seen[-1]
        engine = next(filter(None, (seen.meaning.engine for seen in reversed(self._seen))), None)
        run = LogRun(engine, last.origin, "", first.place, last.place)
        _apply([seen for seen in self._seen if seen.origin == run.origin], run)
        keys = ("counts", "step_ms", "tokens_per_step", "accept_length", "coverage")
        run.absent |= dict.fromkeys(keys, NO_STATISTICS)
        return [run]

    def _of(self, origin: str, engine: str | None) -> list[StartupLine]:
        own = (seen for seen in self._seen if seen.origin == origin)
        return [seen for seen in own if seen.meaning.engine in (engine, None)]

    def _lines_of(self, run: LogRun, runs: list[LogRun]) -> list[StartupLine]:
        siblings = [other for other in runs if other.origin == run.origin]
        ends = (other.last_place for other in siblings if other.last_place < run.first_place)
        since, lines = max(ends, default=-1), self._of(run.origin, run.engine)
        # A paste may put a warning after the statistics.
        is_last = all(other.first_place <= run.first_place for other in siblings)
        restarts = any(_is_start(seen) and seen.place > run.first_place for seen in lines)
        until = float("inf") if is_last and not restarts else run.first_place
        return [seen for seen in lines if since < seen.place < until]


def _is_start(line: StartupLine) -> bool:
    return line.meaning.role == Role.START


def _apply(lines: Iterable[StartupLine], run: LogRun) -> None:
    notes = Notes()
    for seen in lines:
        if note := seen.meaning.note:
            note(seen.values, notes)
    run.speculates |= bool(notes.facts.get("method"))
    # What the statistics showed ranks above what the server announced.
    notes.facts |= {name: value for name, value in run.facts.items() if value is not None}
    run.add_notes(notes)
