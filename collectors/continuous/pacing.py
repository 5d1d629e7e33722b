"""How many steps to trace, so that tracing takes 1% of the throughput."""

from __future__ import annotations

import math
from collections import defaultdict, deque
from collections.abc import Hashable
from statistics import median
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specprof.collectors.probe.tap.sums import WINDOW_STEPS

FEWEST_NEIGHBOURS, MOST_NEIGHBOURS = 4, 32
NEAR_STEPS, FAR_STEPS = 400, 20_000  # how old a neighbour may be: of a decode step, and of others
GROUP_STEPS = WINDOW_STEPS + 2  # a window, with the steps that close and flush it
FEWEST_GROUPS, LATEST_GROUPS, MOST_GROUPS = 4, 64, 1024
OUTLYING_SHARE = 0.05  # of the latest groups, traced or not: the machine's own hiccups
ASSUMED_EXCESS = 0.2  # for a kind of step that has never had neighbours; as reported of Kineto
LATEST_TRACED_STEPS = 256
BUDGET = 0.01
STEPS_AHEAD = 40  # untraced, to compare with
FIRST_SHARE, FIRST_TRACED_STEPS = 0.2, 120  # until the slowdown is measured,
UNMEASURED_SHARE = 0.02  # and from then on if it still is not
# Where every step is traced, a few must now and then be left out, to compare with.
PAUSE_AFTER_STEPS, PAUSE_AFTER_S, PAUSE_STEPS = 1000, 20.0, 8
MOST_CREDIT_STEPS = 16 * WINDOW_STEPS


class PacedStep(NamedTuple):
    load: Hashable  # steps with the same take about as long
    is_decode: bool
    step_ns: int
    is_touched: bool  # it was traced, or waited while a window was closed or flushed
    is_traced: bool


class Excess(NamedTuple):
    """As a share of the time that the traced steps would have taken."""

    likely: float
    cautious: float


class StepGroups:
    """For each few steps: their time over their neighbours', the latter, and that of the traced."""

    def __init__(self) -> None:
        self.sums_ns: deque[tuple[float, ...]] = deque(maxlen=MOST_GROUPS)
        self._open: list[tuple[float, float, float]] = []

    def add(self, step: PacedStep, expected_ns: float) -> None:
        self._open.append((step.step_ns - expected_ns, expected_ns, expected_ns * step.is_traced))
        if len(self._open) == GROUP_STEPS:
            self.sums_ns.append(tuple(map(sum, zip(*self._open, strict=True))))
            self._open = []


class Slowdown:
    """How much tracing slows a step, from traced steps and their untraced neighbours."""

    def __init__(self) -> None:
        self._steps = 0
        self._neighbours: defaultdict[Hashable, deque[tuple[int, int]]]
        self._neighbours = defaultdict(lambda: deque(maxlen=MOST_NEIGHBOURS))
        self._compared_at: dict[Hashable, int] = {}  # a traced step of each load, by its number
        self._traced: deque[tuple[Hashable, int]] = deque(maxlen=LATEST_TRACED_STEPS)
        self._touched, self._untouched = StepGroups(), StepGroups()

    def add(self, step: PacedStep) -> None:
        self._steps += 1
        oldest = self._steps - (NEAR_STEPS if step.is_decode else FAR_STEPS)
        near_ns = [ns for number, ns in self._neighbours[step.load] if number > oldest]
        if len(near_ns) >= FEWEST_NEIGHBOURS:
            (self._touched if step.is_touched else self._untouched).add(step, median(near_ns))
            if step.is_traced:
                self._compared_at[step.load] = self._steps
        if step.is_traced:
            self._traced.append((step.load, step.step_ns))
        if not step.is_touched:
            self._neighbours[step.load].append((self._steps, step.step_ns))

    def excess(self) -> Excess | None:
        """None until enough steps have been compared."""
        touched, untouched = (np.array(side.sums_ns) for side in (self._touched, self._untouched))
        if min(len(touched), len(untouched)) < FEWEST_GROUPS:
            return None
        sides = (touched, untouched)
        latest = (side[-LATEST_GROUPS:] for side in sides)
        usual, error = _difference(*(_less_worst(g, OUTLYING_SHARE * len(g)) for g in latest))
        # Rare stalls show only over a long time. One alone may be chance.
        overall, overall_error = _difference(*(_less_worst(side, 1) for side in sides))
        cautious = max(usual + error, overall) + ASSUMED_EXCESS * self._uncompared_share()
        return Excess(overall if overall - overall_error > usual else usual, cautious)

    def _uncompared_share(self) -> float:
        oldest = self._steps - FAR_STEPS
        uncompared_ns = sum(
            ns for load, ns in self._traced if self._compared_at.get(load, oldest) <= oldest
        )
        return uncompared_ns / max(sum(ns for _, ns in self._traced), 1)


def _less_worst(groups: NDArray[np.float64], count: float) -> NDArray[np.float64]:
    return groups[np.argsort(groups[:, 0] / groups[:, 1])[: -math.ceil(count)]]


def _difference(
    touched: NDArray[np.float64], untouched: NDArray[np.float64]
) -> tuple[float, float]:
    """The excess and its standard error. Untraced steps also outlast their neighbours' median."""
    rates, variance = [], 0.0
    for excess_ns, expected_ns, _ in (touched.T, untouched.T):
        rates.append(excess_ns.sum() / expected_ns.sum())
        left_ns = excess_ns - rates[-1] * expected_ns
        variance += left_ns.var(ddof=1) / len(left_ns) / expected_ns.mean() ** 2
    _, touched_ns, traced_ns = touched.sum(axis=0)
    factor = touched_ns / max(traced_ns, touched_ns / GROUP_STEPS)
    return float((rates[0] - rates[1]) * factor), float(math.sqrt(variance) * factor)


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
