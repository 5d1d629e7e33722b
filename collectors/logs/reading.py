"""One pass over each text, which hands each known line to its reader, and gives a recording."""

from __future__ import annotations

import gc
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import count
from statistics import fmean
from typing import NamedTuple

from specprof.collectors.logs.entries import Entry
from specprof.collectors.logs.log_format import LogFormat, Role
from specprof.collectors.logs.replicas import with_replicas_joined
from specprof.collectors.logs.runs import MOST_RUNS, LogRun, Runs
from specprof.collectors.logs.saved_metrics import ReadScrape, SavedMetrics
from specprof.collectors.logs.scanning.scan import OF_SUMMARIES
from specprof.collectors.logs.servers import Server, Statistics
from specprof.collectors.logs.startup import StartupReader
from specprof.collectors.logs.summaries import SummaryReader
from specprof.collectors.logs.texts import KnownLines, LogText
from specprof.collectors.model_configs import shape_settings
from specprof.collectors.user_files import OtherContent, UserFile
from specprof.collectors.windows import facts_of_runs, window_tables
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.redaction import last_part
from specprof.version import __version__

MOST_SERVERS = 1000
BOUNDED_EVERY = 1024  # known lines
TAKEN_AS_OFF = "it has no line of speculation, so speculation is taken to be off"


class RecordedRun(NamedTuple):
    facts: Facts
    tables: Tables  # numbered as the first run, from window 0
    speculates: bool
    file: str


def read_logs(
    files: Iterable[UserFile],
    formats: Sequence[LogFormat],
    read_scrape: ReadScrape,
    advance: Callable[[int], None],
) -> tuple[Tables, Facts]:
    """Each log has runs of its own. `advance` is told how many bytes were read in all."""
    runs: list[RecordedRun] = []
    left_out = 0
    with _without_cycle_collection():
        for reader in _each_log(files, KnownLines(formats), read_scrape, advance):
            try:
                runs += reader.finish()
            except OtherContent:
                if not reader.file.was_found:
                    raise
            left_out += sum(own.left_out for own in reader.runs.values()) + len(runs[:-MOST_RUNS])
            runs = runs[-MOST_RUNS:]
    if not runs:
        raise OtherContent("no file has a whole line of statistics.")
    return _as_one_recording(runs, left_out)


def _each_log(
    files: Iterable[UserFile],
    known: KnownLines,
    read_scrape: ReadScrape,
    advance: Callable[[int], None],
) -> Iterator[LogReader]:
    """A reader that has read it. Only in a folder or archive can a log have several files."""
    reader, read_bytes = None, 0
    for file in files:
        text = LogText(file, known, partial(_tell_progress, advance, read_bytes, file))
        if reader and not text.continues(reader.text):
            yield reader
            reader = None
        reader = reader or LogReader(known, read_scrape)
        reader.read(text)
        read_bytes += file.read_bytes
        if not file.was_found:
            yield reader
            reader = None
    if reader:
        yield reader


@contextmanager
def _without_cycle_collection() -> Iterator[None]:
    """Lines and windows make no cycles, and looking for some takes a quarter of the time."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _tell_progress(advance: Callable[[int], None], earlier_bytes: int, file: UserFile) -> None:
    advance(earlier_bytes + file.read_bytes)


def _as_one_recording(runs: list[RecordedRun], left_out: int) -> tuple[Tables, Facts]:
    has_several_files = len({run.file for run in runs}) > 1
    notices = [f"{left_out:,} earlier runs are left out"] if left_out else []
    tables: Tables = {}
    described, first_window = [], 0
    for number, (facts, own, _, file) in enumerate(runs):
        for name, (rows,) in own.items():
            rows[:, 0] += first_window
            tables.setdefault(name, []).append(rows)
        for rows in own.get("windows", []):
            rows[:, 1], first_window = number, first_window + len(rows)
        if has_several_files:
            facts = facts.updated(
                {"label": ", ".join(filter(None, (last_part(file), facts.label)))}
            )
        described.append(replace(facts, run=number, notices=facts.notices + notices))
    facts = facts_of_runs(described, [run.speculates for run in runs])
    return tables, replace(facts, ended="the text ended", specprof_version=__version__)


class LogReader:
    text: LogText  # the last that was read

    def __init__(self, known: KnownLines, read_scrape: ReadScrape) -> None:
        self._formats, self._meanings = known.formats, known.meanings
        self._places = count()
        self._notices: list[str] = []
        self._startup, self._metrics = StartupReader(), SavedMetrics(read_scrape)
        self._servers: dict[tuple[Statistics, str, str], Server] = {}  # and by origin and pid
        self._summary_readers: dict[tuple[str, str], SummaryReader] = {}
        self.runs: dict[Statistics | None, Runs] = defaultdict(Runs)  # those of summaries: None

    @property
    def file(self) -> UserFile:
        return self.text.file

    def read(self, text: LogText) -> None:
        self.text = text
        for entry in text:
            entry.place = next(self._places)
            self._take(entry)
            if entry.place % BOUNDED_EVERY == 0:
                self._bound()
        self._notices += text.notices

    def _take(self, entry: Entry) -> None:
        meaning, printer = self._meanings[entry.line], entry.prefix.printer
        if statistics := meaning.statistics:
            key = (statistics, printer.origin, printer.pid)
            if key not in self._servers:
                self._check_room()
                self._servers[key] = Server(statistics, printer.origin, self.runs[statistics])
            self._servers[key].take(entry)
        elif meaning.role == Role.METRIC:
            self._metrics.take(entry.values)
        elif meaning.role in OF_SUMMARIES:
            # A bare word before a summary's line is more often a part of that line.
            self._summary_reader("" if printer.is_guess else printer.origin, printer.pid).take(
                entry
            )
        else:
            self._startup.take(entry, meaning)
            if meaning.role == Role.START:
                self._restart(printer.origin, meaning.engine)

    def _summary_reader(self, origin: str, pid: str) -> SummaryReader:
        if (origin, pid) not in self._summary_readers:
            self._check_room()
            summaries = [summary for each in self._formats for summary in each.summaries]
            reader = SummaryReader(summaries, self._meanings, origin, self.runs[None])
            self._summary_readers[origin, pid] = reader
        return self._summary_readers[origin, pid]

    def _restart(self, origin: str, engine: str | None) -> None:
        for server in self._servers.values():
            if server.origin == origin and engine in (server.statistics.engine, None):
                server.restart()
        for (own, _), reader in self._summary_readers.items():
            if own == origin:
                reader.end_run()

    def _check_room(self) -> None:
        if len(self._servers) + len(self._summary_readers) >= MOST_SERVERS:
            raise SpecprofError(
                f"{self.file.name} has lines of over {MOST_SERVERS:,} servers. Pick one with grep."
            )

    def _bound(self) -> None:
        for runs in self.runs.values():
            runs.bound()

    def finish(self) -> list[RecordedRun]:
        runs = [self._recorded(run) for run in self._finished_runs()]
        try:
            scraped = self._metrics.runs()
        except SpecprofError as error:
            if not runs:
                raise SpecprofError(f"{self.file.name}: {error}") from None
            scraped = []
        for facts, windows in scraped:
            speculates = any(window.accepted or window.drafted for window in windows)
            runs.append(RecordedRun(facts, window_tables(windows), speculates, self.file.name))
        if not runs and self.file.is_cut:
            raise OtherContent(
                f"{self.file.name} is cut short, before any whole line of statistics. "
                "Copy it again."
            )
        if not runs:
            *others, last = (each.example for each in self._formats if each.example)
            raise OtherContent(
                f"{self.file.name} is not a specprof recording or a trace, and has no whole line "
                f"of statistics from {', '.join(others)} or {last}. Servers print those under "
                "load, some to standard error, so pipe with `2>&1`."
            )
        return runs

    def _finished_runs(self) -> list[LogRun]:
        for server in self._servers.values():
            server.end()
        for reader in self._summary_readers.values():
            reader.end_run()
        self._bound()
        formats = {
            run: statistics
            for statistics, runs in self.runs.items()
            if statistics
            for run in with_replicas_joined(runs.kept)
        }
        # Lines of throughput seem to show plain decoding where the drafts are in another format.
        logged = [
            run
            for run, own in formats.items()
            if not run.shows_no_drafts
            or not any(o.speculates and formats[o] != own and o.overlaps(run) for o in formats)
        ]
        # A verbose server prints its replies too. A benchmark has a source of its own.
        summaries = [
            run
            for run in self.runs[None].kept
            if "source" in run.facts or not any(other.overlaps(run) for other in logged)
        ]
        if not (runs := logged + summaries):
            return self._startup.run_of_warnings()
        self._startup.describe(runs)
        for run in runs:
            if run.finish:
                run.finish(run)
        return sorted((run for run in runs if run.windows), key=lambda run: run.first_place)

    def _recorded(self, run: LogRun) -> RecordedRun:
        for notice in self._notices:
            run.add_notice(notice)
        if run.shows_no_drafts and "method" not in run.facts:
            run.add_notice(TAKEN_AS_OFF)
        shape = shape_settings(run.facts.get("model"))
        facts = {
            "source": "log",
            **run.facts,
            "engine": run.engine,
            "label": ", ".join(filter(None, (run.label, run.facts.get("label")))) or None,
            "replicas": max(len(run.replicas), 1),
            "settings": run.facts.get("settings", {}) | run.settings | shape,
            "server_warnings": run.warnings,
            "absent": run.absent,
            "estimated": run.estimated,
            "notices": run.notices,
        }
        if run.printed_rates and not any(window.step_ns for window in run.windows):
            facts["printed_tokens_per_s"] = fmean(run.printed_rates)
        tables = run.recorded_tables()
        return RecordedRun(Facts().updated(facts), tables, run.speculates, self.file.name)
