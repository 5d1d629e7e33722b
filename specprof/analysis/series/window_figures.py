"""The figures of each window on its own, for an export. It needs no pandas."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from specprof.model.facts import Facts
from specprof.model.figure import Column
from specprof.model.reasons import Reason, Why
from specprof.model.tables import Columns
from specprof.records import ABSENT

Values = NDArray[np.float64]  # NaN is absent


def window_figures(windows: Columns, facts: Facts) -> dict[str, Column]:
    def of(name: str) -> Values:
        return np.where(windows[name] > ABSENT, windows[name], np.nan)

    def either(first: Values, second: Values) -> Values:
        return np.where(np.isfinite(first), first, second)

    def origin(*json_keys: str) -> Reason | None:
        said = [facts.estimated[key] for key in json_keys if key in facts.estimated]
        return Why.STATED(said[0]) if said else None

    with np.errstate(all="ignore"):
        printed = of("accept_length_ppm") / 1e6
        length = either(1 + of("accepted") / of("drafts"), printed)
        per_request = 1 + of("accepted") / of("request_steps")
        counted = of("delivered") / of("steps")
        by_load = of("running") * either(per_request, printed)
        rate = 1e9 * either(counted, by_load) / of("step_ns")
    rate_origin, is_timed = origin("step_ms", "delivered", "tokens_per_s"), np.isfinite(rate)
    if (is_timed & ~np.isfinite(counted)).any():
        rate_origin = Why.RUNNING_REQUESTS()
    elif (is_timed & (windows["holds_prefill"] == 1)).any():
        rate_origin = Why.HOLDS_PREFILL()
    return {
        "tokens_per_s": Column(rate, rate_origin),
        "accepted": Column(of("accepted"), origin("counts.accepted", "counts")),
        "drafted": Column(of("drafted"), origin("counts.drafted", "counts")),
        "accept_length": Column(length, origin("counts.drafts", "counts")),
        "tokens_per_step": Column(per_request, origin("tokens_per_step", "counts.request_steps")),
        "step_ms": Column(of("step_ns") / 1e6, origin("step_ms")),
        "draft_ms": Column(of("draft_ns") / 1e6, origin("phase_ms.draft")),
        "verify_ms": Column(of("verify_ns") / 1e6, origin("phase_ms.verify")),
        "running": Column(of("running"), None),
        "waiting": Column(of("waiting"), None),
        "kv_percent": Column(of("kv_permille") / 10, None),
    }
