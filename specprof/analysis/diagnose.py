"""Which cause limits tok/s, or why none can be named."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import Enum, auto

from specprof.analysis.measure.budget import Budget
from specprof.analysis.predict.forecast import FEWEST_STEPS
from specprof.analysis.predict.pricing import Measurements, WhatIf
from specprof.analysis.references import WORTHWHILE_GAIN
from specprof.model.figure import Absent, Bound, unless_absent

HEALTHY, UNKNOWN = "healthy", "unknown"
LOSING_SPEEDUP = 0.95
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
    UNEXPLAINED_LOSS = auto()
    UNKNOWN_COLLECTIVES = auto()
    MAY_BE_LAUNCH_BOUND = auto()  # the verify phase


@dataclass(frozen=True)
class Verdict:
    why_unknown: WhyUnknown | None
    leaders: list[str] = field(default_factory=list)  # the limit, and the causes near it
    worthwhile: list[str] = field(default_factory=list)  # the causes to act on, by falling gain
    is_losing: bool = False  # to plain decoding
    unmeasured_parts: list[str] = field(default_factory=list)  # of the step
    leaves_out_collectives: bool = False  # a limit is named, and they are all that is unmeasured
    is_provisional: bool = False  # and its gain is too small to be sure that they matter less

    @property
    def limit(self) -> str:
        """A cause, HEALTHY or UNKNOWN."""
        if self.leaders:
            return self.leaders[0]
        return UNKNOWN if self.why_unknown else HEALTHY


def diagnose(m: Measurements, ranked: Prices) -> Verdict:
    budget, baseline, steps = m.budget, unless_absent(m.baseline), steps_with_tokens(m.budget)
    # Of windows, counts alone can show that the proposer is the limit.
    counted_steps = 0 if m.seen.source.has_single_steps else m.seen.counts.seen_steps
    if max(steps, counted_steps) < FEWEST_STEPS:
        return Verdict(WhyUnknown.TOO_FEW_STEPS)
    is_slower = baseline is not None and baseline.speedup.value < LOSING_SPEEDUP
    is_losing = m.acceptance.speculating and is_slower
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
    return Verdict(
        why_unknown=None if leaders else why_unknown,
        leaders=leaders,
        worthwhile=list(worthwhile),
        is_losing=is_losing,
        unmeasured_parts=unmeasured,
        leaves_out_collectives=bool(leaders and lacks_only_collectives),
        is_provisional=bool(leaders and why_unknown),
    )


def steps_with_tokens(budget: Budget) -> int:
    return 0 if budget.tokens_per_s.value == 0 else budget.steps


def _why_unknown(
    m: Measurements, worthwhile: Prices, is_whole: bool, is_losing: bool
) -> WhyUnknown | None:
    firm, baseline = _best_firm(worthwhile), unless_absent(m.baseline)
    decisive = max(DECISIVE_GAIN, baseline.break_even.value if baseline else 0)
    if firm and firm.is_launch_bound:
        decisive = DECISIVE_IDLE_GAIN
    if not is_whole and not (firm and firm.gain.value >= decisive):
        return WhyUnknown.PART_NOT_MEASURED
    if worthwhile:
        return None if _is_near_best(firm, worthwhile) else WhyUnknown.ONLY_UPPER_BOUND
    if is_losing:
        return WhyUnknown.UNEXPLAINED_LOSS
    if m.budget.has_unknown_collectives:
        return WhyUnknown.UNKNOWN_COLLECTIVES
    return WhyUnknown.MAY_BE_LAUNCH_BOUND if "verify" in m.possibly_launch_bound else None


def _best_firm(prices: Prices) -> WhatIf | None:
    return next((each for each in prices.values() if each.gain.bound is not Bound.AT_MOST), None)


def _is_near_best(price: WhatIf | None, prices: Prices) -> bool:
    if price is None:
        return False
    return price.gain.value >= NEAR_LEADER * max(each.gain.value for each in prices.values())


def _leaders(prices: Prices) -> list[str]:
    """The best firm cause first, and then those near it."""
    if (best := _best_firm(prices)) is None:
        return []
    near = [c for c, price in prices.items() if price.gain.value >= NEAR_LEADER * best.gain.value]
    return sorted(near, key=lambda cause: prices[cause] is not best)


def _leaders_without_collectives(worthwhile: Prices, possibly_launch_bound: list[str]) -> list[str]:
    sound = {
        cause: price
        for cause, price in worthwhile.items()
        if cause in PRICED_WITHOUT_COLLECTIVES and PHASE_OF.get(cause) not in possibly_launch_bound
    }
    return _leaders(sound) if _is_near_best(_best_firm(sound), worthwhile) else []
