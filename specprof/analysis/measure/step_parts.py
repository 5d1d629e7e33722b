"""The exclusive parts of each single step."""

from __future__ import annotations

import numpy as np
import pandas as pd

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.timed import PHASES

BUDGET_PARTS = ("draft", "verify", "transfer", "rank_wait", "sample", "host")


def exclusive_parts_ns(steps: pd.DataFrame, sums: pd.DataFrame) -> dict[str, Floats]:
    """`steps` is in order, and `sums` has collectives of those alone. NaN is absent.

    A part can come out below zero. A caller clips it, before or after taking means.
    """
    parts = {name: floats(steps[f"{name}_ns"]) for name in PHASES}
    parts["host"] = floats(steps["step_ns"]) - sum(parts.values())
    row = np.searchsorted(steps["step"].to_numpy(), sums["step"].to_numpy())
    total_ns, transfer_ns = floats(sums["total_ns"]), floats(sums["transfer_ns"])
    for name, phase_ns in parts.items():
        is_inside = (sums["phase"] == name).to_numpy()
        parts[name] = phase_ns - np.bincount(row, total_ns * is_inside, len(steps))
    parts["transfer"] = np.asarray(np.bincount(row, transfer_ns, len(steps)), float)
    parts["rank_wait"] = np.asarray(np.bincount(row, total_ns - transfer_ns, len(steps)), float)
    return {name: parts[name] for name in BUDGET_PARTS}
