"""The sink that keeps a run's rows, in a file or in memory."""

from __future__ import annotations

from specprof.errors import SpecprofError
from specprof.model.facts import Facts
from specprof.model.state import State
from specprof.model.tables import Tables
from specprof.recording.stores import MAKE_ROOM, Store
from specprof.recording.writer import Writer
from specprof.session.sinks.base import Ending, Sink


class RecordingSink(Sink):
    def __init__(self, store: Store) -> None:
        self._writer = Writer(store)

    def take(self, tables: Tables, facts: Facts, state: State) -> Ending | None:
        self._writer.append(tables, facts)
        if not (problem := self._writer.store.problem):
            return None
        outcome = "The recording was ended, and has every step until then."
        return Ending(problem, SpecprofError(f"{problem}. {outcome} {MAKE_ROOM}"))

    def close(self) -> None:
        self._writer.close()
