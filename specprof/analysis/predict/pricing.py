"""A what-if's price, and the measurements that it is worked out from."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from specprof.analysis.measure.acceptance import Acceptance
from specprof.analysis.measure.baseline import Baseline
from specprof.analysis.measure.budget import Budget, SampledBudget, sample_budget
from specprof.analysis.observe.timed import Timed, load_cells
from specprof.analysis.predict.forecast import DraftLength
from specprof.analysis.references import WORTHWHILE_GAIN, References
from specprof.analysis.resampling import Interval, Sampled

FULL_COVERAGE = 0.9
NOTICEABLE_SHARE = 0.01  # of the step; less is left out of the evidence


@dataclass(frozen=True)
class WhatIf:
    """Always an estimate."""

    gain: float
    tokens_per_s: float | None
    assumption: str
    evidence: str
    is_upper_bound: bool = False
    interval: Interval | None = None  # of the gain
    is_lower_bound: bool = False  # `interval` has the other end, where one is known
    is_launch_bound: bool = False  # most of the gain is idle time inside the phases

    @property
    def bound(self) -> str:
        return "at most " if self.is_upper_bound else "at least " * self.is_lower_bound

    def spanning(self, *others: WhatIf) -> WhatIf:
        """With an interval that also holds theirs."""
        if self.interval is None:
            return self
        ends = [end for price in (self, *others) for end in price.interval or [price.gain]]
        return replace(self, interval=(min(ends), max(ends)))


@dataclass(frozen=True)
class Measurements:
    acceptance: Acceptance
    timed: Timed
    budget: Budget
    baseline: Baseline | None
    references: References
    possibly_launch_bound: list[str]
    draft_lengths: list[DraftLength] | None = None

    @cached_property
    def sampled(self) -> SampledBudget:
        return sample_budget(self.timed)

    @cached_property
    def drafted_step_ms(self) -> tuple[Sampled, bool]:
        """If every step had a draft; and whether enough of them show what that costs."""
        # Compare at like load: large batches nearly always hold a draft, and small ones may not.
        steps = self.timed.steps
        if self.timed.windows is not None:  # which mix steps with a draft and without
            return self.sampled.step_ms, (self.acceptance.coverage or 0) > FULL_COVERAGE
        with_draft = load_cells(steps).assign(ns=steps["step_ns"].where(steps["drafts"] > 0))
        like_ns = with_draft.groupby(["batch", "context"])["ns"].transform("mean")
        drafted_ns = with_draft["ns"].fillna(like_ns).fillna(steps["step_ns"])
        return self.timed.mean_ms(steps, drafted_ns), bool(like_ns.isna().mean() <= 0.5)

    def priced(
        self, gain: Sampled | float, assumption: str, evidence: str, bound: bool = False
    ) -> WhatIf:
        gains = np.maximum(gain, np.ones_like(self.sampled.step_ms))
        value, today = float(gains[0]), self.budget.tokens_per_s
        interval = self.timed.blocks.interval(gains, least=1)
        return WhatIf(value, today and value * today, assumption, evidence, bound, interval)

    def saving(
        self, saved_ms: Sampled | float, assumption: str, evidence: str, bound: bool = False
    ) -> WhatIf:
        step_ms = self.sampled.step_ms
        left_ms = np.maximum(step_ms - saved_ms, step_ms / 1000)
        return self.priced(step_ms / left_ms, assumption, evidence, bound)

    def saving_despite(
        self, saved_ms: Sampled, doubted_ms: Sampled, assumption: str, evidence: str, doubt: str
    ) -> WhatIf:
        """A lower bound if the gain is worthwhile without the doubted time; else an upper one."""
        whole = self.saving(saved_ms, assumption, evidence, bound=True)
        sure = self.saving(saved_ms - doubted_ms, assumption, f"{evidence}; {doubt}")
        if sure.gain < WORTHWHILE_GAIN:
            return whole
        return replace(sure.spanning(whole), is_lower_bound=True)

    def launch_wait_ms(self, phase: str | None = None) -> Sampled:
        """The rank wait that is due to another rank's launch gaps, in that phase or in all."""
        sums = self.timed.collective_sums
        if "launch_wait_ns" not in sums or "rank_wait" not in self.sampled.parts_ms:
            return 0 * self.sampled.step_ms
        sums = sums if phase is None else sums[sums["phase"] == phase]
        return self.timed.mean_ms(sums, sums["launch_wait_ns"])

    def share(self, part_ms: float, part: str = "") -> str:
        return f"{self.amount(part_ms, part)} of a {self.budget.step_ms:.2f} ms step"

    def amount(self, part_ms: float, part: str) -> str:
        bound = ""
        if part == "transfer" and self.budget.transfer_is_lower_bound:
            bound = "at least "
        elif (part == "transfer" and self.budget.transfer_is_upper_bound) or (
            part == "rank_wait" and self.budget.rank_wait_is_upper_bound
        ):
            bound = "at most "
        estimated = "an estimated " if part in self.budget.estimated_parts else ""
        return f"{bound}{estimated}{part_ms:.2f} ms"

    def doubt(self, phase: str) -> str:
        is_doubted = phase in self.possibly_launch_bound
        return "; it has no full CUDA graph, so may be launch-bound" if is_doubted else ""

    def without_idle(self, phase: str) -> str:
        idle_ms = (self.budget.idle_ms or {}).get(phase, 0)
        if idle_ms < NOTICEABLE_SHARE * self.budget.step_ms:
            return ""
        return f"; its idle time, {self.idle_amount(idle_ms)}, is priced under host"

    def idle_amount(self, ms: float) -> str:
        return f"an estimated {ms:.2f} ms" if self.budget.idle_estimated_from else f"{ms:.2f} ms"
