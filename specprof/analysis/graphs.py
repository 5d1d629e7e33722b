"""How the steps reached the GPU, and which phases may have waited for their own launches."""

from __future__ import annotations

from specprof.analysis.kernels import Kernels
from specprof.analysis.timed import Timed

EAGER_SHARE = 0.1  # of the decode steps; fewer move a phase's mean too little to name it


def graph_modes(timed: Timed) -> dict[str, float] | None:
    """Each mode's share of the timed decode steps."""
    counts = timed.steps["graph_mode"].value_counts()
    total = int(counts.sum())
    return {str(mode): int(n) / total for mode, n in counts.items() if n} or None


def possibly_launch_bound(timed: Timed, kernels: Kernels | None) -> list[str]:
    """CUDA events count the idle time inside an eager phase, and only a burst tells it apart."""
    steps = timed.steps
    is_eager = {
        "draft": (steps["draft_replays"] == 0) & (steps["draft_ns"] > 0),
        "verify": steps["graph_mode"] == "eager",
    }
    by_class = kernels and kernels.by_class
    known = by_class.idle_ms if by_class and by_class.step_kind == "decode" else {}
    return [
        phase
        for phase, eager in is_eager.items()
        if phase in timed.measured
        and phase not in known
        and (eager & (steps["clock"] == "device")).sum() > EAGER_SHARE * len(steps)
    ]
