"""The sink that keeps a run's rows, in a file or in memory."""

from __future__ import annotations

from pathlib import Path

from specprof.errors import SpecprofError
from specprof.recording.memory_writer import MemoryWriter
from specprof.recording.replacement import Replacement
from specprof.recording.writer import MAKE_ROOM, Writer
from specprof.session.live.options import RecordOptions
from specprof.session.sink import Ending, Sink, Update

HELD_BYTES = 32_000_000  # in memory, where no file is written and no size is given


class RecordingSink(Sink):
    def __init__(self, path: Path, options: RecordOptions) -> None:
        self._writer = _new_writer(path, options)

    def take(self, update: Update) -> Ending | None:
        self._writer.append(update.tables, update.facts)
        if not (problem := self._writer.problem):
            return None
        outcome = "The recording was ended, and has every step until then."
        return Ending(problem, SpecprofError(f"{problem}. {outcome} {MAKE_ROOM}"))

    def close(self) -> None:
        self._writer.close()


def _new_writer(path: Path, options: RecordOptions) -> Writer | Replacement | MemoryWriter:
    if not options.writes_file:
        return MemoryWriter(path, options.max_bytes or HELD_BYTES)
    replaces = options.force and path.exists()
    writer = Writer(
        path,
        options.force,
        reserves_space=True,
        max_bytes=options.max_bytes,
        is_published=not replaces,
    )
    return Replacement(writer) if replaces else writer
