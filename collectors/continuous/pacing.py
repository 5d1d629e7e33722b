"""How many steps to trace, so that tracing takes 1% of the throughput."""

from __future__ import annotations

import math

from specprof.collectors.continuous.slowdown import PacedStep, Slowdown
from specprof.collectors.probe.tap.sums import WINDOW_STEPS

BUDGET = 0.01
STEPS_AHEAD = 40  # untraced, to compare with
FIRST_SHARE, FIRST_TRACED_STEPS = 0.2, 120  # until the slowdown is measured,
UNMEASURED_SHARE = 0.02  # and from then on if it still is not
# Where every step is traced, a few must now and then be left out, to compare with.
PAUSE_AFTER_STEPS, PAUSE_AFTER_S, PAUSE_STEPS = 1000, 20.0, 8
MOST_CREDIT_STEPS = 16 * WINDOW_STEPS


class Pacing:
    def __init__(self) -> None:
        self.share = 0.0
        self.slowdown: float | None = None  # of a traced step, with its part of the switching
        self._measure = Slowdown()
        self._steps = self._paced_steps = self._traced_steps = self._untouched_in_a_row = 0
        self._paced_ns = self._unpriced_ns = 0  # of all steps since the start; of new traced ones
        self._lost_ns = 0.0
        self._credit_steps = 0.0  # that the share allowed, and that were not traced
        self._paused = (0, 0.0)  # the step and time at which enough were last left out

    @property
    def cost(self) -> float | None:
        """The share of the throughput that tracing has taken."""
        return None if self.slowdown is None else max(self._lost_ns, 0) / self._paced_ns

    def add(self, step: PacedStep) -> None:
        self._steps += 1
        if self.share:
            self._paced_steps += 1
            self._paced_ns += step.step_ns
        if step.is_traced:
            self._traced_steps += 1
            self._unpriced_ns += step.step_ns
        self._credit_steps = min(
            self._credit_steps + self.share - step.is_traced, MOST_CREDIT_STEPS
        )
        self._untouched_in_a_row = 0 if step.is_touched else self._untouched_in_a_row + 1
        self._measure.add(step)

    def next_chance(self, now_s: float) -> float:
        """That of each coming step to open a window."""
        if self._steps < STEPS_AHEAD:
            return 0.0
        self._set_share()
        if self.share < 1 or self._untouched_in_a_row >= PAUSE_STEPS:
            self._paused = (self._steps, now_s)
        if self.share == 1:
            self._credit_steps = 0
            step, at_s = self._paused
            return float(self._steps - step < PAUSE_AFTER_STEPS or now_s - at_s < PAUSE_AFTER_S)
        chance = 1 - math.pow(1 - self.share, 1 / WINDOW_STEPS)
        # Where requests repeat, so do the keys that draw the lots. The credit evens that out.
        return min(chance * math.pow(2, self._credit_steps / (2 * WINDOW_STEPS)), 1.0)

    def _set_share(self) -> None:
        excess = self._measure.excess() if self._paced_ns else None
        if excess is None:
            self.share = (
                FIRST_SHARE if self._traced_steps < FIRST_TRACED_STEPS else UNMEASURED_SHARE
            )
            return
        self.share = BUDGET / max(excess.cautious, BUDGET)
        if self.slowdown is None:  # the first windows are paid for now
            self._credit_steps = self.share * self._paced_steps - self._traced_steps
        self.slowdown = max(1 + excess.likely, 0.5)
        self._lost_ns += self._unpriced_ns * (1 - 1 / self.slowdown)
        self._unpriced_ns = 0
