"""The budget of each single step. NaN is absent."""

from __future__ import annotations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specprof.analysis.measure.budget import BUDGET_PARTS
from specprof.analysis.observe.timed import NS_PER_MS, PHASES

Floats = NDArray[np.float64]


def floats(values: pd.Series) -> Floats:
    return values.to_numpy(float, na_value=np.nan)


def ratio(above: Floats, below: Floats) -> Floats:
    return np.asarray(np.divide(above, below, out=np.full(len(above), np.nan), where=below > 0))


def parts_of_steps(
    steps: pd.DataFrame, sums: pd.DataFrame, has_collectives: NDArray[np.bool_] | bool
) -> dict[str, Floats]:
    """Exclusive times in ms. `steps` is in order, and `sums` has collectives of those alone."""
    parts = {name: floats(steps[f"{name}_ns"]) / NS_PER_MS for name in PHASES}
    parts["host"] = floats(steps["step_ns"]) / NS_PER_MS - sum(parts.values())
    row = np.searchsorted(steps["step"].to_numpy(), sums["step"].to_numpy())

    def by_step_ms(values_ns: Floats) -> Floats:
        return np.bincount(row, values_ns, len(steps)) / NS_PER_MS * has_collectives

    total_ns, transfer_ns = floats(sums["total_ns"]), floats(sums["transfer_ns"])
    for name, ms in parts.items():
        inside_ms = by_step_ms(total_ns * (sums["phase"] == name).to_numpy())
        parts[name] = np.maximum(ms - inside_ms, 0)
    for name, ns in (("transfer", transfer_ns), ("rank_wait", total_ns - transfer_ns)):
        parts[name] = np.where(has_collectives, by_step_ms(ns), np.nan)
    return {name: parts[name] for name in BUDGET_PARTS}
