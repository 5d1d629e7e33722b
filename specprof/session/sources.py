"""Opening what a user names as SOURCE: a recording, or files that a reader turns into one.

For a new kind of source, write a function like `_logs` and add it to READERS.
"""

from __future__ import annotations

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from specprof.collectors.user_files import Content, OtherContent, UserFile, standard_input
from specprof.errors import SpecprofError
from specprof.session.console import Advance, progress, say

if TYPE_CHECKING:
    from specprof.model.facts import Facts
    from specprof.model.tables import Tables
    from specprof.recording.reader import Recording

STANDARD_INPUT = Path("-")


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

    logs = [log for engine in reversed(ENGINES.values()) if (log := engine.log())]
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


@contextmanager
def opened(paths: Sequence[Path], run: int | None = None) -> Iterator[Recording]:
    """All but a recording become a temporary one, which lasts as long as the block."""
    from specprof.analysis.observe.runs import numbered_run

    if len(set(paths)) < len(paths):
        raise SpecprofError("a SOURCE is named twice. Name each once.")
    with ExitStack() as stack:
        sources = [_source(path, stack) for path in paths]
        path = _as_recording(sources, stack)
        with progress("reading the recording") as advance:
            recording = open_recording(path, advance, ", ".join(each.name for each in sources))
        yield numbered_run(recording, run)


def open_recording(path: Path, advance: Advance | None = None, name: str = "") -> Recording:
    from specprof.session.recordings import read_recording

    recording = read_recording(path, advance=advance)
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
    path = _folder(stack) / "standard input"
    with path.open("wb") as saved:
        shutil.copyfileobj(file.raw, saved)
    file = UserFile(stack.enter_context(path.open("rb")), file.name)
    return NamedInput(file.name, file.content, path, file)


def _as_recording(sources: Sequence[NamedInput], stack: ExitStack) -> Path:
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
            return _written(*reader(sources), stack)
    return _written(*readers[-1](sources), stack)


def _written(tables: Tables, facts: Facts, stack: ExitStack) -> Path:
    from specprof.recording.writer import Writer

    path = _folder(stack) / "source.specprof"
    with closing(Writer(path)) as writer:
        writer.append(tables, facts)
    return path


def _folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="specprof-")))
