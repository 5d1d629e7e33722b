"""What follows from each window's own counts, for the report and the export alike. No pandas."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

PPM = 1e6
Values = NDArray[np.float64]  # NaN is absent


def window_values(column: Callable[[str], Values]) -> dict[str, Values]:
    """`weight` is the request steps, counted or assumed. The batch and tokens are a step's."""

    def ratio(above: str, below: str) -> Values:
        return column(above) / np.where(column(below) > 0, column(below), np.nan)

    weight = _either(column("request_steps"), column("assumed_request_steps"))
    printed = column("accept_length_ppm") / PPM
    counted = 1 + ratio("accepted", "request_steps")
    tokens = _either(counted, np.where(np.isnan(weight), np.nan, printed))
    tokens = np.where(column("accepted") == 0, 1.0, tokens)
    running = np.where(column("running") > 0, column("running"), np.nan)
    batch = np.maximum(_either(ratio("request_steps", "steps"), running), 1)
    each_gets = _either(column("delivered") / np.where(weight > 0, weight, np.nan), tokens)
    return {
        "weight": weight,
        "batch": batch,
        "tokens_per_step": tokens,
        "accept_length": _either(1 + ratio("accepted", "drafts"), printed),
        "delivered_a_step": batch * each_gets,
    }


def _either(first: Values, second: Values) -> Values:
    return np.where(np.isnan(first), second, first)
