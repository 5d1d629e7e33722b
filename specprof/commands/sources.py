"""SOURCE...: a recording, logs, saved metrics or torch profiler traces, told apart by content."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple, cast

import click

from specprof.commands.options import open_recording
from specprof.commands.source_path import SourcePath
from specprof.errors import SpecprofError
from specprof.session.progress import progress

if TYPE_CHECKING:
    from specprof.collectors.logs.text import Text
    from specprof.recording.reader import Recording

STANDARD_INPUT = Path("-")
SOURCE = SourcePath(path_type=Path, readable=False, allow_dash=True)
source_arguments = click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=SOURCE
)
run_option = click.option(
    "--run",
    type=click.IntRange(1),
    metavar="N",
    help="Which run of a log that holds several. Default: the last with speculation.",
)


class Source(NamedTuple):
    name: str  # for messages
    path: Path | None  # none for a log that is read straight from a pipe
    text: Text | None  # where it may be a log


@contextmanager
def opened(sources: Sequence[Path], run: int | None = None) -> Iterator[Recording]:
    """All but a recording become a temporary one, which lasts as long as the block."""
    from specprof.analysis.observe.runs import numbered_run

    if len(set(sources)) < len(sources):
        raise SpecprofError("a SOURCE is named twice. Name each once.")
    with ExitStack() as stack:
        named = [_source(path, stack) for path in sources]
        path = _as_recording(named, stack)
        with progress("reading the recording") as advance:
            recording = open_recording(path, advance, ", ".join(each.name for each in named))
        yield numbered_run(recording, run)


def _source(path: Path, stack: ExitStack) -> Source:
    from specprof.collectors.logs.text import HEAD_BYTES, Text
    from specprof.collectors.sniffing import is_json, is_text

    name, is_piped = str(path), path == STANDARD_INPUT or path.is_fifo()
    if path == STANDARD_INPUT:
        if sys.stdin is None or sys.stdin.isatty():
            raise SpecprofError(
                "`-` reads standard input, and nothing is piped to it. Name a file."
            )
        name, file = "standard input", cast(BufferedIOBase, sys.stdin.buffer)
    elif not (is_piped or path.is_file()) or _is_being_written(path):
        return Source(name, path, None)
    else:
        try:
            file = stack.enter_context(path.open("rb"))
        except OSError as error:
            raise SpecprofError(f"cannot read {path}: {error.strerror}.") from None
    head = file.read(HEAD_BYTES)
    if not head and path.suffix != ".specprof":
        hint = " Servers also log to standard error, so pipe with `2>&1`." * is_piped
        raise SpecprofError(f"{name} is empty.{hint}")
    is_log = is_text(head, path.suffix)
    if is_piped and is_log and not is_json(head):
        return Source(name, None, Text(file, name, head))
    if is_piped:  # SQLite and tar archives both need a file in which they can seek
        path = _folder(stack) / "standard input"
        with path.open("wb") as saved:
            saved.write(head)
            shutil.copyfileobj(file, saved)
        file, head = stack.enter_context(path.open("rb")), b""
    return Source(name, path, Text(file, name, head) if is_log else None)


def _is_being_written(path: Path) -> bool:
    """Then only SQLite may open it."""
    return Path(f"{path.resolve()}-wal").exists()


def _as_recording(sources: list[Source], stack: ExitStack) -> Path:
    from specprof.collectors.logs.source import NoStatistics
    from specprof.collectors.traces.files import holds_traces

    paths = {source.name: source.path for source in sources if source.path is not None}
    if all(source.text for source in sources):
        try:
            return _from_logs(sources, _folder(stack) / "logs.specprof")
        except NoStatistics:
            if len(paths) < len(sources) or not all(map(holds_traces, paths.values())):
                raise
    if len(paths) < len(sources):
        raise SpecprofError(
            "a log cannot be read together with a recording or traces. Name either."
        )
    first, *others = paths.values()
    if not others and not holds_traces(first):
        return first  # with no need of a writable folder
    from specprof.collectors.traces.source import record_traces

    output = _folder(stack) / "traces.specprof"
    with progress("reading the traces"):
        record_traces(paths, output)
    return output


def _from_logs(sources: list[Source], output: Path) -> Path:
    from specprof.collectors.logs.source import record_logs

    sizes = [source.path.stat().st_size for source in sources if source.path is not None]
    total = sum(sizes) if len(sizes) == len(sources) else None
    with progress("reading the log") as advance:
        texts = (source.text for source in sources if source.text is not None)
        record_logs(texts, output, lambda done: advance(done, total))
    return output


def _folder(stack: ExitStack) -> Path:
    return Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="specprof-")))
