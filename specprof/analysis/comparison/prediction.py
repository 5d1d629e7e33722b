"""The forecast in A's report that fits what changed in B."""

from __future__ import annotations

import math
from dataclasses import dataclass

from specprof.analysis.comparison.like_load import LikeLoad, direction
from specprof.analysis.predict.pricing import WhatIf
from specprof.analysis.report import Report
from specprof.model.figure import Absent, Figure, Known, predicted, unless_absent

SPECULATION_OFF, SPECULATION_ON, DRAFT_LENGTH = "speculation-off", "speculation-on", "draft-length"
CAUSE_OF_PART = {
    "acceptance": "proposer",
    "draft": "draft-cost",
    "verify": "verify-cost",
    "transfer": "interconnect",
    "rank_wait": "rank-skew",
    "sample": "host",
    "host": "host",
}
LEAST_GAIN = 1.005  # less prints as 1.00x


@dataclass(frozen=True)
class Prediction:
    change: str  # one of the three above, or a what-if's cause
    ratio: Known  # of B's tok/s to A's


def find_prediction(a: Report, b: Report, like_load: LikeLoad | Absent) -> Prediction | None:
    """None also where no measured ratio could stand beside it."""
    if isinstance(like_load, Absent) or "acceptance" not in like_load.parts:
        return None
    if a.acceptance.speculating != b.acceptance.speculating:
        return _turned_off(a.speedup) if a.acceptance.speculating else _turned_on(b.speedup)
    before, after = a.facts.draft_depth, b.facts.draft_depth
    if before and after and before != after and a.facts.method == b.facts.method:
        return _at_draft_length(a, after)
    return _what_if(a, like_load)


def _turned_off(speedup: Figure) -> Prediction | None:
    if not speedup.value:
        return None
    low, high = speedup.interval or (0, 0)
    ends = (1 / high, 1 / low) if low > 0 else None
    return Prediction(SPECULATION_OFF, predicted(1 / speedup.value).within(ends))


def _turned_on(speedup: Figure) -> Prediction | None:
    """A plain run forecasts nothing, so this is from B's own steps without a draft."""
    if not speedup.value:
        return None
    return Prediction(SPECULATION_ON, predicted(speedup.value).within(speedup.interval))


def _at_draft_length(a: Report, k: int) -> Prediction | None:
    lengths = unless_absent(a.draft_lengths)
    gains = (row.gain for row in (lengths.rows if lengths else ()) if row.k == k)
    return next((Prediction(DRAFT_LENGTH, gain) for gain in gains), None)


def _what_if(a: Report, like_load: LikeLoad) -> Prediction | None:
    parts = like_load.parts
    name = max(parts, key=lambda part: abs(math.log(parts[part].value)))
    if direction(parts[name]) < 1 or name not in CAUSE_OF_PART:  # what-ifs are all improvements
        return None
    price = a.what_if[CAUSE_OF_PART[name]]
    if not isinstance(price, WhatIf) or price.gain.value < LEAST_GAIN:
        return None
    return Prediction(CAUSE_OF_PART[name], price.gain)
