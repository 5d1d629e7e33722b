"""The server's GPUs and their links, and what is wrong with them."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import pandas as pd

from specprof.analysis.diagnose.verdict import Finding
from specprof.model.gpus import Card, Pair, read_cards
from specprof.model.link import PCIE_PATHS, Topology
from specprof.recording.reader import Recording

BUSY_PERCENT = 20
FEWEST_SAMPLES = 3
KB_PER_MB = 1000
# NVML's bits. The others (idle, clocks set by the user, sync boost) are no fault.
THROTTLE_BITS = {"power_cap": 0x04, "thermal": 0x20 | 0x40, "hardware": 0x08 | 0x80}

REPLAYS_A_MINUTE = 8
OLD_SLOT_GENERATIONS = 2  # behind the card
FAULT_SHARE = 0.1  # of the samples under load
# A busy GPU often sits at its power cap, so that counts only where it costs much of the clock.
CAPPED_SHARE, CAPPED_CLOCK = 0.5, 0.7
MOST_NAMED_PAIRS = 6
MEASURE = "`specprof linkbench` measures what an all-reduce costs here."
UNUSED_LINK = "No all-reduce of this server crosses that link, so it slows only copies to the host."


@dataclass(frozen=True)
class GpuLoad:
    """Medians over the samples under load. All are None where those are too few."""

    samples: int = 0
    generation: int | None = None
    width: int | None = None
    busy_percent: int | None = None
    tx_mb_per_s: float | None = None  # means, since a sample covers only 20 ms
    rx_mb_per_s: float | None = None
    sm_clock_mhz: int | None = None
    throttled_share: dict[str, float] | None = None
    replays: int | None = None  # new ones, under load or not
    replays_over_s: float | None = None


class GpuUse(NamedTuple):
    card: Card
    load: GpuLoad


@dataclass(frozen=True)
class Hardware:
    driver: str | None
    problem: str | None  # why there is less here than there could be
    gpus: list[GpuUse]
    pairs: list[Pair]
    findings: list[Finding]


def measure_hardware(recording: Recording) -> Hardware | None:
    """None where NVML was not asked, as for a server on the CPU."""
    facts, samples = recording.facts.hardware, recording.gpu_samples
    cards, pairs = read_cards(facts)
    problem = facts.get("problem") or None
    if not cards and not problem:
        return None
    pairs = _within_replicas(pairs, cards, recording.facts.ranks)
    gpus = [GpuUse(card, measure_load(samples[samples["gpu"] == card.index])) for card in cards]
    findings = [*_gpu_findings(gpus, pairs, recording.facts.ranks), *pair_findings(pairs)]
    return Hardware(facts.get("driver") or None, problem, gpus, pairs, findings)


def measure_load(samples: pd.DataFrame) -> GpuLoad:
    """Of one GPU. Only samples under load count, since an idle link slows down by itself."""
    samples = samples.sort_values("at_ns")
    counted = samples[samples["replays"].notna()]
    replays = replays_over_s = None
    if len(counted) > 1:
        replays = int(counted["replays"].diff().clip(lower=0).sum())  # it can be reset, or wrap
        replays_over_s = (int(counted["at_ns"].max()) - int(counted["at_ns"].min())) / 1e9
    has_stepped = samples["step"].diff() > 0
    loaded = samples[(samples["busy_percent"] >= BUSY_PERCENT).fillna(has_stepped)]
    if len(loaded) < FEWEST_SAMPLES:
        return GpuLoad(len(loaded), replays=replays, replays_over_s=replays_over_s)
    return GpuLoad(
        samples=len(loaded),
        generation=_median(loaded["link_generation"]),
        width=_median(loaded["link_width"]),
        busy_percent=_median(loaded["busy_percent"]),
        tx_mb_per_s=_mb_per_s(loaded["tx_kb_per_s"]),
        rx_mb_per_s=_mb_per_s(loaded["rx_kb_per_s"]),
        sm_clock_mhz=_median(loaded["sm_clock_mhz"]),
        throttled_share=_throttled_share(loaded["throttle_reasons"].dropna()),
        replays=replays,
        replays_over_s=replays_over_s,
    )


def _median(values: pd.Series) -> int | None:
    known = sorted(values.dropna())
    return int(known[len(known) // 2]) if len(known) >= FEWEST_SAMPLES else None


def _mb_per_s(kb_per_s: pd.Series) -> float | None:
    return float(kb_per_s.mean()) / KB_PER_MB if kb_per_s.count() >= FEWEST_SAMPLES else None


def _throttled_share(reasons: pd.Series) -> dict[str, float] | None:
    if len(reasons) < FEWEST_SAMPLES:
        return None
    masks = reasons.to_numpy("int64")
    return {name: float((masks & bits != 0).mean()) for name, bits in THROTTLE_BITS.items()}


def _within_replicas(pairs: list[Pair], cards: list[Card], ranks: int | None) -> list[Pair]:
    """Data-parallel replicas follow each other in the list of ranks, and exchange nothing."""
    if not ranks or not all(card.ranks for card in cards):
        return pairs
    replicas = {card.index: {rank // ranks for rank in card.ranks} for card in cards}
    return [pair for pair in pairs if replicas[pair.gpus[0]] & replicas[pair.gpus[1]]]


def topology_findings(topology: Topology, ranks: int | None) -> list[Finding]:
    if ranks == 1:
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


def _gpu_findings(gpus: list[GpuUse], pairs: list[Pair], ranks: int | None) -> Iterator[Finding]:
    """GPUs with the same fault share one finding."""
    has_unseen_ranks = (ranks or 1) > len(gpus)
    # Between nodes, collectives cross each GPU's PCIe link on their way to the network.
    has_unseen_ranks |= len({card.node for card, _ in gpus}) > 1
    on_pcie = {index for pair in pairs if not pair.has_nvlink for index in pair.gpus}
    evidence: dict[tuple[str, str], list[str]] = defaultdict(list)
    for card, load in gpus:
        carries_collectives = has_unseen_ranks or card.index in on_pcie
        for fault in (*_link_faults(card, load, carries_collectives), *_gpu_faults(card, load)):
            evidence[fault.cause, fault.advice].append(f"{label(card)} {fault.evidence}")
    for (cause, advice), lines in evidence.items():
        yield Finding(cause, "; ".join(lines), advice)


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


def label(card: Card) -> str:
    ranks = ", ".join(map(str, card.ranks))
    noun = "rank" if len(card.ranks) == 1 else "ranks"
    name = f"GPU {card.index_on_node} of {card.node}" if card.node else f"GPU {card.index}"
    return name + (f" ({noun} {ranks})" if ranks else "")


def _between(some: list[Pair], pairs: list[Pair]) -> str:
    if len(some) == len(pairs) > 1:
        return "between all the GPUs"
    named = ", ".join(f"{pair.gpus[0]}-{pair.gpus[1]}" for pair in some[:MOST_NAMED_PAIRS])
    more = len(some) - MOST_NAMED_PAIRS
    return f"between GPUs {named}" + (f" and {more} more pairs" if more > 0 else "")
