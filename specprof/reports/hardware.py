"""The server's GPUs, for people and for programs. Their findings go with the verdict's."""

from __future__ import annotations

from collections import Counter
from dataclasses import asdict
from typing import Any

from specprof.analysis.measure.hardware import FEWEST_SAMPLES, GpuLoad, Hardware
from specprof.explain.figures import NOT_MEASURED
from specprof.explain.names import gpu_name
from specprof.explain.reasons import counted
from specprof.model.gpus import Card, Pair
from specprof.reports.wording import figure

LABEL_WIDTH = 18
PATH_WORDS = {
    "PIX": "one PCIe switch",
    "PXB": "several PCIe switches",
    "PHB": "a host bridge",
    "NODE": "two host bridges",
    "SYS": "across sockets",
}
P2P_WORDS = {True: "P2P on", False: "P2P off", None: f"P2P {NOT_MEASURED}"}


def text_lines(hardware: Hardware) -> list[str]:
    rows = [] if hardware.problem is None else [(NOT_MEASURED, hardware.problem)]
    for card, load in hardware.gpus:
        rows.append((gpu_name(card), card.name + (", lost" if card.is_lost else "")))
        rows += [("  link", _link(card, load)), *_under_load(card, load)]
    rows += [("between GPUs", text) for text in pair_lines(hardware.pairs)]
    title = "Hardware" + (f", from NVML (driver {hardware.driver})" if hardware.driver else "")
    return [title, *(f"  {name:<{LABEL_WIDTH - 1}} {text}".rstrip() for name, text in rows)]


def as_json(hardware: Hardware) -> dict[str, Any]:
    return {
        "driver": hardware.driver,
        "problem": hardware.problem,
        "gpus": [{**asdict(card), "under_load": asdict(load)} for card, load in hardware.gpus],
        "pairs": [{**asdict(pair), "gpus": list(pair.gpus)} for pair in hardware.pairs],
    }


def pair_lines(pairs: list[Pair]) -> list[str]:
    kinds = Counter("NVLink" if pair.has_nvlink else _over_pcie(pair) for pair in pairs)
    return [f"{counted(count, 'pair')}: {kind}" for kind, count in kinds.items()]


def pcie(generation: int | None, width: int | None) -> str:
    parts = [f"Gen{generation}" if generation else "", f"x{width}" if width else ""]
    return " ".join(filter(None, parts)) or NOT_MEASURED


def _over_pcie(pair: Pair) -> str:
    path = f"{PATH_WORDS[pair.path]} ({pair.path})" if pair.path in PATH_WORDS else pair.path
    return f"{path or f'path {NOT_MEASURED}'}, {P2P_WORDS[pair.has_p2p]}"


def _link(card: Card, load: GpuLoad) -> str:
    parts = [
        f"{pcie(load.generation, load.width)} under load",
        f"maximum {pcie(card.max_generation, card.max_width)}",
        f"replays {figure(load.replays, ',')}",
    ]
    return "; ".join([*parts, counted(card.nvlinks, "NVLink")] if card.nvlinks else parts)


def _under_load(card: Card, load: GpuLoad) -> list[tuple[str, str]]:
    if load.samples < FEWEST_SAMPLES:
        return [("  load", f"{NOT_MEASURED}: record for longer while the server has traffic")]
    sent, received = (figure(mb, ",.0f", " MB/s") for mb in (load.tx_mb_per_s, load.rx_mb_per_s))
    clock = figure(load.sm_clock_mhz, ",", " MHz")
    if load.sm_clock_mhz and card.max_sm_clock_mhz:
        clock += f" of {card.max_sm_clock_mhz:,}"
    return [
        ("  PCIe traffic", f"sent {sent}; received {received}"),
        ("  load", f"busy {figure(load.busy_percent, 'd', '%')}; clock {clock}"),
    ]
