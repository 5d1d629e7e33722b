"""The sink that keeps a run's rows, in a file or in memory."""

from __future__ import annotations

from pathlib import Path

from specprof.errors import SpecprofError
from specprof.recording.stores import MAKE_ROOM, Appears, FileStore, MemoryStore, Store
from specprof.recording.writer import Writer
from specprof.session.live.options import RecordOptions
from specprof.session.sink import Ending, Sink, Update

HELD_BYTES = 32_000_000  # in memory, where no file is written and no size is given


class RecordingSink(Sink):
    def __init__(self, store: Store) -> None:
        self._writer = Writer(store)

    def take(self, update: Update) -> Ending | None:
        self._writer.append(update.tables, update.facts)
        if not (problem := self._writer.store.problem):
            return None
        outcome = "The recording was ended, and has every step until then."
        return Ending(problem, SpecprofError(f"{problem}. {outcome} {MAKE_ROOM}"))

    def close(self) -> None:
        self._writer.close()


def new_store(path: Path, options: RecordOptions) -> Store:
    if not options.writes_file:
        return MemoryStore(path, options.max_bytes or HELD_BYTES)
    appears = Appears.WITH_FIRST_STEP if options.force and path.exists() else Appears.AT_ONCE
    return FileStore(path, options.force, options.max_bytes, reserves_space=True, appears=appears)
