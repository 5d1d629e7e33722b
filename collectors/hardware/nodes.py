"""The GPUs of several nodes as those of one recording."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeGuard

from specprof.model.facts import Facts, Node
from specprof.recording.blocks import Rows
from specprof.records import ABSENT, TABLES

GPUS_A_NODE = 100  # so GPU 3 of the second node is GPU 103 of the recording
MATRICES = ("paths", "p2p", "nvlink")
AT, GPU = map(TABLES["gpu_samples"].index, ("at_ns", "gpu"))


def joined_samples(rows: Rows, node_position: int, clock_offset_ns: int) -> Rows:
    rows = rows.copy()
    rows[:, AT] -= clock_offset_ns
    rows[:, GPU] += GPUS_A_NODE * node_position
    return rows


def joined_hardware(nodes: Sequence[Node], each: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """From each node's `Facts.hardware`, in which any value may be missing or wrong."""
    if not any(each):
        return {}
    joined: dict[str, Any] = {name: [] for name in ("gpus", "lost", *MATRICES)}
    by_rank: dict[int, int] = {}
    problems = []
    for position, (node, own) in enumerate(zip(nodes, each, strict=True)):
        first, before = GPUS_A_NODE * position, len(joined["gpus"])
        for at, card in enumerate(_items(own.get("gpus"))):
            index = card.get("index") if isinstance(card, dict) else None
            place = {"index": first + index, "node": node.name} if _is_index(index) else None
            joined["gpus"].append(place and card | place | {"index_on_node": index})
            for name in MATRICES:
                row = _items(own.get(name))[at : at + 1]
                joined[name].append([None] * before + _items(row and row[0]))
        joined["lost"] += [first + index for index in _items(own.get("lost")) if _is_index(index)]
        gpus = zip(node.ranks, _items(own.get("rank_gpus")), strict=False)
        by_rank |= {rank: first + index for rank, index in gpus if _is_index(index)}
        if own.get("problem"):
            problems.append(f"on {node.name}, {own['problem']}")
        if own.get("driver"):
            joined.setdefault("driver", own["driver"])
    ranks = range(min(max(by_rank, default=-1) + 1, GPUS_A_NODE))
    joined |= {"rank_gpus": [by_rank.get(r, ABSENT) for r in ranks], "problem": "; ".join(problems)}
    return Facts().updated({"hardware": joined}).hardware


def _is_index(value: object) -> TypeGuard[int]:
    return type(value) is int and 0 <= value < GPUS_A_NODE


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else []
