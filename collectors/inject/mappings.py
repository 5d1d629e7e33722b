"""The memory map of another process."""

from __future__ import annotations

from typing import NamedTuple


class Mapping(NamedTuple):
    start: int
    end: int
    offset: int
    path: str
    is_code: bool


def read_mappings(pid: int) -> list[Mapping]:
    mappings = []
    with open(f"/proc/{pid}/maps", errors="surrogateescape") as maps:
        for line in maps:
            span, access, offset, _, _, *path = line.rstrip("\n").split(maxsplit=5)
            start, end = (int(address, 16) for address in span.split("-"))
            mappings.append(
                Mapping(start, end, int(offset, 16), "".join(path), access[::2] == "rx")
            )
    return mappings
