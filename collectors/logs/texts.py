"""The lines that specprof knows, and those of one file in the order in which they were printed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

from specprof.collectors.folders.order import log_name
from specprof.collectors.logs import any_engine, serving_benchmark
from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.load import SILENCE_S
from specprof.collectors.logs.log_format import LogFormat, Meaning, Role
from specprof.collectors.logs.saved_metrics import sample_line
from specprof.collectors.logs.scanning.chunks import chunks
from specprof.collectors.logs.scanning.exports.plain import PlainText
from specprof.collectors.logs.scanning.guesses import without_lone_guesses
from specprof.collectors.logs.scanning.order import in_printed_order
from specprof.collectors.logs.scanning.scan import Scanner
from specprof.collectors.user_files import UserFile

CUT_FILE = "the compressed data are cut short, and were read as far as they go"


class KnownLines:
    def __init__(self, formats: Sequence[LogFormat]) -> None:
        self.formats = formats = [*formats, serving_benchmark.LOG, any_engine.LOG]
        self.meanings = {line: own for each in formats for line, own in each.meanings.items()}
        engines = dict.fromkeys(each.engine for each in formats if each.engine)
        self.meanings[sample_line(list(engines))] = Meaning(None, Role.METRIC)
        self.scanner = Scanner(self.meanings)


class LogText:
    """It is iterated once. Its notices and the time of its end are known only after that."""

    def __init__(self, file: UserFile, known: KnownLines, on_chunk: Callable[[], None]) -> None:
        self.file = file
        self._plain = PlainText(file.blocks(), file.name, known.scanner.keywords)
        self._entries = without_lone_guesses(in_printed_order(self._found(known, on_chunk)))
        self._first = next(self._entries, None)
        self._end_s: float | None = None

    def __iter__(self) -> Iterator[Entry]:
        for entry in chain([self._first], self._entries) if self._first else ():
            self._end_s = entry.prefix.clock_s or self._end_s
            yield entry

    @property
    def notices(self) -> list[str]:
        return self._plain.notices + [CUT_FILE] * self.file.is_cut

    def continues(self, earlier: LogText) -> bool:
        """As the next part of a rotated log. People number their trials too, so times must tell."""
        begin_s, end_s = self._first.prefix.clock_s if self._first else None, earlier._end_s
        is_next = begin_s is not None and end_s is not None and 0 <= begin_s - end_s <= SILENCE_S
        return is_next and log_name(self.file.name) == log_name(earlier.file.name)

    def _found(self, known: KnownLines, on_chunk: Callable[[], None]) -> Iterator[Entry]:
        for chunk in chunks(self._plain):
            yield from known.scanner.entries(chunk)
            on_chunk()
