"""Traced and estimated times, cut to what each step's own phases can hold."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
import pandas as pd

from specprof.analysis.arrays import Floats, floats
from specprof.analysis.observe.timed import PHASES, TimedSteps
from specprof.analysis.observe.traced_steps import positions


def fitted(
    timed: TimedSteps, sums: pd.DataFrame, kernels: pd.DataFrame | None = None
) -> TimedSteps:
    """So that no part is negative. `kernels` has the columns of `kernel_times`, for each step.

    Tracing inflates idle time and waiting most, so they give way first, in that order.
    """
    steps = timed.steps
    phases = [name for name in PHASES if name in timed.measured]
    # Each of these tables has a row for each step. Its first column is the time outside the phases.
    room_ns = np.column_stack([floats(steps[f"{name}_ns"]) for name in ("step", *phases)])
    room_ns[:, 0] = np.maximum(room_ns[:, 0] - room_ns[:, 1:].sum(axis=1), 0)
    compute_ns = np.zeros_like(room_ns)
    rows, columns = positions(steps, sums), np.zeros(len(sums), np.intp)
    for column, name in enumerate(phases, 1):
        columns[(sums["phase"] == name).to_numpy()] = column
        if kernels is not None:
            compute_ns[:, column] = kernels[f"{name}_compute_ns"]
    cells = rows * room_ns.shape[1] + columns

    def table(values_ns: Floats) -> Floats:
        return np.bincount(cells, values_ns, room_ns.size).astype(float).reshape(room_ns.shape)

    def cut(values_ns: Floats, most_ns: Floats, claimed_ns: Floats) -> Floats:
        share = np.minimum(most_ns / np.maximum(claimed_ns, 1), 1)
        return np.asarray(np.floor(values_ns * share.ravel()[cells]))

    transfer_ns = floats(sums["transfer_ns"])
    wait_ns = np.maximum(floats(sums["total_ns"]) - transfer_ns, 0)
    needed_ns = table(transfer_ns) + compute_ns
    transfer_ns = cut(transfer_ns, room_ns, needed_ns)
    spare_ns = np.maximum(room_ns - needed_ns, 0)
    wait_ns = cut(wait_ns, spare_ns, table(wait_ns))
    sums = sums.assign(transfer_ns=transfer_ns, total_ns=transfer_ns + wait_ns)
    if kernels is None:
        return replace(timed, collective_sums=sums)

    waits_ns = table(wait_ns)
    spare_ns -= waits_ns
    times = {
        f"{name}_idle_ns": np.minimum(floats(kernels[f"{name}_idle_ns"]), spare_ns[:, column])
        for column, name in enumerate(phases, 1)
    }
    if phases == list(PHASES):
        times["host_busy_ns"] = np.minimum(floats(kernels["host_busy_ns"]), spare_ns[:, 0])
    launch_share = floats(kernels["launch_wait_ns"]) / np.maximum(waits_ns.sum(axis=1), 1)
    sums["launch_wait_ns"] = wait_ns * np.minimum(launch_share, 1)[rows]
    return replace(timed, steps=steps.assign(**times), collective_sums=sums)
