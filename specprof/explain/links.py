"""What sentences and tables call the links between GPUs."""

from __future__ import annotations

from collections import Counter

from specprof.explain.figures import NOT_MEASURED
from specprof.explain.reasons import counted
from specprof.model.gpus import Pair
from specprof.model.link import Topology

PATHS = {
    "PIX": "one PCIe switch",
    "PXB": "several PCIe switches",
    "PHB": "a host bridge",
    "NODE": "two host bridges",
    "SYS": "across sockets",
}
P2P = {True: "P2P on", False: "P2P off", None: f"P2P {NOT_MEASURED}"}
NVLINK = {True: "NVLink between all", False: "no NVLink", "partial": "NVLink between some"}


def named_pcie(generation: int | None, width: int | None) -> str:
    parts = [f"Gen{generation}" if generation else "", f"x{width}" if width else ""]
    return " ".join(filter(None, parts)) or NOT_MEASURED


def named_pairs(pairs: list[Pair]) -> list[str]:
    """Each kind of link, and how many pairs have it."""
    kinds = Counter("NVLink" if pair.has_nvlink else _over_pcie(pair) for pair in pairs)
    return [f"{counted(count, 'pair')}: {kind}" for kind, count in kinds.items()]


def named_topology(topology: Topology) -> str:
    worst = topology.worst or ""
    parts = [counted(topology.gpus, "GPU"), NVLINK[topology.nvlink], f"worst link {worst}"]
    if worst in PATHS:
        parts[-1] += f" ({PATHS[worst]})"
    if topology.numa_nodes:
        parts.append(counted(topology.numa_nodes, "NUMA node"))
    if not topology.is_whole:
        parts.append("of the pairs that the cut matrix shows")
    return ", ".join(parts)


def _over_pcie(pair: Pair) -> str:
    path = f"{PATHS[pair.path]} ({pair.path})" if pair.path in PATHS else pair.path
    return f"{path or f'path {NOT_MEASURED}'}, {P2P[pair.has_p2p]}"
