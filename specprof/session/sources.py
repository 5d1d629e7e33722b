"""Opening what a user names as SOURCE: a recording, or files that a reader turns into one.

For a new kind of source, write a function like `_logs` and add it to READERS.
"""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from specprof.collectors.user_files import Content, OtherContent, UserFile, standard_input
from specprof.errors import SpecprofError
from specprof.samples import sample_path
from specprof.session.console import Advance, progress, say

if TYPE_CHECKING:
    from specprof.model.facts import Facts
    from specprof.model.tables import Tables
    from specprof.model.time_range import TimeRange
    from specprof.recording.reader import Recording
    from specprof.recording.stores import Place

STANDARD_INPUT = Path("-")
SAMPLE_PREFIX = "sample:"


class NamedInput(NamedTuple):
    name: str  # for messages
    content: Content
    path: Path | None  # none for text that is read straight from a pipe
    file: UserFile | None = None


Reader = Callable[[Sequence[NamedInput]], "tuple[Tables, Facts]"]


def _logs(sources: Sequence[NamedInput]) -> tuple[Tables, Facts]:
    from specprof.collectors.engines.registry import ENGINES
    from specprof.collectors.logs.reading import read_logs
    from specprof.collectors.polling.scrape import read_scrape

    logs = [each for engine in reversed(ENGINES.values()) for each in engine.log_formats()]
    files = [source.file for source in sources if source.file]
    sizes = [source.path.stat().st_size for source in sources if source.path]
    total = sum(sizes) if len(sizes) == len(sources) else None
    with progress("reading the log") as advance:
        return read_logs(files, logs, read_scrape, lambda done: advance(done, total))


def _traces(sources: Sequence[NamedInput]) -> tuple[Tables, Facts]:
    from specprof.collectors.traces.reading import read_traces

    with progress("reading the traces"):
        return read_traces({source.name: source.path for source in sources if source.path})


# With the contents that each takes. If one raises OtherContent, the next that fits is tried.
READERS: dict[Reader, set[Content]] = {
    _logs: {Content.TEXT, Content.BLANK, Content.JSON},
    _traces: {Content.TRACE, Content.JSON, Content.BROKEN_GZIP, Content.ARCHIVE, Content.FOLDER},
}


def source_path(name: str) -> Path:
    """`sample:NAME` is a recording that comes with specprof, unless a file has that name."""
    if name.startswith(SAMPLE_PREFIX) and not os.path.lexists(name):
        return sample_path(name.removeprefix(SAMPLE_PREFIX))
    return Path(name)


@contextmanager
def opened(
    paths: Sequence[Path], run: int | None = None, time_range_s: TimeRange | None = None
) -> Iterator[Recording]:
    with ExitStack() as stack:
        yield open_sources(paths, stack, run, time_range_s)


def open_sources(
    paths: Sequence[Path],
    stack: ExitStack,
    run: int | None = None,
    time_range_s: TimeRange | None = None,
) -> Recording:
    """All but a recording become one in memory. A piped one lasts only as long as `stack`."""
    from specprof.analysis.observe.runs import numbered_run
    from specprof.recording.excerpts import excerpt_of

    if len(set(paths)) < len(paths):
        raise SpecprofError("a SOURCE is named twice. Name each once.")
    with ExitStack() as inputs:
        sources = [_source(path, inputs) for path in paths]
        place = _as_recording(sources)
        if isinstance(place, Path) and place not in paths:  # a pipe's temporary copy
            stack.enter_context(inputs.pop_all())
    with progress("reading the recording") as advance:
        recording = open_recording(place, advance, ", ".join(each.name for each in sources))
        return excerpt_of(numbered_run(recording, run), time_range_s)


def open_recording(place: Place, advance: Advance | None = None, name: str = "") -> Recording:
    from specprof.session.recordings import read_recording

    recording = read_recording(place, advance=advance)
    recording.name = name or recording.name
    if recording.damaged:
        say(
            f"specprof: {recording.name} is damaged. Using the {len(recording.steps):,} steps that "
            "can still be read; the file was left unchanged."
        )
    warn_if_unfinished(recording.name, recording.facts)
    return recording


def warn_if_unfinished(name: str, facts: Facts) -> None:
    from specprof.recording.snapshot import unfinished_notice

    if notice := unfinished_notice(facts):
        say(f"specprof: in {name}, {notice}.")


def _source(path: Path, stack: ExitStack) -> NamedInput:
    if path == STANDARD_INPUT:
        return _piped(UserFile(standard_input(), "standard input"), stack)
    if path.is_dir():
        return NamedInput(str(path), Content.FOLDER, path)
    # Only SQLite may open a file that it is writing. It also says what is wrong with a path.
    if Path(f"{path.resolve()}-wal").exists() or not (path.is_file() or path.is_fifo()):
        return NamedInput(str(path), Content.RECORDING, path)
    try:
        file = UserFile(stack.enter_context(path.open("rb")), str(path))
    except OSError as error:
        raise SpecprofError(f"cannot read {path}: {error.strerror}.") from None
    if path.is_fifo():
        return _piped(file, stack)
    if file.content == Content.BLANK and path.suffix == ".specprof":  # a damaged one
        return NamedInput(file.name, Content.RECORDING, path)
    if not file.raw.head:
        raise SpecprofError(f"{path} is empty.")
    return NamedInput(file.name, file.content, path, file)


def _piped(file: UserFile, stack: ExitStack) -> NamedInput:
    """Only text is read as it comes. The rest is saved, for readers that seek or a second try."""
    if not file.raw.head:
        raise SpecprofError(
            f"{file.name} is empty. Servers also log to standard error, so pipe with `2>&1`."
        )
    if file.content in (Content.TEXT, Content.BLANK):
        return NamedInput(file.name, file.content, None, file)
    folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="specprof-"))
    path = Path(folder, "standard input")
    with path.open("wb") as saved:
        shutil.copyfileobj(file.raw, saved)
    file = UserFile(stack.enter_context(path.open("rb")), file.name)
    return NamedInput(file.name, file.content, path, file)


def _as_recording(sources: Sequence[NamedInput]) -> Place:
    contents = {source.content for source in sources}
    readers = [reader for reader, takes in READERS.items() if contents <= takes]
    if not readers:
        paths = [source.path for source in sources if source.path]
        if len(paths) < len(sources):
            raise SpecprofError(
                "a log cannot be read together with a recording or traces. Name either."
            )
        if len(paths) == 1:
            return paths[0]  # with no need of a writable folder
        readers = [_traces]  # which names the file that does not belong with the others
    for reader in readers[:-1]:
        with suppress(OtherContent):
            return _written(*reader(sources), sources[0].name)
    return _written(*readers[-1](sources), sources[0].name)


def _written(tables: Tables, facts: Facts, name: str) -> Place:
    from specprof.recording.stores import MemoryStore
    from specprof.recording.writer import Writer

    with closing(Writer(MemoryStore(Path(name), None))) as writer:
        writer.append(tables, facts)
    return writer.store
