"""A what-if's price, and the measurements that it is worked out from."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.against_plain.baseline import Baseline
from specprof.analysis.measure.against_plain.loads import AtLoad
from specprof.analysis.measure.breakdown import Breakdown
from specprof.analysis.measure.budget import Budget, SampledBudget, sample_budget
from specprof.analysis.measure.machine.cpu import CpuUse
from specprof.analysis.measure.parallel.ranks import Ranks
from specprof.analysis.measure.warm_up import WarmUp, once_warm
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import TimedSteps, load_cells
from specprof.analysis.predict.lengths.from_today import DraftLengths
from specprof.analysis.references import WORTHWHILE_GAIN, References
from specprof.analysis.resampling import Sampled
from specprof.model.figure import Absent, Bound, Figure, Known, predicted

FULL_COVERAGE = 0.9
NOTICEABLE_SHARE = 0.01  # of the step; less is left out of the evidence


@dataclass(frozen=True)
class WhatIf:
    gain: Known  # of a lower bound, the interval has the other end where one is known
    todays_tokens_per_s: Figure
    # The figures that it rests on, by name, where no other part of a report has them.
    basis: dict[str, Known] = field(default_factory=dict)
    is_launch_bound: bool = False  # most of the gain is idle time inside the phases
    is_for_want_of_cores: bool = False  # all of it is the wait for one

    @property
    def tokens_per_s(self) -> Figure:
        return self.gain * self.todays_tokens_per_s

    @property
    def least_gain(self) -> float:
        return self.gain.interval[0] if self.gain.interval else self.gain.value

    @property
    def is_firm(self) -> bool:
        """There surely is some gain."""
        return self.gain.bound is not Bound.AT_MOST and self.least_gain > 1

    def based_on(self, **figures: Known) -> WhatIf:
        return replace(self, basis=self.basis | figures)

    def at_least(self, is_bound: bool = True) -> WhatIf:
        return replace(self, gain=self.gain.bounded(Bound.AT_LEAST)) if is_bound else self

    def spanning(self, *others: WhatIf) -> WhatIf:
        """With an interval that also holds theirs."""
        if self.gain.interval is None:
            return self
        gains = [price.gain for price in (self, *others)]
        ends = [end for gain in gains for end in gain.interval or [gain.value]]
        return replace(self, gain=self.gain.within((min(ends), max(ends))))


@dataclass(frozen=True)
class Measurements:
    seen: Observations
    plain_seen: Observations | None  # the baseline's own recording, if it has one
    acceptance: Acceptance
    budget: Budget
    baseline: Baseline | Absent  # against the warm steps, where there is a warm-up
    references: References
    possibly_launch_bound: list[str]
    draft_lengths: DraftLengths | Absent
    breakdown: Breakdown | Absent
    by_load: list[AtLoad]
    warm_up: WarmUp | None
    ranks: Ranks
    cpu: CpuUse | Absent

    @property
    def timed(self) -> TimedSteps:
        return self.seen.timed

    @property
    def least_depth(self) -> int:
        """The draft's depth if that is stated, or what the acceptance shows of it, or 0."""
        return self.acceptance.draft_depth or self.seen.counts.least_depth or 0

    @property
    def starved_share(self) -> float:
        """Of the step, in which the server had no core. 0 where that is too little to count."""
        if isinstance(self.cpu, Absent) or not self.cpu.is_starved:
            return 0.0
        return self.cpu.waited_share.value

    @property
    def step_ms(self) -> float:
        return float(self.sampled.step_ms[0])

    @property
    def warm(self) -> Measurements:
        """With only the warm steps timed."""
        return replace(self, seen=once_warm(self.seen, self.warm_up)) if self.warm_up else self

    @cached_property
    def sampled(self) -> SampledBudget:
        return sample_budget(self.timed)

    @cached_property
    def drafted_step_ms(self) -> tuple[Sampled, bool]:
        """If every step had a draft; and whether enough of them show what that costs."""
        # Compare at like load: large batches nearly always hold a draft, and small ones may not.
        steps = self.timed.steps
        if not self.seen.source.has_single_steps:  # so those with a draft are mixed with the rest
            return self.sampled.step_ms, self._always_drafts
        with_draft = load_cells(steps).assign(ns=steps["step_ns"].where(steps["drafts"] > 0))
        like_ns = with_draft.groupby(["batch", "context"])["ns"].transform("mean")
        drafted_ns = with_draft["ns"].fillna(like_ns).fillna(steps["step_ns"])
        return self.timed.mean_ms(steps, drafted_ns), bool(like_ns.isna().mean() <= 0.5)

    @property
    def _always_drafts(self) -> bool:
        """Of a source of windows. A padded draft costs what a real one does."""
        length, tokens = self.acceptance.accept_length, self.acceptance.tokens_per_step
        if length.value is None or tokens.value is None or length.bound:
            return self.seen.facts.traits.lookup is None
        return tokens.value - 1 >= FULL_COVERAGE * (length.value - 1)

    def priced(self, gain: Sampled | float, bound: Bound | None = None) -> WhatIf:
        gains = np.maximum(gain, np.ones_like(self.sampled.step_ms))
        ends = self.timed.blocks.interval(gains, least=1, size=gains[0] - 1)
        figure = predicted(float(gains[0])).within(ends)
        return WhatIf(figure.bounded(bound), self.budget.tokens_per_s)

    def saving(self, saved_ms: Sampled | float, bound: Bound | None = None) -> WhatIf:
        step_ms = self.sampled.step_ms
        return self.priced(step_ms / np.maximum(step_ms - saved_ms, step_ms / 1000), bound)

    def saving_despite(self, saved_ms: Sampled, doubted_ms: Sampled) -> WhatIf:
        """A lower bound if the gain is worthwhile without the doubted time; else an upper one."""
        whole, sure = self.saving(saved_ms, Bound.AT_MOST), self.saving(saved_ms - doubted_ms)
        if sure.gain.value < WORTHWHILE_GAIN:
            return whole
        return sure.spanning(whole).at_least().based_on(allowed_ms=predicted(float(doubted_ms[0])))

    def launch_wait_ms(self, phase: str | None = None) -> Sampled:
        """The rank wait that is due to another rank's launch gaps, in that phase or in all."""
        sums = self.timed.collective_sums
        if "launch_wait_ns" not in sums or "rank_wait" not in self.sampled.parts_ms:
            return 0 * self.sampled.step_ms
        sums = sums if phase is None else sums[sums["phase"] == phase]
        return self.timed.mean_ms(sums, sums["launch_wait_ns"])


def by_falling_gain(what_if: dict[str, WhatIf | Absent]) -> dict[str, WhatIf]:
    priced = [(cause, price) for cause, price in what_if.items() if isinstance(price, WhatIf)]
    return dict(sorted(priced, key=lambda item: -item[1].gain.value))


def is_worthwhile(price: WhatIf | Absent) -> bool:
    return isinstance(price, WhatIf) and price.gain.value >= WORTHWHILE_GAIN
