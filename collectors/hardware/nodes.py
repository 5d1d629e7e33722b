"""The GPUs of several nodes as those of one recording."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from specprof.model.facts import Facts, HardwareFacts, Node
from specprof.model.tables import Rows
from specprof.records import ABSENT, TABLES

GPUS_A_NODE = 100  # so GPU 3 of the second node is GPU 103 of the recording
MATRICES = ("paths", "p2p", "nvlink")
AT, GPU = map(TABLES["gpu_samples"].index, ("at_ns", "gpu"))


def joined_samples(rows: Rows, node_position: int, clock_offset_ns: int) -> Rows:
    rows = rows.copy()
    rows[:, AT] -= clock_offset_ns
    rows[:, GPU] += GPUS_A_NODE * node_position
    return rows


def joined_hardware(nodes: Sequence[Node], each: Sequence[HardwareFacts]) -> HardwareFacts:
    if not any(each):
        return {}
    joined: dict[str, Any] = {name: [] for name in ("gpus", "lost", *MATRICES)}
    by_rank: dict[int, int] = {}
    problems, indices = [], range(GPUS_A_NODE)
    for position, (node, own) in enumerate(zip(nodes, each, strict=True)):
        first, before = GPUS_A_NODE * position, len(joined["gpus"])
        matrices: Mapping[str, Any] = own
        for at, card in enumerate(own.get("gpus", [])):
            if card is None or (index := card["index"]) not in indices:
                joined["gpus"].append(None)
            else:
                place = {"index": first + index, "node": node.name, "index_on_node": index}
                joined["gpus"].append({**card, **place})
            for name in MATRICES:
                rows = matrices.get(name, [])
                row = rows[at] if at < len(rows) else None
                joined[name].append([None] * before + (row or []))
        joined["lost"] += [first + index for index in own.get("lost", []) if index in indices]
        gpus = zip(node.ranks, own.get("rank_gpus", []), strict=False)
        by_rank |= {rank: first + gpu for rank, gpu in gpus if gpu is not None and gpu in indices}
        if own.get("problem"):
            problems.append(f"on {node.name}, {own['problem']}")
        if own.get("driver"):
            joined.setdefault("driver", own["driver"])
    ranks = range(min(max(by_rank, default=-1) + 1, GPUS_A_NODE))
    joined |= {"rank_gpus": [by_rank.get(r, ABSENT) for r in ranks], "problem": "; ".join(problems)}
    return Facts().updated({"hardware": joined}).hardware
