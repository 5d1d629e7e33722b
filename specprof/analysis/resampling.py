"""95% intervals, from drawing whole groups of steps or requests with replacement.

A `Sampled` figure is an array: its value first, and then its value in each draw. Arithmetic on
such arrays carries the interval along.
"""

from __future__ import annotations

from functools import cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from specprof.model.figure import Interval

Sampled = NDArray[np.float64]

DRAWS = 400
FEWEST_GROUPS, MOST_GROUPS = 6, 32


@cache
def _weights(groups: int, seed: int) -> NDArray[np.float64]:
    drawn = np.random.default_rng(seed).multinomial(groups, np.full(groups, 1 / groups), DRAWS)
    return np.vstack([np.ones(groups), drawn])


class Groups:
    """Figures that come from one `Groups` share their draws. Another seed is independent."""

    def __init__(self, count: int, seed: int = 0) -> None:
        self.count, self._seed = max(count, 1), seed

    def total(self, groups: ArrayLike, values: ArrayLike) -> Sampled:
        values = np.nan_to_num(np.asarray(values, float))
        sums = np.bincount(np.asarray(groups, np.int64), values, self.count)
        totals = _weights(self.count, self._seed) @ sums
        totals[0] = values.sum()
        # A draw can miss every group that has any, and a total may be divided by.
        return np.asarray(np.maximum(totals, totals[0] / 100) if totals[0] > 0 else totals)

    def interval(self, figure: Sampled, least: float = 0, most: float = np.inf) -> Interval | None:
        """None where the groups are too few."""
        if self.count < FEWEST_GROUPS or not np.isfinite(figure).all():
            return None
        # Few groups understate the spread. This widens it to about Student's t.
        free = self.count - 1
        widening = (1 + 1.22 / free + 1.55 / free**2) * (self.count / free) ** 0.5
        low, high = (np.percentile(figure[1:], [2.5, 97.5]) - figure[0]) * widening
        ends = np.clip([figure[0] + min(low, 0), figure[0] + max(high, 0)], least, most)
        return float(ends[0]), float(ends[1])


class Blocks(Groups):
    """Runs of consecutive steps, since neighbours are alike."""

    def __init__(
        self, steps: ArrayLike, wanted: float, seed: int = 0, most: int = MOST_GROUPS
    ) -> None:
        """`steps` are step numbers in order."""
        numbers = np.asarray(steps)
        count = min(int(np.clip(wanted, FEWEST_GROUPS, MOST_GROUPS)), len(numbers), most)
        super().__init__(count, seed)
        self._starts = numbers[np.arange(1, self.count) * len(numbers) // self.count]
        self._steps = self.over(numbers, np.ones(len(numbers)))

    def of(self, steps: ArrayLike) -> NDArray[np.intp]:
        return np.searchsorted(self._starts, np.asarray(steps), side="right")

    def over(self, steps: ArrayLike, values: ArrayLike) -> Sampled:
        return self.total(self.of(steps), values)

    def mean(self, steps: ArrayLike, values: ArrayLike) -> Sampled:
        """For each of the steps that the blocks were cut from."""
        return self.over(steps, values) / self._steps


def relative(figure: Sampled) -> Sampled:
    """The spread alone, to put on a like figure that was counted over more steps."""
    return figure / figure[0] if figure[0] else np.ones_like(figure)
