"""What a GPU's samples say about it under load. An idle link slows down by itself."""

from __future__ import annotations

from dataclasses import dataclass

import pandas as pd

BUSY_PERCENT = 20
FEWEST_SAMPLES = 3
KB_PER_MB = 1000
# NVML's bits. The others (idle, clocks set by the user, sync boost) are no fault.
THROTTLE_BITS = {"power_cap": 0x04, "thermal": 0x20 | 0x40, "hardware": 0x08 | 0x80}


@dataclass(frozen=True)
class Load:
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


def measure_load(samples: pd.DataFrame) -> Load:
    """Of one GPU."""
    samples = samples.sort_values("at_ns")
    counted = samples[samples["replays"].notna()]
    replays = replays_over_s = None
    if len(counted) > 1:
        replays = int(counted["replays"].diff().clip(lower=0).sum())  # it can be reset, or wrap
        replays_over_s = (int(counted["at_ns"].max()) - int(counted["at_ns"].min())) / 1e9
    has_stepped = samples["step"].diff() > 0
    loaded = samples[(samples["busy_percent"] >= BUSY_PERCENT).fillna(has_stepped)]
    if len(loaded) < FEWEST_SAMPLES:
        return Load(len(loaded), replays=replays, replays_over_s=replays_over_s)
    return Load(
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
