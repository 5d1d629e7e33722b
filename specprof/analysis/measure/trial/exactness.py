"""Why an arm ran slower than a server that was started at its length would."""

from __future__ import annotations

from enum import Enum, auto

from specprof.analysis.measure.trial.sampling import SampledArm
from specprof.analysis.observe.timed import EAGER_SHARE
from specprof.model.facts import Facts

UNSHORTENED_DRAFTING = 0.9  # of the own length's. A shorter arm has at most 2/3 of its passes
NOTICEABLE_DRAFTING = 0.05  # of a step


class Handicap(Enum):
    LOST_GRAPH = auto()
    PADDED = auto()  # to the shape of a graph for another length
    DRAFTED_IN_FULL = auto()  # and the extra tokens were thrown away


def handicap_of(arm: SampledArm, own: SampledArm, facts: Facts) -> Handicap | None:
    if arm is own:
        return None
    # Plain decoding has a full graph even where the attention backend has none for drafts.
    is_plain_in_pieces = not arm.length and _share(arm, "piecewise") > EAGER_SHARE
    if (
        _share(own, "full") - _share(arm, "full") > EAGER_SHARE
        or _share(arm, "eager") - _share(own, "eager") > EAGER_SHARE
        or is_plain_in_pieces
    ):
        return Handicap.LOST_GRAPH
    if arm.steps["lacks_graph"].mean() > EAGER_SHARE:
        return Handicap.PADDED
    if arm.length and facts.traits.drafts_token_by_token and _drafts_as_long(arm, own):
        return Handicap.DRAFTED_IN_FULL
    return None


def _share(arm: SampledArm, graph_mode: str) -> float:
    return float((arm.steps["graph_mode"] == graph_mode).mean())


def _drafts_as_long(arm: SampledArm, own: SampledArm) -> bool:
    if arm.draft_ms is None or own.draft_ms is None:
        return False
    least_ms = max(UNSHORTENED_DRAFTING * own.draft_ms[0], NOTICEABLE_DRAFTING * arm.step_ms[0])
    return bool(arm.draft_ms[0] > least_ms)
