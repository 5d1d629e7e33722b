"""One pass over each text, which hands each known line to its reader, and gives a recording."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from specprof.collectors.logs import any_engine
from specprof.collectors.logs.bulk import BulkFormat, BulkReader
from specprof.collectors.logs.engine_log import EngineLog, KnownLines, LineRole
from specprof.collectors.logs.patterns import CUT
from specprof.collectors.logs.prefix import LINE_START
from specprof.collectors.logs.prompts import without_prompts
from specprof.collectors.logs.replicas import with_replicas_joined
from specprof.collectors.logs.runs import MOST_RUNS, LogRun, Runs
from specprof.collectors.logs.saved_metrics import ReadScrape, SavedMetrics, sample_line
from specprof.collectors.logs.scan import LineSource, Scanner, SingleLine
from specprof.collectors.logs.startup import StartupReader
from specprof.collectors.logs.summaries import SummaryReader
from specprof.collectors.user_files import OtherContent, UserFile
from specprof.collectors.windows import facts_of_runs, window_tables
from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.version import __version__

MOST_SERVERS = 1000
TAKEN_AS_OFF = "it has no line of speculation, so speculation is taken to be off"
CUT_GZIP = "the gzip data are cut short, and were read as far as they go"
CHUNK_BYTES = 2 * 2**20
LONGEST_LINE_BYTES = 8 * 2**20
LONGEST_FOLDED_LINE_BYTES = 4096
LINE_END = re.compile(rb"[\r\n]")


class RecordedRun(NamedTuple):
    facts: Facts
    tables: Tables  # numbered as the first run, from window 0
    speculates: bool


def read_logs(
    files: Iterable[UserFile],
    logs: Sequence[EngineLog],
    read_scrape: ReadScrape,
    advance: Callable[[int], None],
) -> tuple[Tables, Facts]:
    """Each file has runs of its own. `advance` is told how many bytes were read in all."""
    runs: list[RecordedRun] = []
    left_out = earlier_bytes = 0
    for file in files:
        reader = LogReader(file, logs, read_scrape)
        for chunk in chunks_of(file):
            reader.take(chunk)
            advance(earlier_bytes + file.raw.read_bytes)
        runs += reader.finish()
        left_out += sum(own.left_out for own in reader.runs.values()) + len(runs[:-MOST_RUNS])
        runs, earlier_bytes = runs[-MOST_RUNS:], earlier_bytes + file.raw.read_bytes

    notices = [f"{left_out:,} earlier runs are left out"] if left_out else []
    tables: Tables = {}
    described, first_window = [], 0
    for number, (facts, own, _) in enumerate(runs):
        for name, (rows,) in own.items():
            rows[:, 0] += first_window
            tables.setdefault(name, []).append(rows)
        for rows in own.get("windows", []):
            rows[:, 1], first_window = number, first_window + len(rows)
        described.append(replace(facts, run=number, notices=facts.notices + notices))
    facts = facts_of_runs(described, [run.speculates for run in runs])
    return tables, replace(facts, ended="the text ended", specprof_version=__version__)


class LogReader:
    def __init__(self, file: UserFile, logs: Sequence[EngineLog], read_scrape: ReadScrape) -> None:
        self._file, self._examples = file, [log.examples for log in logs]
        metric = sample_line([log.engine for log in logs if log.engine])
        logs = [*logs, any_engine.LOG]
        self._summaries = [summary for log in logs for summary in log.summaries]
        self._scanner = Scanner(KnownLines(logs, metric))
        self._startup, self._metrics = StartupReader(), SavedMetrics(read_scrape)
        self._bulk_readers: dict[tuple[BulkFormat, LineSource], BulkReader] = {}
        self._summary_readers: dict[LineSource, SummaryReader] = {}
        self.runs: dict[BulkFormat | None, Runs] = defaultdict(Runs)  # those of summaries: None

    def take(self, data: bytes) -> None:
        chunk = self._scanner.scan(without_prompts(data))
        for single in chunk.single_lines():
            self._take_single(single)
        for form, source, lines in chunk.bulk_lines():
            if (form, source) not in self._bulk_readers:
                self._check_room()
                self._bulk_readers[form, source] = BulkReader(form, source.origin, self.runs[form])
            start_places = self._startup.start_places(source.origin, form.engine)
            self._bulk_readers[form, source].take(lines, start_places, chunk.prefix)
        for runs in self.runs.values():
            runs.bound()

    def finish(self) -> list[RecordedRun]:
        runs = [self._recorded(run) for run in self._finished_runs()]
        try:
            scraped = self._metrics.runs()
        except SpecprofError as error:
            if not runs:
                raise SpecprofError(f"{self._file.name}: {error}") from None
            scraped = []
        for facts, windows in scraped:
            speculates = any(window.accepted or window.drafted for window in windows)
            runs.append(RecordedRun(facts, window_tables(windows), speculates))
        if not runs and self._file.is_cut:
            raise OtherContent(
                f"{self._file.name} is cut short, before any whole line of statistics. "
                "Copy it again."
            )
        if not runs:
            *others, last = self._examples
            raise OtherContent(
                f"{self._file.name} is not a specprof recording or a trace, and has no whole line "
                f"of statistics from {', '.join(others)} or {last}. Servers print those under "
                "load, some to standard error, so pipe with `2>&1`."
            )
        return runs

    def _take_single(self, single: SingleLine) -> None:
        role, source = single.meaning.role, single.source
        if role == LineRole.METRIC:
            self._metrics.take(single.values)
        elif role == LineRole.SUMMARY:
            if source not in self._summary_readers:
                self._check_room()
                self._summary_readers[source] = SummaryReader(self._summaries, self.runs[None])
            self._summary_readers[source].take(single)
        else:
            self._startup.take(single)
        if role == LineRole.START:
            for other, reader in self._summary_readers.items():
                if other.origin == source.origin:
                    reader.end_run()

    def _check_room(self) -> None:
        if len(self._bulk_readers) + len(self._summary_readers) >= MOST_SERVERS:
            raise SpecprofError(
                f"{self._file.name} has lines of over {MOST_SERVERS:,} servers. Pick one with grep."
            )

    def _finished_runs(self) -> list[LogRun]:
        for bulk_reader in self._bulk_readers.values():
            bulk_reader.finish()
        for summary_reader in self._summary_readers.values():
            summary_reader.end_run()
        formats = {
            run: form
            for form, runs in self.runs.items()
            if form
            for run in with_replicas_joined(runs.kept)
        }
        # Lines of throughput seem to show plain decoding where the drafts are in another format.
        bulk = [
            run
            for run, form in formats.items()
            if not run.shows_no_drafts
            or not any(o.speculates and formats[o] != form and o.overlaps(run) for o in formats)
        ]
        # A verbose server prints its replies too.
        summaries = [run for run in self.runs[None].kept if not any(map(run.overlaps, bulk))]
        if not (runs := bulk + summaries):
            return self._startup.run_of_warnings()
        self._startup.describe(runs)
        for run in bulk:
            formats[run].finish(run)
        return sorted((run for run in runs if run.size), key=lambda run: run.first_place)

    def _recorded(self, run: LogRun) -> RecordedRun:
        if self._file.is_cut:
            run.add_notice(CUT_GZIP)
        if run.shows_no_drafts and "model" not in run.facts:
            run.add_notice(TAKEN_AS_OFF)
        facts = run.facts | {
            "source": "log",
            "engine": run.engine,
            "label": run.label or None,
            "replicas": max(len(run.replicas), 1),
            "settings": run.facts.get("settings", {}) | run.settings,
            "server_warnings": run.warnings,
            "absent": run.absent,
            "estimated": run.estimated,
            "notices": run.notices,
        }
        return RecordedRun(Facts().updated(facts), run.recorded_tables(), run.speculates)


def chunks_of(file: UserFile) -> Iterator[bytes]:
    """Whole UTF-8 lines, in bounded memory."""
    pending = bytearray()
    for block in file.blocks():
        pending += block
        if len(pending) < CHUNK_BYTES:
            continue
        line_end = LINE_END.search(pending)
        if (line_end.start() if line_end else len(pending)) > LONGEST_LINE_BYTES:
            raise SpecprofError(
                f"{file.name} has a line of over {LONGEST_LINE_BYTES >> 20} MiB, which is more "
                "than a log may have. Leave it out, for example with `cut -c 1-100000`."
            )
        if end := _last_line_start(pending):
            yield _with_newlines(bytes(pending[:end]))
            del pending[:end]
    if pending:
        rest = _with_newlines(bytes(pending))
        yield rest if rest.endswith(b"\n") else rest + f"{CUT}\n".encode()


def _last_line_start(data: bytearray) -> int:
    """If it can be, that of a line with a prefix: one that a terminal folded stays in one chunk."""
    end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
    tail = data[max(end - LONGEST_FOLDED_LINE_BYTES, 0) : end].decode("latin-1")
    starts = [match.end() for match in LINE_START.finditer(tail)]
    return end - len(tail) + starts[-1] if starts else end


def _with_newlines(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
