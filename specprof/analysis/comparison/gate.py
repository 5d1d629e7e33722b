"""Whether B is surely under some multiple of A's tok/s."""

from __future__ import annotations

from dataclasses import dataclass

from specprof.analysis.comparison.like_load import LikeLoad, SharedLoad, ends
from specprof.analysis.measure.against_plain.loads import CLEAR_LOSS
from specprof.model.figure import Absent, Known
from specprof.model.reasons import Why


@dataclass(frozen=True)
class Gate:
    least_ratio: float
    fails: bool
    ratio: Known  # that decided it
    load: SharedLoad | None = None  # where the whole would pass, and this one fails


def decide_gate(like_load: LikeLoad | Absent, least_ratio: float) -> Gate | Absent:
    if isinstance(like_load, Absent):
        return like_load
    if "acceptance" not in like_load.parts:  # a slower step may give more tokens
        return Absent(Why.EITHER_LACKS_TOKENS())
    if ends(like_load.ratio)[1] < least_ratio:
        return Gate(least_ratio, True, like_load.ratio)
    judged = (load for load in like_load.by_load if load.is_well_measured)
    worst = min(judged, key=lambda load: ends(load.ratio)[1], default=None)
    if worst and ends(worst.ratio)[1] < CLEAR_LOSS * least_ratio:
        return Gate(least_ratio, True, worst.ratio, worst)
    return Gate(least_ratio, False, like_load.ratio)
