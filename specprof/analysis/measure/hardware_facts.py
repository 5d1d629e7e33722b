"""`Facts.hardware` as types. It comes from a file, so any value may be missing or wrong."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

from specprof.model.facts import plain_text

# NVML's topology levels, by the names that `nvidia-smi topo -m` gives them.
PATHS = {0: "same board", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}
LIMITS = ("max_generation", "max_width", "card_generation", "card_width", "max_sm_clock_mhz")


@dataclass(frozen=True)
class Card:
    index: int  # as nvidia-smi numbers it
    uuid: str
    name: str
    ranks: list[int]  # empty where it was found by its processes
    is_lost: bool
    nvlinks: int | None
    max_generation: int | None  # of the card in its slot
    max_width: int | None
    card_generation: int | None  # of the card alone
    card_width: int | None
    max_sm_clock_mhz: int | None
    node: str | None = None  # where there are several; `index` is then the recording's own
    index_on_node: int | None = None


@dataclass(frozen=True)
class Pair:
    gpus: tuple[int, int]
    path: str | None  # over PCIe
    has_p2p: bool | None
    has_nvlink: bool


def text_fact(hardware: Mapping[str, Any], name: str) -> str | None:
    value = hardware.get(name)
    return plain_text(value) if isinstance(value, str) and value else None


def read_cards(hardware: Mapping[str, Any]) -> tuple[list[Card], list[Pair]]:
    by_position = {
        position: _card(entry, hardware)
        for position, entry in enumerate(_items(hardware.get("gpus")))
        if isinstance(entry, dict) and _count(entry.get("index")) is not None
    }
    pairs = []
    for (row, a), (column, b) in combinations(by_position.items(), 2):
        if a.node != b.node:
            continue
        level, p2p, nvlink = (
            _at(_at(hardware.get(name), row), column) for name in ("paths", "p2p", "nvlink")
        )
        path = PATHS.get(level) if type(level) is int else None
        has_p2p = p2p if isinstance(p2p, bool) else None
        # Both are needed: a card can have NVLinks that lead elsewhere.
        has_nvlink = nvlink is True and bool(a.nvlinks and b.nvlinks)
        pairs.append(Pair((a.index, b.index), path, has_p2p, has_nvlink))
    return list(by_position.values()), pairs


def _card(entry: dict[str, Any], hardware: Mapping[str, Any]) -> Card:
    index = entry["index"]
    return Card(
        index=index,
        uuid=text_fact(entry, "uuid") or "",
        name=text_fact(entry, "name") or "",
        ranks=[rank for rank, gpu in enumerate(_items(hardware.get("rank_gpus"))) if gpu == index],
        is_lost=index in _items(hardware.get("lost")),
        nvlinks=_count(entry.get("nvlinks")),
        node=text_fact(entry, "node"),
        index_on_node=_count(entry.get("index_on_node")),
        **{name: _count(entry.get(name)) or None for name in LIMITS},
    )


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _at(value: object, position: int) -> Any:
    items = _items(value)
    return items[position] if position < len(items) else None


def _count(value: object) -> int | None:
    return value if type(value) is int and 0 <= value < 2**20 else None
