"""What the lines of one format mean. A file in an engine's `log` package says so on its `LOG`:

    LOG = LogFormat("toy")

    @LOG.statistics(Line("Draft totals :", "drafts (?P<drafts>INT) ,", "kept (?P<kept>INT) tok"))
    def _draft_totals(values: Values, notes: Notes) -> Window:
        return Window(drafts=values["drafts"], accepted=values["kept"])

The function gets the line's values, and may write in the `notes` of the run that the line belongs
to. Prefixes, exports, damaged pastes, restarts and several servers in one log are not its concern.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from enum import Enum, auto
from functools import partial
from typing import NamedTuple, TypeVar

from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.patterns import Line, Values
from specprof.collectors.logs.runs import Notes
from specprof.collectors.logs.servers import Reader, Server, Statistics
from specprof.collectors.windows import Window

ToNotes = Callable[[Values, Notes], None]
ToWindow = Callable[[Values, Notes], Window | None]
SomeReader = TypeVar("SomeReader", bound=type[Reader])


class Role(Enum):
    START = auto()
    SETTING = auto()
    WARNING = auto()
    STATISTICS = auto()
    SUMMARY = auto()
    ROW = auto()  # of a table in a summary
    BOUNDARY = auto()  # between two summaries
    METRIC = auto()
    IGNORED = auto()


class Meaning(NamedTuple):
    engine: str | None
    role: Role
    note: ToNotes | None = None  # of a start, a setting or a warning
    statistics: Statistics | None = None


class Summary(NamedTuple):
    engine: str | None
    lines: Sequence[Line]
    read: ToWindow
    is_reply: bool
    goes_on: Callable[[Values, Values], bool] | None


class LogFormat:
    """`example` is for the list of what specprof reads, in the error about a text with none."""

    def __init__(self, engine: str | None, example: str = "") -> None:
        self.engine, self.example = engine, example
        self.meanings: dict[Line, Meaning] = {}
        self.summaries: list[Summary] = []

    def start(self, line: Line) -> Callable[[ToNotes], None]:
        """Printed once as a server starts, so a new run begins. A last group that is named
        `settings` may run to the end of the line.
        """
        return partial(self._add_note, line, Role.START)

    def setting(self, line: Line) -> Callable[[ToNotes], None]:
        """Any other line that describes the server."""
        return partial(self._add_note, line, Role.SETTING)

    def warning(self, line: Line) -> Callable[[ToNotes], None]:
        """It makes a report even alone. This function is called even for a line that is cut."""
        return partial(self._add_note, line, Role.WARNING)

    def statistics(self, line: Line) -> Callable[[ToWindow], None]:
        """Printed again and again. Each gives a window, and those of one start are a run."""

        def register(read: ToWindow) -> None:
            self._add_statistics([line], partial(_LineByLine, read))

        return register

    def reader(self, *lines: Line) -> Callable[[SomeReader], SomeReader]:
        """Like `statistics`, for lines that depend on each other. It gets cut ones too."""

        def register(reader: SomeReader) -> SomeReader:
            self._add_statistics(lines, reader)
            return reader

        return register

    def summary(
        self,
        *lines: Line,
        rows: Sequence[Line] = (),
        is_reply: bool = False,
        goes_on: Callable[[Values, Values], bool] | None = None,
    ) -> Callable[[ToWindow], ToWindow]:
        """Totals on one or several lines, gathered until a line comes again, so any may be None.
        Only `rows` may come again, and each of their groups gives a list.

        Each summary is a run of its own, but a server's replies are pooled in one. `goes_on` says
        whether the later of two is a newer count of the same reply, which replaces the earlier.
        Of summaries that share lines, the first that gives a window counts.
        """
        self.meanings |= dict.fromkeys(lines, Meaning(self.engine, Role.SUMMARY))
        self.meanings |= dict.fromkeys(rows, Meaning(self.engine, Role.ROW))

        def register(read: ToWindow) -> ToWindow:
            self.summaries.append(Summary(self.engine, (*lines, *rows), read, is_reply, goes_on))
            return read

        return register

    def boundary(self, line: Line) -> None:
        """What comes before it and after it is not of the same summary."""
        self.meanings[line] = Meaning(self.engine, Role.BOUNDARY)

    def ignore(self, line: Line) -> None:
        """For a line that would be taken for another."""
        self.meanings[line] = Meaning(self.engine, Role.IGNORED)

    def _add_note(self, line: Line, role: Role, note: ToNotes) -> None:
        self.meanings[line] = Meaning(self.engine, role, note)

    def _add_statistics(self, lines: Sequence[Line], reader: Callable[[Server], Reader]) -> None:
        meaning = Meaning(self.engine, Role.STATISTICS, None, Statistics(self.engine, reader))
        self.meanings |= dict.fromkeys(lines, meaning)


class _LineByLine(Reader):
    def __init__(self, read: ToWindow, server: Server) -> None:
        super().__init__(server)
        self._read = read

    def take(self, entry: Entry) -> None:
        notes = Notes()
        if entry.line.is_whole(entry.values) and (window := self._read(entry.values, notes)):
            self.server.add(entry, window).add_notes(notes)
