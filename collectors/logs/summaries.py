"""Totals that are printed once: the counts in a server's reply, or a program's summary."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import accumulate

from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.log_format import Meaning, Role, Summary
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import MOST_POSITIONS, LogRun, Notes, Runs
from specprof.collectors.windows import NS_PER_MS, Window

NOT_IN_TOTALS = "these totals do not have it; use the server's log, or `specprof attach --url`"
ONE_AT_A_TIME = "each request's own time, as if it ran alone; other slots' work lengthens it"
MAYBE_CUT = (
    "the text ends with a number and no line break; if it was cut there, that number is too small"
)

Group = dict[Line, list[Entry]]  # the lines of one reply or summary; only a row comes twice


class SummaryReader:
    """Of one server's lines."""

    def __init__(
        self,
        summaries: Sequence[Summary],
        meanings: Mapping[Line, Meaning],
        origin: str,
        runs: Runs,
    ) -> None:
        self._summaries, self._meanings, self._origin, self._runs = (
            summaries,
            meanings,
            origin,
            runs,
        )
        self._replies: LogRun | None = None
        self._group: Group = {}
        self._held: Group = {}  # the one before, which a stream's next part replaces

    def take(self, entry: Entry) -> None:
        role = self._meanings[entry.line].role
        if role == Role.BOUNDARY or (role == Role.SUMMARY and entry.line in self._group):
            self._end_group()
        if role != Role.BOUNDARY and len(self._group.get(entry.line, ())) < MOST_POSITIONS:
            self._group.setdefault(entry.line, []).append(entry)

    def end_run(self) -> None:
        self._end_group()
        self._add_group(self._held)
        self._held, self._replies = {}, None

    def _end_group(self) -> None:
        if not self._group:
            return
        if not any(
            summary.goes_on(self._values(summary, self._held), self._values(summary, self._group))
            for summary in self._summaries
            if summary.goes_on
        ):
            self._add_group(self._held)
        self._held, self._group = self._group, {}

    def _add_group(self, group: Group) -> None:
        used: set[Line] = set()
        for summary in self._summaries:
            own = [entries[0] for line, entries in group.items() if line in summary.lines]
            if not own or any(entry.line in used for entry in own):
                continue
            notes = Notes(estimated={"step_ms": ONE_AT_A_TIME})
            if window := summary.read(self._values(summary, group), notes):
                if any(entry.values.get("is_cut") for entry in own):
                    notes.add_notice(MAYBE_CUT)
                used.update(summary.lines)
                self._add(summary, own[0], window, notes)

    def _add(self, summary: Summary, first: Entry, window: Window, notes: Notes) -> None:
        run = self._replies if summary.is_reply else None
        if run is None or run.is_left_out or not _is_same_server(run, summary, notes):
            run = LogRun(summary.engine, self._origin, first.prefix.label, first.place, first.place)
            self._runs.kept.append(run)
            if not window.accept_length_ppm:  # which then stands for the tokens a step
                run.explain_absent(NOT_IN_TOTALS)
        run.last_place = first.place
        run.add(window)
        run.add_notes(notes)
        self._replies = run if summary.is_reply else None

    def _values(self, summary: Summary, group: Group) -> Values:
        values: Values = {}
        for line in summary.lines:
            entries = group.get(line, ())
            if self._meanings[line].role == Role.ROW:
                values |= {name: [e.values[name] for e in entries] for name in line.no_values}
            else:
                values |= entries[0].values if entries else line.no_values
        return values


def _is_same_server(run: LogRun, summary: Summary, notes: Notes) -> bool:
    models = {run.facts.get("model"), notes.facts.get("model")} - {None}
    return run.engine == summary.engine and len(models) < 2


def one_request(tokens: float, ms: float | None, accepted: float, drafted: float) -> Window:
    """Its first token comes from its prompt, and that time is not in `ms`."""
    steps = tokens - 1 - accepted
    return Window(
        running=1,
        request_steps=steps if steps > 0 else None,
        drafts=None if drafted else 0,
        drafted=drafted,
        accepted=accepted,
        delivered=tokens - 1,
        step_ns=ms * NS_PER_MS / steps if ms and steps > 0 else None,
    )


def decoding_ms(tokens: float, tokens_per_s: float | None) -> float | None:
    """For `one_request`, so that it gives back the printed rate."""
    return (tokens - 1) / tokens_per_s * 1000 if tokens_per_s else None


def shares_from_histogram(drafts_by_accepted: Sequence[float]) -> list[float]:
    """From the drafts with 0, 1, 2... accepted tokens, the share that reached each position."""
    *reached, drafts = accumulate(reversed([*drafts_by_accepted] or [0]))
    return [count / drafts for count in reversed(reached)] if drafts else []
