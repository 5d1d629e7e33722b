"""How many steps to trace, so that tracing takes 1% of the throughput."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable
from statistics import fmean, median, variance

from specprof.collectors.probe.tap.sums import WINDOW_STEPS

BUDGET = 0.01
STEPS_AHEAD = 40  # untraced, to compare with
FIRST_SHARE, FIRST_TRACED_STEPS = 0.2, 120  # until the slowdown is measured,
UNMEASURED_SHARE = 0.02  # and from then on if it still is not
NEIGHBOURHOOD_STEPS, FEWEST_NEIGHBOURS, MOST_NEIGHBOURS = 400, 4, 32
GROUP_STEPS = WINDOW_STEPS + 2  # a window, with the steps that close and flush it
FEWEST_GROUPS, MOST_GROUPS = 4, 64
OUTLYING_SHARE = 0.05  # of the groups, traced or not: the machine's own hiccups
# Where every step is traced, a few must now and then be left out, to compare with.
PAUSE_AFTER_STEPS, PAUSE_AFTER_S, PAUSE_STEPS = 1000, 20.0, 8
MOST_CREDIT_STEPS = 16 * WINDOW_STEPS


class Groups:
    """By how much of a step each few steps together outlasted their untraced neighbours."""

    def __init__(self) -> None:
        self.excesses: deque[float] = deque(maxlen=MOST_GROUPS)
        self.traced_steps: deque[int] = deque(maxlen=MOST_GROUPS)
        self._open: list[tuple[float, bool]] = []

    def add(self, excess: float, is_traced: bool) -> None:
        self._open.append((excess, is_traced))
        if len(self._open) == GROUP_STEPS:
            self.excesses.append(sum(excess for excess, _ in self._open))
            self.traced_steps.append(sum(is_traced for _, is_traced in self._open))
            self._open = []

    def mean_and_its_variance(self) -> tuple[float, float]:
        usual = sorted(self.excesses)[: -math.ceil(OUTLYING_SHARE * len(self.excesses))]
        return fmean(usual), variance(usual) / len(usual)


class Pacing:
    def __init__(self) -> None:
        self.share = 0.0
        self.slowdown: float | None = None  # of a traced step, with its part of the switching
        self._steps = self._paced_steps = self._traced_steps = self._priced_steps = 0
        self._lost_steps = 0.0  # that the server would have taken without tracing
        self._credit_steps = 0.0  # that the share allowed, and that were not traced
        self._neighbours: defaultdict[Hashable, deque[tuple[int, int]]]
        self._neighbours = defaultdict(lambda: deque(maxlen=MOST_NEIGHBOURS))
        self._touched, self._untouched = Groups(), Groups()
        self._compared = (0, 0.0)  # the step and time at which there last were enough neighbours
        self._untouched_in_a_row = 0

    @property
    def cost(self) -> float | None:
        """The share of the throughput that tracing has taken."""
        if self.slowdown is None:
            return None
        lost_steps = max(self._lost_steps, 0)
        return lost_steps / (self._paced_steps + lost_steps)

    def add(self, load: Hashable | None, step_ns: int, is_touched: bool, is_traced: bool) -> None:
        """Steps of one `load` take about as long. One without is counted, but not compared."""
        self._steps += 1
        self._paced_steps += self.share > 0
        self._traced_steps += is_traced
        self._credit_steps = min(self._credit_steps + self.share - is_traced, MOST_CREDIT_STEPS)
        self._untouched_in_a_row = 0 if is_touched else self._untouched_in_a_row + 1
        if load is None:
            return
        oldest = self._steps - NEIGHBOURHOOD_STEPS
        near_ns = [ns for step, ns in self._neighbours[load] if step > oldest]
        if len(near_ns) >= FEWEST_NEIGHBOURS:
            groups = self._touched if is_touched else self._untouched
            groups.add(step_ns / median(near_ns) - 1, is_traced)
        if not is_touched:
            self._neighbours[load].append((self._steps, step_ns))

    def next_chance(self, now_s: float) -> float:
        """That of each coming step to open a window."""
        if self._steps < STEPS_AHEAD:
            return 0.0
        was_measured, self.share = self.slowdown is not None, self._affordable_share()
        if self.slowdown is not None and not was_measured:  # pay for the first windows
            self._credit_steps = self.share * self._paced_steps - self._traced_steps
        if self.share < 1 or self._untouched_in_a_row >= PAUSE_STEPS:
            self._compared = (self._steps, now_s)
        if self.share == 1:
            self._credit_steps = 0
            step, at_s = self._compared
            return float(self._steps - step < PAUSE_AFTER_STEPS or now_s - at_s < PAUSE_AFTER_S)
        chance: float = 1 - (1 - self.share) ** (1 / WINDOW_STEPS)
        # Where requests repeat, so do the keys that draw the lots. The credit evens that out.
        return min(chance * math.pow(2, self._credit_steps / (2 * WINDOW_STEPS)), 1.0)

    def _affordable_share(self) -> float:
        sides = (self._touched, self._untouched)
        has_enough = all(len(groups.excesses) >= FEWEST_GROUPS for groups in sides)
        if not (has_enough and any(self._touched.traced_steps)):
            return FIRST_SHARE if self._traced_steps < FIRST_TRACED_STEPS else UNMEASURED_SHARE
        (touched, spread), (untouched, own_spread) = (g.mean_and_its_variance() for g in sides)
        traced_steps = fmean(self._touched.traced_steps)
        excess = (touched - untouched) / traced_steps
        self.slowdown = 1 + excess
        self._lost_steps += excess * (self._traced_steps - self._priced_steps)
        self._priced_steps = self._traced_steps
        # One standard error more, so that noise errs on the server's side.
        return BUDGET / max(excess + math.sqrt(spread + own_spread) / traced_steps, BUDGET)
