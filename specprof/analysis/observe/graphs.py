"""How the steps reached the GPU, and which phases may have waited for their own launches."""

from __future__ import annotations

import math

import pandas as pd

from specprof.analysis.observe.timed import TimedSteps
from specprof.model.facts import Facts

EAGER_SHARE = 0.1  # of the decode steps; fewer move a phase's mean too little to name it


def graph_modes(timed: TimedSteps) -> dict[str, float] | None:
    """Each mode's share of the timed decode steps. None for a server that tells of no graphs."""
    counts = timed.steps["graph_mode"].value_counts()
    total = int(counts.sum())
    return {str(mode): int(n) / total for mode, n in counts.items() if n} or None


def lacks_full_graph(steps: pd.DataFrame, facts: Facts) -> dict[str, pd.Series]:
    """For draft and verify, the steps that are known to have run it eagerly or in pieces."""
    # A whole drafter replays at most a graph for each position, and perhaps one to catch up.
    most_replays = (facts.draft_depth or math.inf) + facts.traits.catch_up_graphs
    replays = steps["draft_replays"].astype(float)
    has_kernels = (steps["draft_ns"].astype(float) > 0) & (not facts.traits.drafts_on_host)
    is_piecewise = (replays > most_replays) | (steps["graph_mode"] == "piecewise")
    return {
        "draft": has_kernels & ((replays == 0) | is_piecewise),
        "verify": steps["graph_mode"].isin(["eager", "piecewise"]),
    }


def possibly_launch_bound(timed: TimedSteps, facts: Facts) -> list[str]:
    """CUDA events count the idle time inside such a phase, and only kernels tell it apart."""
    steps, phases = timed.steps, []
    for phase, is_lacking in lacks_full_graph(steps, facts).items():
        is_doubted = is_lacking & (steps["clock"] == "device")
        if f"{phase}_idle_ns" in steps:
            is_doubted &= steps[f"{phase}_idle_ns"].isna()
        if phase in timed.measured and is_doubted.sum() > EAGER_SHARE * len(steps):
            phases.append(phase)
    return phases
