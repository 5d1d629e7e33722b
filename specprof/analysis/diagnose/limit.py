"""Which of the causes that have a price limits tok/s, or why none can be named."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from specprof.analysis.diagnose.doubts import is_erratic
from specprof.analysis.predict.pricing import Measurements, WhatIf
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.model.figure import Absent, Bound, unless_absent

NOTICEABLE_GAIN = 1.05  # enough where speculation loses
DECISIVE_GAIN = 2.0  # enough to name a cause although another part is not measured
DECISIVE_IDLE_GAIN = 1.5  # likewise where the GPU idles: no other cure would make it busy
NEAR_LEADER = 0.8
PRICED_WITHOUT_COLLECTIVES = ("proposer", "host", "draft-length", "draft-cost")
PHASE_OF = {"draft-cost": "draft", "verify-cost": "verify"}
Prices = dict[str, WhatIf]  # by falling gain


class WhyUnknown(Enum):
    TOO_FEW_STEPS = auto()
    PART_NOT_MEASURED = auto()
    ONLY_UPPER_BOUND = auto()  # the largest gain is
    TOO_NOISY = auto()
    UNEXPLAINED_LOSS = auto()  # or want of a gain
    DRIFTED = auto()  # the baseline
    UNKNOWN_COLLECTIVES = auto()
    MAY_BE_LAUNCH_BOUND = auto()  # the verify phase


@dataclass(frozen=True)
class PricedLimit:
    why_unknown: WhyUnknown | None
    leaders: list[str] = field(default_factory=list)  # the limit, and the causes near it
    worthwhile: list[str] = field(default_factory=list)  # the causes to act on, by falling gain
    unmeasured_parts: list[str] = field(default_factory=list)  # of the step
    leaves_out_collectives: bool = False  # a limit is named, and they are all that is unmeasured
    is_provisional: bool = False  # and its gain is too small to be sure that they matter less


def choose_limit(m: Measurements, ranked: Prices, is_losing: bool) -> PricedLimit:
    budget = m.budget
    worthwhile = {
        cause: price
        for at, (cause, price) in enumerate(ranked.items())
        if price.gain.value >= (NOTICEABLE_GAIN if is_losing and at == 0 else WORTHWHILE_GAIN)
    }
    # Phases that an engine printed give no shares while the step is not timed.
    unmeasured = [
        part for part, ms in budget.parts_ms.items() if isinstance(ms, Absent) or not budget.steps
    ]
    is_whole = m.acceptance.is_measured and not unmeasured
    is_decisive = any(p.is_firm and p.least_gain >= DECISIVE_GAIN for p in worthwhile.values())
    if is_whole and is_erratic(m) and not is_decisive:
        return PricedLimit(WhyUnknown.TOO_NOISY)
    why_unknown = _why_unknown(m, worthwhile, is_whole, is_losing)
    leaders = [] if why_unknown else _leaders(worthwhile)
    lacks_only_collectives = (
        m.acceptance.is_measured
        and m.timed.is_on_gpu
        and unmeasured in (["transfer", "rank_wait"], ["rank_wait"])
    )
    # Kernels that were traced and not recognised need a closer look first.
    if why_unknown and lacks_only_collectives and m.timed.tracing is None:
        leaders = _leaders_without_collectives(worthwhile, m.possibly_launch_bound)
    return PricedLimit(
        why_unknown=None if leaders else why_unknown,
        leaders=leaders,
        worthwhile=list(worthwhile),
        unmeasured_parts=unmeasured,
        leaves_out_collectives=bool(leaders and lacks_only_collectives),
        is_provisional=bool(leaders and why_unknown),
    )


def _why_unknown(
    m: Measurements, worthwhile: Prices, is_whole: bool, is_losing: bool
) -> WhyUnknown | None:
    firm, baseline = _best_firm(worthwhile), unless_absent(m.baseline)
    decisive = max(DECISIVE_GAIN, (baseline.break_even.value or 0) if baseline else 0)
    if firm and firm.is_launch_bound:
        decisive = DECISIVE_IDLE_GAIN
    if m.timed.is_from_link_table and firm is worthwhile.get("interconnect"):
        decisive = DECISIVE_GAIN  # it then takes half of the step, so no other part is larger
    if not is_whole and not (firm and firm.gain.value >= decisive):
        return WhyUnknown.PART_NOT_MEASURED
    if _is_near_best(firm, worthwhile):
        return None
    if largest := next(iter(worthwhile.values()), None):
        is_bound = largest.gain.bound is Bound.AT_MOST
        return WhyUnknown.ONLY_UPPER_BOUND if is_bound else WhyUnknown.TOO_NOISY
    if is_losing:
        return WhyUnknown.UNEXPLAINED_LOSS
    if m.budget.has_unknown_collectives:
        return WhyUnknown.UNKNOWN_COLLECTIVES
    return WhyUnknown.MAY_BE_LAUNCH_BOUND if "verify" in m.possibly_launch_bound else None


def _best_firm(prices: Prices) -> WhatIf | None:
    return next((each for each in prices.values() if each.is_firm), None)


def _is_near_best(price: WhatIf | None, prices: Prices) -> bool:
    if price is None:
        return False
    return price.gain.value >= NEAR_LEADER * max(each.gain.value for each in prices.values())


def _leaders(prices: Prices) -> list[str]:
    """The best firm cause, and then the firm ones near it."""
    firm = {cause: price for cause, price in prices.items() if price.is_firm}
    return [cause for cause, price in firm.items() if _is_near_best(price, firm)]


def _leaders_without_collectives(worthwhile: Prices, possibly_launch_bound: list[str]) -> list[str]:
    sound = {
        cause: price
        for cause, price in worthwhile.items()
        if cause in PRICED_WITHOUT_COLLECTIVES and PHASE_OF.get(cause) not in possibly_launch_bound
    }
    return _leaders(sound) if _is_near_best(_best_firm(sound), worthwhile) else []
