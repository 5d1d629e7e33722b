"""SOURCE...: a recording, or torch profiler traces, told apart by content."""

from __future__ import annotations

import shutil
import sys
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click

from specprof.commands.options import open_recording
from specprof.errors import SpecprofError

if TYPE_CHECKING:
    from specprof.recording.reader import Recording

STANDARD_INPUT = Path("-")
SOURCE = click.Path(path_type=Path, readable=False, allow_dash=True)
source_arguments = click.argument(
    "sources", metavar="SOURCE...", nargs=-1, required=True, type=SOURCE
)


@contextmanager
def opened(sources: Sequence[Path]) -> Iterator[Recording]:
    """Traces become a temporary recording, which lasts as long as the block."""
    from specprof.collectors.traces.files import holds_traces

    if len(sources) == 1 and sources[0] != STANDARD_INPUT and not holds_traces(sources[0]):
        yield open_recording(sources[0])  # with no need of a writable folder
        return
    if len(set(sources)) < len(sources):
        raise SpecprofError("a SOURCE is named twice. Name each once.")
    with tempfile.TemporaryDirectory(prefix="specprof-") as name:
        folder = Path(name)
        paths = {str(source): source for source in sources if source != STANDARD_INPUT}
        if STANDARD_INPUT in sources:
            paths["standard input"] = _saved_input(folder / "standard input")
        yield open_recording(_as_recording(paths, folder))


def _as_recording(paths: dict[str, Path], folder: Path) -> Path:
    from specprof.collectors.traces.files import holds_traces
    from specprof.collectors.traces.source import record_traces

    first, *others = paths.values()
    if not others and not holds_traces(first):
        return first
    record_traces(paths, folder / "traces.specprof")
    return folder / "traces.specprof"


def _saved_input(path: Path) -> Path:
    """SQLite and tar archives both need a file in which they can seek."""
    if sys.stdin is None or sys.stdin.isatty():
        raise SpecprofError("`-` reads standard input, and nothing is piped to it. Name a file.")
    with path.open("wb") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
    return path
