"""A server's GPUs and the links between them, as NVML describes them."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

if TYPE_CHECKING:  # it needs msgspec, which Ray's nodes lack
    from specprof.model.facts import CardFacts, HardwareFacts

# NVML's topology levels, by the names that `nvidia-smi topo -m` gives them.
PATHS = {0: "same board", 10: "PIX", 20: "PXB", 30: "PHB", 40: "NODE", 50: "SYS"}
MAY_BE_ZERO = ("index", "index_on_node", "nvlinks")  # in a card's other facts, 0 is not known

T = TypeVar("T")


class GpuReading(NamedTuple):
    """The columns of `gpu_samples` after `gpu`. None is what the driver did not tell."""

    link_generation: int | None
    link_width: int | None
    busy_percent: int | None
    tx_kb_per_s: int | None
    rx_kb_per_s: int | None
    replays: int | None
    sm_clock_mhz: int | None
    throttle_reasons: int | None


@dataclass(frozen=True, kw_only=True)
class Card:
    index: int  # as nvidia-smi numbers it
    uuid: str = ""
    name: str = ""
    ranks: list[int]  # empty where it was found by its processes
    is_lost: bool
    nvlinks: int | None = None
    max_generation: int | None = None  # of the card in its slot
    max_width: int | None = None
    card_generation: int | None = None  # of the card alone
    card_width: int | None = None
    max_sm_clock_mhz: int | None = None
    node: str | None = None  # where there are several; `index` is then the recording's own
    index_on_node: int | None = None


@dataclass(frozen=True)
class Pair:
    gpus: tuple[int, int]
    path: str | None  # over PCIe
    has_p2p: bool | None
    has_nvlink: bool


def read_cards(hardware: HardwareFacts) -> tuple[list[Card], list[Pair]]:
    """Each card, and each pair of cards on one node."""
    by_position = {
        position: _card(stored, hardware)
        for position, stored in enumerate(hardware.get("gpus", []))
        if stored is not None
    }
    pairs = []
    for (row, a), (column, b) in combinations(by_position.items(), 2):
        if a.node != b.node:
            continue
        level = _cell(hardware.get("paths", []), row, column)
        path = None if level is None else PATHS.get(level)
        has_p2p = _cell(hardware.get("p2p", []), row, column)
        # Both are needed: a card can have NVLinks that lead elsewhere.
        has_nvlink = bool(
            _cell(hardware.get("nvlink", []), row, column) and a.nvlinks and b.nvlinks
        )
        pairs.append(Pair((a.index, b.index), path, has_p2p, has_nvlink))
    return list(by_position.values()), pairs


def _card(stored: CardFacts, hardware: HardwareFacts) -> Card:
    told: dict[str, Any] = {k: value for k, value in stored.items() if value or k in MAY_BE_ZERO}
    ranks = [rank for rank, gpu in enumerate(hardware.get("rank_gpus", [])) if gpu == told["index"]]
    return Card(**told, ranks=ranks, is_lost=told["index"] in hardware.get("lost", []))


def _cell(matrix: list[list[T | None] | None], row: int, column: int) -> T | None:
    cells = matrix[row] if row < len(matrix) else None
    return cells[column] if cells and column < len(cells) else None
