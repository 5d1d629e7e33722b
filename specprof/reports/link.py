"""What the files of `--link` say, for people and for programs."""

from __future__ import annotations

from typing import Any

from specprof.analysis.report import Report
from specprof.explain.reasons import counted
from specprof.model.link import Topology
from specprof.reports.hardware import PATH_WORDS

DECODE_SIZES_BYTES = (512, 1024, 8192, 65536, 262144, 1048576)
NVLINK_WORDS = {True: "NVLink between all", False: "no NVLink", "partial": "NVLink between some"}


def rows(report: Report) -> list[tuple[str, str]]:
    if report.link is None:
        return []
    link, found = report.link.for_ranks(report.facts.ranks), []
    if link.latency_us:
        sizes = [size for size in DECODE_SIZES_BYTES if size in link.latency_us]
        times = [
            f"{link.latency_us[s]:g} µs at {s:,} B" for s in sizes or list(link.latency_us)[:4]
        ]
        about = [link.tool, counted(link.ranks, "rank") if link.ranks else None, link.transport]
        found.append(("all-reduce", f"{', '.join(filter(None, about))}: {'; '.join(times)}"))
    used, several = report.link.topology_for(report.facts.ranks), len(report.link.topologies) > 1
    return found + [
        ("topology" + " (used)" * (several and each is used), _in_words(each))
        for each in report.link.topologies
    ]


def as_json(report: Report) -> dict[str, Any] | None:
    if report.link is None:
        return None
    link = report.link.for_ranks(report.facts.ranks)
    used = report.link.topology_for(report.facts.ranks)
    return {
        "tool": link.tool or None,
        "ranks": link.ranks,
        "transport": link.transport,
        "sizes": [{"bytes": size, "latency_us": us} for size, us in link.latency_us.items()],
        "topologies": [
            {
                "gpus": each.gpus,
                "worst": each.worst,
                "nvlink": each.nvlink,
                "numa_nodes": each.numa_nodes,
                "is_whole": each.is_whole,
                "is_used": each is used,
            }
            for each in report.link.topologies
        ],
    }


def _in_words(topology: Topology) -> str:
    worst = topology.worst or ""
    parts = [
        counted(topology.gpus, "GPU"),
        NVLINK_WORDS[topology.nvlink],
        f"worst link {worst}" + (f" ({PATH_WORDS[worst]})" if worst in PATH_WORDS else ""),
        topology.numa_nodes and counted(topology.numa_nodes, "NUMA node"),
        not topology.is_whole and "of the pairs that the cut matrix shows",
    ]
    return ", ".join(part for part in parts if isinstance(part, str))
