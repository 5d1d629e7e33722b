"""A recording that takes the place of an old file only once it has a step."""

from __future__ import annotations

from specprof.model.facts import Facts
from specprof.model.tables import Tables
from specprof.recording.memory import HELD, Contents
from specprof.recording.writer import Writer
from specprof.records import TABLES


class Replacement:
    """Until then, this process reads the path as the new recording, and others as the old file."""

    def __init__(self, unpublished: Writer) -> None:
        self._writer, self._has_replaced = unpublished, False

    @property
    def problem(self) -> str:
        return self._writer.problem

    def append(self, tables: Tables, facts: Facts) -> None:
        self._writer.append(tables, facts)
        if self._has_replaced:
            return
        if any(len(rows) for name in ("steps", "windows") for rows in tables.get(name, ())):
            self._writer.publish()
            self._has_replaced = True
            HELD.pop(self._writer.path, None)
        else:
            HELD[self._writer.path] = Contents(facts, dict.fromkeys(TABLES, ()), 0)

    def close(self) -> None:
        self._writer.close()
