"""The links between a machine's GPUs, as `nvidia-smi topo -m` states them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from specprof.analysis.diagnose.verdict import Finding
from specprof.analysis.measure.hardware import pair_findings
from specprof.analysis.measure.hardware_facts import Pair

PCIE_PATHS = ("PIX", "PXB", "PHB", "NODE", "SYS")  # from the best


@dataclass(frozen=True)
class Topology:
    gpus: int
    links: dict[tuple[int, int], str]  # a PCIe path, or NV and a number of links; may lack pairs
    numa_nodes: int | None = None

    @property
    def is_whole(self) -> bool:
        return len(self.links) == self.gpus * (self.gpus - 1) // 2

    @property
    def worst(self) -> str | None:
        return max(self.links.values(), key=_slowness, default=None)

    @property
    def nvlink(self) -> bool | str:
        """Whether it joins every pair, or "partial"."""
        kinds = {pair.has_nvlink for pair in self.pairs}
        return "partial" if len(kinds) > 1 else True in kinds

    @property
    def pairs(self) -> list[Pair]:
        return [
            Pair(gpus, link if link in PCIE_PATHS else None, None, link not in PCIE_PATHS)
            for gpus, link in sorted(self.links.items())
        ]

    def findings(self, ranks: int | None) -> list[Finding]:
        if ranks == 1:
            return []
        doubt = "" if (ranks or 0) >= self.gpus else ", if the server uses those"
        return [
            replace(found, evidence=f"by the topology in --link, {found.evidence}{doubt}")
            for found in pair_findings(self.pairs)
        ]


def _slowness(link: str) -> int:
    return PCIE_PATHS.index(link) if link in PCIE_PATHS else -int(link.removeprefix("NV"))
