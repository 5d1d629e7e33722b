"""The server's GPUs and their links, as NVML saw them and as the files of `--link` state them."""

from __future__ import annotations

from specprof.analysis.measure.machine.hardware import FEWEST_SAMPLES, GpuLoad
from specprof.analysis.report import Report
from specprof.explain.figures import NOT_MEASURED
from specprof.explain.links import named_pairs, named_pcie, named_topology
from specprof.explain.names import gpu_name
from specprof.explain.reasons import counted
from specprof.model.gpus import Card
from specprof.reports.document import Section, Table

DECODE_SIZES_BYTES = (512, 1024, 8192, 65536, 262144, 1048576)


def from_nvml(report: Report) -> Section:
    hardware = report.hardware
    if hardware is None:
        return Section()
    rows = [] if hardware.problem is None else [(NOT_MEASURED, hardware.problem)]
    for card, load in hardware.gpus:
        rows.append((gpu_name(card), f"{card.name}, lost" if card.is_lost else card.name))
        rows += [("  link", _link(card, load)), *_under_load(card, load)]
    rows += [("between GPUs", text) for text in named_pairs(hardware.pairs)]
    title = f"Hardware, from NVML (driver {hardware.driver})" if hardware.driver else "Hardware"
    return Section(title, [Table(rows)])


def from_link(report: Report) -> Section:
    if report.link is None:
        return Section()
    link, rows = report.link.for_ranks(report.facts.ranks), []
    if latency_us := link.latency_us:
        sizes = [size for size in DECODE_SIZES_BYTES if size in latency_us] or list(latency_us)[:4]
        times = "; ".join(f"{latency_us[size]:g} µs at {size:,} B" for size in sizes)
        about = [link.tool, counted(link.ranks, "rank") if link.ranks else None, link.transport]
        rows.append(("all-reduce", f"{', '.join(filter(None, about))}: {times}"))
    used, topologies = report.link.topology_for(report.facts.ranks), report.link.topologies
    for each in topologies:
        label = "topology (used)" if each is used and len(topologies) > 1 else "topology"
        rows.append((label, named_topology(each)))
    return Section("From --link", [Table(rows)])


def _link(card: Card, load: GpuLoad) -> str:
    parts = [
        f"{named_pcie(load.generation, load.width)} under load",
        f"maximum {named_pcie(card.max_generation, card.max_width)}",
        f"replays {_reading(load.replays, ',')}",
    ]
    return "; ".join([*parts, counted(card.nvlinks, "NVLink")] if card.nvlinks else parts)


def _under_load(card: Card, load: GpuLoad) -> list[tuple[str, str]]:
    if load.samples < FEWEST_SAMPLES:
        return [("  load", f"{NOT_MEASURED}: record for longer while the server has traffic")]
    sent, received = (_reading(mb, ",.0f", " MB/s") for mb in (load.tx_mb_per_s, load.rx_mb_per_s))
    clock = _reading(load.sm_clock_mhz, ",", " MHz")
    if load.sm_clock_mhz and card.max_sm_clock_mhz:
        clock += f" of {card.max_sm_clock_mhz:,}"
    return [
        ("  PCIe traffic", f"sent {sent}; received {received}"),
        ("  load", f"busy {_reading(load.busy_percent, 'd', '%')}; clock {clock}"),
    ]


def _reading(value: float | None, style: str, unit: str = "") -> str:
    """A GPU's reading is never an estimate."""
    return NOT_MEASURED if value is None else f"{value:{style}}{unit}"
