"""Faults of the GPUs and their links. Each has advice of its own, whatever the engine."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from specprof.analysis.measure.machine.hardware import GpuLoad, Hardware
from specprof.analysis.report import Report
from specprof.explain.finding import Finding
from specprof.explain.names import gpu_name
from specprof.model.gpus import Card, Pair
from specprof.model.link import PCIE_PATHS

REPLAYS_A_MINUTE = 8
OLD_SLOT_GENERATIONS = 2  # behind the card
FAULT_SHARE = 0.1  # of the samples under load
# A busy GPU often sits at its power cap, so that counts only where it costs much of the clock.
CAPPED_SHARE, CAPPED_CLOCK = 0.5, 0.7
MOST_NAMED_PAIRS = 6
MEASURE = "`specprof linkbench` measures what an all-reduce costs here."
UNUSED_LINK = "No all-reduce of this server crosses that link, so it slows only copies to the host."


def hardware_findings(hardware: Hardware) -> list[Finding]:
    """GPUs with the same fault share one finding."""
    evidence: dict[tuple[str, str], list[str]] = defaultdict(list)
    for card, load in hardware.gpus:
        carries_collectives = card.index in hardware.carrying_collectives
        for fault in (*_link_faults(card, load, carries_collectives), *_gpu_faults(card, load)):
            evidence[fault.cause, fault.advice].append(f"{gpu_name(card)} {fault.evidence}")
    shared = [Finding(cause, "; ".join(each), advice) for (cause, advice), each in evidence.items()]
    return [*shared, *pair_findings(hardware.pairs)]


def topology_findings(report: Report) -> list[Finding]:
    """What NVML saw of the server's own GPUs counts for more than a pasted topology."""
    ranks = report.facts.ranks
    topology = report.link.topology_for(ranks) if report.link else None
    if topology is None or ranks == 1 or (report.hardware and report.hardware.pairs):
        return []
    pairs = [
        Pair(gpus, link if link in PCIE_PATHS else None, None, link not in PCIE_PATHS)
        for gpus, link in sorted(topology.links.items())
    ]
    doubt = "" if (ranks or 0) >= topology.gpus else ", if the server uses those"
    return [
        replace(found, evidence=f"by the topology in --link, {found.evidence}{doubt}")
        for found in pair_findings(pairs)
    ]


def pair_findings(pairs: list[Pair]) -> Iterator[Finding]:
    over_pcie = [pair for pair in pairs if not pair.has_nvlink]
    if without_p2p := [pair for pair in over_pcie if pair.has_p2p is False]:
        yield Finding(
            "interconnect",
            f"P2P is off {_between(without_p2p, pairs)}, so their traffic goes through host memory",
            "That also rules out an engine's custom all-reduce. GeForce drivers and many virtual "
            f"machines have no P2P; elsewhere, see `nvidia-smi topo -p2p r`. {MEASURE}",
        )
    if across := [pair for pair in over_pcie if pair.path == "SYS"]:
        yield Finding(
            "interconnect",
            f"traffic crosses CPU sockets or NUMA nodes {_between(across, pairs)}",
            "Keep a tensor-parallel group on one socket (`nvidia-smi topo -m` shows which), or "
            f"try NCCL_P2P_LEVEL=SYS. {MEASURE}",
        )


def _link_faults(card: Card, load: GpuLoad, carries_collectives: bool) -> Iterator[Finding]:
    def fault(evidence: str, advice: str) -> Finding:
        cost = MEASURE if carries_collectives else UNUSED_LINK
        return Finding("interconnect", evidence, f"{advice} {cost}")

    widest = card.card_width or card.max_width or 0
    if load.width and load.width < widest:
        yield fault(
            f"runs at x{load.width} under load, and can do x{widest}",
            "Use a slot with all its lanes, and check the riser and the BIOS's bifurcation. (Some "
            "small cards report x16 and are wired for x8.)",
        )
    old_generation = (card.card_generation or 0) - OLD_SLOT_GENERATIONS
    if load.generation and load.generation < (card.max_generation or 0):
        yield fault(
            f"runs at PCIe Gen{load.generation} under load, and can do Gen{card.max_generation}",
            "Check the riser, and the slot's speed and power saving in the BIOS.",
        )
    elif load.generation and carries_collectives and load.generation <= old_generation:
        yield fault(
            f"is a Gen{card.card_generation} card in a Gen{load.generation} slot",
            "Use a newer slot, or raise this one's speed in the BIOS.",
        )
    minutes = max((load.replays_over_s or 0) / 60, 1)
    if (load.replays or 0) >= REPLAYS_A_MINUTE * minutes:
        yield fault(
            f"sent {load.replays:,} PCIe packets again in {load.replays_over_s:.0f} s",
            "Replays mean a poor signal: reseat the card, and change the riser or cable.",
        )


def _gpu_faults(card: Card, load: GpuLoad) -> Iterator[Finding]:
    if card.is_lost:
        yield Finding(
            "hardware",
            "fell off the bus during the recording",
            "Look for Xid errors in `dmesg`, and check its power, cooling and riser.",
        )
    if load.throttled_share is None:
        return
    share, clock, full_clock = load.throttled_share, load.sm_clock_mhz, card.max_sm_clock_mhz

    def throttled(reason: str, by_what: str, advice: str) -> Finding:
        clocks = f", at {clock:,} of {full_clock:,} MHz" if clock and full_clock else ""
        evidence = f"was slowed by {by_what} in {share[reason]:.0%} of its samples under load"
        return Finding("throttling", evidence + clocks, advice)

    if share["thermal"] >= FAULT_SHARE:
        yield throttled("thermal", "heat", "Improve its cooling: every rank waits for the slowest.")
    elif share["hardware"] >= FAULT_SHARE:
        yield throttled("hardware", "its hardware brake", "Check its power supply and cables.")
    elif share["power_cap"] >= CAPPED_SHARE and clock and clock < CAPPED_CLOCK * (full_clock or 0):
        yield throttled("power_cap", "its power cap", "See the cap in `nvidia-smi -q -d POWER`.")


def _between(some: list[Pair], pairs: list[Pair]) -> str:
    if len(some) == len(pairs) > 1:
        return "between all the GPUs"
    named = ", ".join(f"{pair.gpus[0]}-{pair.gpus[1]}" for pair in some[:MOST_NAMED_PAIRS])
    more = len(some) - MOST_NAMED_PAIRS
    return f"between GPUs {named}" + (f" and {more} more pairs" if more > 0 else "")
