"""A recording that is held in this process's memory, whatever file is at its path."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from specprof.model.facts import Facts
from specprof.recording.blocks import FORMAT_VERSION
from specprof.recording.database import Database
from specprof.records import TABLES


class Block(NamedTuple):
    last_step: int
    rows: int
    data: bytes


class Contents(NamedTuple):
    """Replaced whole and never changed, so a reader needs no lock and holds up no writer."""

    facts: Facts
    tables: Mapping[str, tuple[Block, ...]]
    size_bytes: int


HELD: dict[Path, Contents] = {}


def open_database(path: Path) -> Database:
    held = HELD.get(path)
    return Database(path) if held is None else _HeldDatabase(path, held)


class _HeldDatabase(Database):
    def __init__(self, path: Path, contents: Contents) -> None:
        self.path, self.damaged, self.format_version = path, False, FORMAT_VERSION
        self._facts, self._blocks, self.size_bytes = contents

    def close(self) -> None:
        pass

    def facts(self) -> Facts:
        return Facts().updated(asdict(self._facts))

    def column_names(self) -> dict[str, list[str]]:
        return {table: list(names) for table, names in TABLES.items()}

    def newest_step(self, table: str = "steps") -> int:
        return max((block.last_step for block in self._blocks[table]), default=0)

    def blocks(self, table: str, first_step: int) -> Iterator[bytes]:
        return (b.data for b in self._blocks[table] if b.last_step >= first_step or not first_step)
