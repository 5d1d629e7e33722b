"""The figures of each window on its own, for an export. It needs no pandas."""

from __future__ import annotations

import numpy as np

from specprof.analysis.observe.window_values import Values, window_values
from specprof.model.facts import Facts
from specprof.model.figure import Column
from specprof.model.reasons import Reason, Why
from specprof.model.tables import Columns
from specprof.records import ABSENT


def window_figures(windows: Columns, facts: Facts) -> dict[str, Column]:
    def of(name: str) -> Values:
        return np.where(windows[name] > ABSENT, windows[name], np.nan)

    def origin(*json_keys: str) -> Reason | None:
        said = [facts.estimated[key] for key in json_keys if key in facts.estimated]
        return Why.STATED(said[0]) if said else None

    own = window_values(of)
    with np.errstate(all="ignore"):
        rate = 1e9 * own["delivered_a_step"] / of("step_ns")
    rate_origin = origin("step_ms", "delivered", "tokens_per_step", "tokens_per_s")
    is_timed = np.isfinite(rate)
    if (is_timed & np.isnan(of("steps"))).any():
        rate_origin = Why.RUNNING_REQUESTS()
    elif (is_timed & (windows["holds_prefill"] == 1)).any():
        rate_origin = Why.HOLDS_PREFILL()
    return {
        "tokens_per_s": Column(rate, rate_origin),
        "accepted": Column(of("accepted"), origin("counts.accepted", "counts")),
        "drafted": Column(of("drafted"), origin("counts.drafted", "counts")),
        "accept_length": Column(
            own["accept_length"], origin("accept_length", "counts.drafts", "counts")
        ),
        "tokens_per_step": Column(
            own["tokens_per_step"], origin("tokens_per_step", "counts.request_steps", "counts")
        ),
        "step_ms": Column(of("step_ns") / 1e6, origin("step_ms")),
        "draft_ms": Column(of("draft_ns") / 1e6, origin("phase_ms.draft")),
        "verify_ms": Column(of("verify_ns") / 1e6, origin("phase_ms.verify")),
        "running": Column(of("running"), None),
        "waiting": Column(of("waiting"), None),
        "kv_percent": Column(of("kv_permille") / 10, None),
    }
