"""How much tracing slows a step, from traced steps and their untraced neighbours."""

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
