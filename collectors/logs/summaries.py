"""Totals that are printed once: the counts in a server's reply, or a program's summary."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

from specprof.collectors.logs.engine_log import Summary
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.prefix import label_of
from specprof.collectors.logs.runs import LogRun, Notes, Runs
from specprof.collectors.logs.scan import SingleLine
from specprof.collectors.windows import Window

NOT_IN_TOTALS = "these totals do not have it; use the server's log, or `specprof attach --url`"
ONE_AT_A_TIME = "each request's own time, as if it ran alone; other slots' work lengthens it"
MAYBE_CUT = (
    "the text ends with a number and no line break; if it was cut there, that number is too small"
)

Group = dict[Line, SingleLine]  # the lines of one reply or summary


class SummaryReader:
    """Of one server's lines."""

    def __init__(self, summaries: Sequence[Summary], runs: Runs) -> None:
        self._summaries, self._runs = summaries, runs
        self._replies: LogRun | None = None
        self._group: Group = {}
        self._held: Group = {}  # the one before, which a stream's next part replaces

    def take(self, single: SingleLine) -> None:
        if single.line in self._group:
            self._end_group()
        self._group[single.line] = single

    def end_run(self) -> None:
        self._end_group()
        self._add_group(self._held)
        self._held, self._replies = {}, None

    def _end_group(self) -> None:
        if not any(
            summary.goes_on(_values(summary, self._held), _values(summary, self._group))
            for summary in self._summaries
            if summary.goes_on
        ):
            self._add_group(self._held)
        self._held, self._group = self._group, {}

    def _add_group(self, group: Group) -> None:
        for summary in self._summaries:
            if group.keys().isdisjoint(summary.lines):
                continue
            notes = Notes(estimated={"step_ms": ONE_AT_A_TIME})
            if window := summary.read(_values(summary, group), notes):
                if any(single.values.get("is_cut") for single in group.values()):
                    notes.add_notice(MAYBE_CUT)
                first = next(s for s in group.values() if s.meaning.engine == summary.engine)
                self._add(summary, first, window, notes)

    def _add(self, summary: Summary, first: SingleLine, window: Window, notes: Notes) -> None:
        run = self._replies if summary.is_reply else None
        if run is None or run.is_left_out or run.engine != summary.engine:
            origin, label = first.source.origin, label_of(first.prefix)
            run = LogRun(summary.engine, origin, label, first.place, first.place)
            self._runs.kept.append(run)
            run.explain_absent(NOT_IN_TOTALS)
        run.last_place = first.place
        run.add(window)
        run.add_notes(notes)
        run.speculates |= window.speculates
        self._replies = run if summary.is_reply else None


def shares_from_histogram(drafts_by_accepted: Sequence[float]) -> list[float]:
    """From the drafts with 0, 1, 2... accepted tokens, the share that reached each position."""
    *reached, drafts = accumulate(reversed([*drafts_by_accepted] or [0]))
    return [count / drafts for count in reversed(reached)] if drafts else []


def _values(summary: Summary, group: Group) -> Values:
    values = dict.fromkeys(name for line in summary.lines for name in line.groups)
    for line in group.keys() & summary.lines:
        values |= group[line].values
    return values
