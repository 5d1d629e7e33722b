"""The server's GPUs and their links, and how they ran under load."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from specprof.model.gpus import Card, Pair, read_cards
from specprof.recording.reader import Recording

BUSY_PERCENT = 20
FEWEST_SAMPLES = 3
KB_PER_MB = 1000
# NVML's bits. The others (idle, clocks set by the user, sync boost) are no fault.
THROTTLE_BITS = {"power_cap": 0x04, "thermal": 0x20 | 0x40, "hardware": 0x08 | 0x80}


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
    carrying_collectives: set[int]  # the GPUs whose PCIe link does, by index


def measure_hardware(recording: Recording) -> Hardware | None:
    """None where NVML was not asked, as for a server on the CPU."""
    facts, samples = recording.facts.hardware, recording.gpu_samples
    cards, pairs = read_cards(facts)
    problem = facts.get("problem") or None
    if not cards and not problem:
        return None
    pairs = _within_replicas(pairs, cards, recording.facts.ranks)
    gpus = [GpuUse(card, measure_load(samples[samples["gpu"] == card.index])) for card in cards]
    carrying = _carrying_collectives(cards, pairs, recording.facts.ranks)
    return Hardware(facts.get("driver") or None, problem, gpus, pairs, carrying)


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


def _carrying_collectives(cards: list[Card], pairs: list[Pair], ranks: int | None) -> set[int]:
    # Between nodes, collectives cross each GPU's PCIe link on their way to the network.
    if (ranks or 1) > len(cards) or len({card.node for card in cards}) > 1:
        return {card.index for card in cards}
    return {index for pair in pairs if not pair.has_nvlink for index in pair.gpus}
