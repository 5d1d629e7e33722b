"""What an engine's lines mean. Each engine's log.py registers them on an `EngineLog`:

    @LOG.statistics(Line("Draft totals :", "drafts (?P<drafts>INT) ,", "kept (?P<kept>INT) tok"))
    def _draft_totals(values: Values, notes: Notes) -> Window:
        return Window(drafts=values["drafts"], accepted=values["kept"])

The function gets the line's values, and may write in the `notes` of the run that the line belongs
to. Prefixes, damaged pastes, restarts and several servers in one log are not its concern.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from ahocorasick_rs import AhoCorasick

from specprof.collectors.logs.bulk import (
    TAKEN_NAMES,
    BulkFormat,
    LineColumns,
    WindowColumns,
    line_by_line,
)
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import LogRun, Notes
from specprof.collectors.windows import Window

NOT_IN_LINES = "these lines do not have it; use `specprof attach`"

ToNotes = Callable[[Values, Notes], None]
ToWindow = Callable[[Values, Notes], Window | None]


class LineRole(Enum):
    START = auto()
    SETTING = auto()
    WARNING = auto()
    BULK = auto()
    SUMMARY = auto()
    METRIC = auto()
    IGNORED = auto()


class LineMeaning(NamedTuple):
    engine: str | None
    role: LineRole
    note: ToNotes | None = None  # of a start, a setting or a warning
    format: BulkFormat | None = None


class Summary(NamedTuple):
    engine: str | None
    lines: Sequence[Line]
    read: ToWindow
    is_reply: bool
    goes_on: Callable[[Values, Values], bool] | None


class EngineLog:
    """`examples` ends the sentence "it has no whole line of statistics from ..."."""

    def __init__(self, engine: str | None, examples: str = "") -> None:
        self.engine, self.examples = engine, examples
        self.meanings: dict[Line, LineMeaning] = {}
        self.summaries: list[Summary] = []

    def start(self, line: Line) -> Callable[[ToNotes], None]:
        """Printed once as a server starts, so a new run begins. A last group that is named
        `settings` may run to the end of the line.
        """
        return partial(self._add_note, line, LineRole.START)

    def setting(self, line: Line) -> Callable[[ToNotes], None]:
        """Any other line that describes the server."""
        return partial(self._add_note, line, LineRole.SETTING)

    def warning(self, line: Line) -> Callable[[ToNotes], None]:
        """It makes a report even alone. Only this function is called for a line that is cut."""
        return partial(self._add_note, line, LineRole.WARNING)

    def statistics(self, line: Line) -> Callable[[ToWindow], None]:
        """Printed again and again. Each gives a window, and those of one start are a run.

        A group named `shares` gives a list, for `Window.by_position`.
        """
        return lambda read: self.bulk([line], partial(line_by_line, read, line))

    def bulk(
        self,
        lines: Sequence[Line],
        windows: Callable[[LineColumns], WindowColumns],
        finish: Callable[[LogRun], None] = lambda run: run.explain_absent(NOT_IN_LINES),
    ) -> None:
        """Like `statistics`, for lines that come by the million or depend on each other."""
        if taken := TAKEN_NAMES.intersection(name for line in lines for name in line.groups):
            raise ValueError(f"give another name to the group {min(taken)!r}")
        form = BulkFormat(self.engine, tuple(lines), windows, finish)
        self.meanings |= dict.fromkeys(lines, LineMeaning(self.engine, LineRole.BULK, format=form))

    def summary(
        self,
        *lines: Line,
        is_reply: bool = False,
        goes_on: Callable[[Values, Values], bool] | None = None,
    ) -> Callable[[ToWindow], None]:
        """Totals on one or several lines, gathered until a line comes again, so any may be None.

        Each summary is a run of its own, but a server's replies are pooled in one. `goes_on` says
        whether the later of two is a newer count of the same reply, which replaces the earlier.
        """
        self.meanings |= dict.fromkeys(lines, LineMeaning(self.engine, LineRole.SUMMARY))
        return lambda read: self.summaries.append(
            Summary(self.engine, lines, read, is_reply, goes_on)
        )

    def ignore(self, line: Line) -> None:
        """For a line that would be taken for another."""
        self.meanings[line] = LineMeaning(self.engine, LineRole.IGNORED)

    def _add_note(self, line: Line, role: LineRole, note: ToNotes) -> None:
        self.meanings[line] = LineMeaning(self.engine, role, note)


class KnownLines:
    """The lines of all engines, with the search for them."""

    def __init__(self, logs: Sequence[EngineLog], metric: Line) -> None:
        self.meanings = {line: own for log in logs for line, own in log.meanings.items()}
        self.meanings[metric] = LineMeaning(None, LineRole.METRIC)
        # A paste may break a keyword at any space, so its longest word stands for it here.
        self._by_word: dict[str, set[Line]] = defaultdict(set)
        for line in self.meanings:
            for keyword in line.keywords:
                self._by_word[max(re.findall("[A-Za-z_]+", keyword), key=len)].add(line)
        self._word_finder = AhoCorasick(list(self._by_word))

    def role(self, line: Line) -> LineRole:
        return self.meanings[line].role

    def starts_in(self, text: str) -> list[tuple[Line, re.Match[str]]]:
        """In order. Of two that overlap, the first counts."""
        words = set(self._word_finder.find_matches_as_strings(text, overlapping=True))
        likely = {line for word in words for line in self._by_word[word]}
        lines = (line for line in self.meanings if line in likely)
        starts = [(line, match) for line in lines for match in line.start.finditer(text)]
        kept: list[tuple[Line, re.Match[str]]] = []
        for line, match in sorted(starts, key=lambda start: start[1].start()):
            if not kept or match.start() >= kept[-1][1].end():
                kept.append((line, match))
        return kept
