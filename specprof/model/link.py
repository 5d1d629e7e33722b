"""The link between GPUs, as the files of `--link` state it or as linkbench measures it."""

from __future__ import annotations

from dataclasses import dataclass

PCIE_PATHS = ("PIX", "PXB", "PHB", "NODE", "SYS")  # from the best


@dataclass(frozen=True)
class Topology:
    """The links between a machine's GPUs, as `nvidia-smi topo -m` states them."""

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
        kinds = {link not in PCIE_PATHS for link in self.links.values()}
        return "partial" if len(kinds) > 1 else True in kinds


@dataclass(frozen=True)
class LinkTable:
    """The latency of an all-reduce, by the size of its message."""

    latency_us: dict[int, float]  # by message size in bytes
    tool: str  # "linkbench" or "nccl-tests"; empty, as are the latencies, for topologies alone
    ranks: int | None = None
    device: str | None = None  # "cuda" or "cpu"
    transport: str | None = None  # as NCCL's debug output names it
    earlier: tuple[LinkTable, ...] = ()  # the other all-reduce tables of the same file
    topologies: tuple[Topology, ...] = ()

    def topology_for(self, ranks: int | None) -> Topology | None:
        """The last that has this many GPUs, or else the last of all."""
        fitting = [each for each in self.topologies if each.gpus == ranks]
        return next(reversed(fitting or self.topologies), None)

    def for_ranks(self, ranks: int | None) -> LinkTable:
        """The last table of the file that has this many ranks, or else the last of all."""
        return next((t for t in (self, *reversed(self.earlier)) if t.ranks == ranks), self)


@dataclass(frozen=True)
class LinkMeasurement:
    """What one run of linkbench found."""

    table: LinkTable
    quartiles_us: dict[int, tuple[float, float]]  # the lower and upper, of each size's rounds
    method: str
    tuning: dict[str, str]  # the NCCL variables that were set


def _slowness(link: str) -> int:
    return PCIE_PATHS.index(link) if link in PCIE_PATHS else -int(link.removeprefix("NV"))
