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
NORMAL_95 = 1.96
STUDENTS_95 = {1: 12.71, 2: 4.30, 3: 3.18, 4: 2.78}  # by degrees of freedom
LEAST_MARGIN_OF_FEW = 0.015  # of a time: a few steps in a row miss what varies more slowly


@cache
def _weights(groups: int, seed: int) -> NDArray[np.float64]:
    drawn = np.random.default_rng(seed).multinomial(groups, np.full(groups, 1 / groups), DRAWS)
    return np.vstack([np.ones(groups), drawn])


class Groups:
    """Figures that come from one `Groups` share their draws. Another seed is independent.

    Groups that `are_few` are single steps, and all that there is. Two of them give an interval.
    """

    def __init__(self, count: int, seed: int = 0, are_few: bool = False) -> None:
        self.count, self._seed, self.are_few = max(count, 1), seed, are_few

    @property
    def shows_spread(self) -> bool:
        return self.count >= (2 if self.are_few else FEWEST_GROUPS)

    @property
    def _widening(self) -> float:
        """Few groups understate the spread. This widens it to about Student's t."""
        free = self.count - 1
        over_normal = STUDENTS_95.get(free, 0) / NORMAL_95 or 1 + 1.22 / free + 1.55 / free**2
        return float(over_normal * (self.count / free) ** 0.5)

    def total(self, groups: ArrayLike, values: ArrayLike) -> Sampled:
        values = np.nan_to_num(np.asarray(values, float))
        sums = np.bincount(np.asarray(groups, np.int64), values, self.count)
        totals = _weights(self.count, self._seed) @ sums
        totals[0] = values.sum()
        if self.are_few and self.count > 1:  # here, so that it holds in a ratio with other groups
            totals = totals[0] + (totals - totals[0]) * self._widening
        # A draw can miss every group that has any, and a total may be divided by.
        return np.asarray(np.maximum(totals, totals[0] / 100) if totals[0] > 0 else totals)

    def interval(
        self, figure: Sampled, least: float = 0, most: float = np.inf, size: float | None = None
    ) -> Interval | None:
        """None where the groups are too few.

        `size` is for a difference or a logarithm: the sum of the sizes of what it is made of.
        """
        if not self.shows_spread or not np.isfinite(figure).all():
            return None
        if self.are_few:  # their draws take too few values for percentiles
            least_margin = LEAST_MARGIN_OF_FEW * abs(figure[0] if size is None else size)
            high = max(NORMAL_95 * float(figure[1:].std()), least_margin)
            low = -high
        else:
            low, high = (np.percentile(figure[1:], [2.5, 97.5]) - figure[0]) * self._widening
        ends = np.clip([figure[0] + min(low, 0), figure[0] + max(high, 0)], least, most)
        return float(ends[0]), float(ends[1])


class Blocks(Groups):
    """Runs of consecutive steps, since neighbours are alike."""

    def __init__(
        self,
        steps: ArrayLike,
        wanted: float,
        seed: int = 0,
        most: int = MOST_GROUPS,
        are_few: bool = False,
    ) -> None:
        """`steps` are step numbers in order."""
        numbers = np.asarray(steps)
        count = min(int(np.clip(wanted, FEWEST_GROUPS, MOST_GROUPS)), len(numbers), most)
        super().__init__(len(numbers) if are_few else count, seed, are_few)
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
