"""The matrices of `nvidia-smi topo -m`. They are read as words, so line breaks do not matter."""

from __future__ import annotations

import csv
import re
from itertools import groupby

from specprof.model.link import PCIE_PATHS, Topology

MOST_GPUS, MOST_MATRICES = 256, 64
GAP = r"[\s|;,\"]{0,40}"
CELL = re.compile(rf"X|NV\d{{1,2}}|SOC|{'|'.join(PCIE_PATHS)}")
GPU = re.compile(
    rf"GPU(?P<gpu>\d{{1,3}})(?P<cells>(?:{GAP}(?:{CELL.pattern})){{0,{2 * MOST_GPUS}}})"
    r"(?:[\s|;]{1,40}(?:(?P<named>NUMA)|\d[\d,-]{0,400})[\s|;]{1,40}(?P<numa>\d{1,2})"
    r"(?:\.0)?(?![\d.:-]))?"
)
SPREADSHEET_ROW = re.compile(r'(?m)^"?GPU\d{1,3}"?(,|;|\t(?=")).{1,9999}$')


def topologies(text: str) -> list[Topology]:
    found: list[Topology] = []
    text = SPREADSHEET_ROW.sub(_with_tabs, text)
    columns, has_numa_column = 0, "numa affinity" in " ".join(text.lower().split())
    for is_row, group in groupby(GPU.finditer(text), key=lambda match: bool(match["cells"])):
        if not is_row:  # the heading, or the label of a row that was cut
            numbers = [int(match["gpu"]) for match in group]
            columns = numbers[-1] + 1 if numbers[-2:-1] == [numbers[-1] - 1] else 0
            continue
        matrices: list[list[re.Match[str]]] = [[]]
        for row in group:
            if matrices[-1] and int(row["gpu"]) <= int(matrices[-1][-1]["gpu"]):
                matrices.append([])
            matrices[-1].append(row)
        for rows in matrices[-MOST_MATRICES:]:
            found += filter(None, [_topology(rows, columns, has_numa_column)])
            columns = 0
    return found[-MOST_MATRICES:]


def _with_tabs(row: re.Match[str]) -> str:
    """A list of CPUs has commas too, so only its quotes tell where the next cell starts."""
    return "\t".join(next(csv.reader([row[0]], delimiter=row[1])))


def _topology(rows: list[re.Match[str]], columns: int, has_numa_column: bool) -> Topology | None:
    """The columns after those of the GPUs are network cards'."""
    gpus = min(max(columns, int(rows[-1]["gpu"]) + 1), MOST_GPUS)
    links: dict[tuple[int, int], str] = {}
    for row in rows:
        own, cells = int(row["gpu"]), CELL.findall(row["cells"])[:gpus]
        if cells[own : own + 1] not in (["X"], []) or cells.count("X") > 1:
            continue
        for other, cell in enumerate(cells):
            if cell != "X" and own < gpus:  # the earlier row counts, since the last may be cut
                links.setdefault((min(own, other), max(own, other)), cell.replace("SOC", "SYS"))
    nodes = [row["numa"] if row["named"] or has_numa_column else None for row in rows]
    knows_nodes = len(rows) == gpus and None not in nodes
    return Topology(gpus, links, len(set(nodes)) if knows_nodes else None) if links else None
