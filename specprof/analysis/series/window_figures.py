"""The figures of each window on its own, for an export. They have the marks of the report's."""

from __future__ import annotations

import numpy as np

from specprof.analysis.measure.runs import RunSummary
from specprof.analysis.observe.timed import NS_PER_MS
from specprof.analysis.observe.window_values import Values, window_values
from specprof.model.figure import Column, Figure, Known
from specprof.model.reasons import Why
from specprof.model.tables import Columns
from specprof.model.time_range import NS_PER_S
from specprof.records import ABSENT


def window_figures(windows: Columns, run: RunSummary) -> dict[str, Column]:
    """A figure that the report lacks for the run is left out."""

    def of(name: str) -> Values:
        return np.where(windows[name] > ABSENT, windows[name], np.nan)

    own, counts, budget = window_values(of), run.acceptance, run.budget
    with np.errstate(all="ignore"):
        rate = NS_PER_S * own["delivered_a_step"] / of("step_ns")
    beside_whole: dict[str, tuple[Values, Figure]] = {
        "tokens_per_s": (rate, budget.tokens_per_s),
        "accepted": (of("accepted"), counts.accepted),
        "drafted": (of("drafted"), counts.drafted),
        "accept_length": (own["accept_length"], counts.accept_length),
        "tokens_per_step": (own["tokens_per_step"], counts.tokens_per_step),
        "step_ms": (of("step_ns") / NS_PER_MS, budget.step_ms),
        "draft_ms": (of("draft_ns") / NS_PER_MS, budget.phase_ms["draft"]),
        "verify_ms": (of("verify_ns") / NS_PER_MS, budget.phase_ms["verify"]),
    }
    # The report's times leave out the windows that hold prefill, where it has others.
    holds_prefill = (of("step_ns") > 0) & (windows["holds_prefill"] == 1)
    of_prefill = dict.fromkeys(("tokens_per_s", "step_ms"), Why.HOLDS_PREFILL())
    origins = of_prefill if holds_prefill.any() else {}
    return {
        **{
            name: Column(values, whole.estimated_from or origins.get(name))
            for name, (values, whole) in beside_whole.items()
            if isinstance(whole, Known)
        },
        "running": Column(of("running"), None),
        "waiting": Column(of("waiting"), None),
        "kv_percent": Column(of("kv_permille") / 10, None),
    }
