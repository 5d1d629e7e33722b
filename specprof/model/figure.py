"""A number that knows how well it is known.

A `Figure` is `Known`, with its origin, bound and interval, or `Absent`, with a reason. Arithmetic
carries origin, bound and absence along. A figure has no truth value, order or format, so its marks
are never lost by accident: `.value` drops them on purpose, and `explain.figures.shown` prints them.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum
from typing import NoReturn, TypeVar

import numpy as np
from numpy.typing import NDArray

from specprof.model.reasons import Reason, Why

Interval = tuple[float, float]
T = TypeVar("T")


class Bound(Enum):
    AT_MOST = "upper"
    AT_LEAST = "lower"


OPPOSITE = {Bound.AT_MOST: Bound.AT_LEAST, Bound.AT_LEAST: Bound.AT_MOST, None: None}


class _Marked:
    def __bool__(self) -> NoReturn:
        raise TypeError("a figure has no truth value: ask whether it is Known, or test its value")

    def __format__(self, style: str) -> NoReturn:
        raise TypeError("formatting a figure would drop its marks: use explain.figures.shown")


@dataclass(frozen=True)
class Known(_Marked):
    """An interval survives only adding or scaling by a plain number: figures share some noise."""

    value: float
    estimated_from: Reason | None  # None is measured
    bound: Bound | None = None
    interval: Interval | None = None

    @property
    def is_estimate(self) -> bool:
        return self.estimated_from is not None

    def bounded(self, bound: Bound | None) -> Known:
        return replace(self, bound=bound)

    def within(self, interval: Interval | None) -> Known:
        return replace(self, interval=interval)

    def __neg__(self) -> Known:
        return self * -1

    def __add__(self, other: Known | float) -> Known:
        if isinstance(other, Known):
            return derived(self.value + other.value, self, other)
        if not isinstance(other, int | float):
            return NotImplemented
        ends = self.interval and (self.interval[0] + other, self.interval[1] + other)
        return replace(self, value=self.value + other, interval=ends)

    def __sub__(self, other: Known | float) -> Known:
        return self + -other

    def __rsub__(self, other: float) -> Known:
        return -self + other

    def __mul__(self, other: Known | float) -> Known:
        if isinstance(other, Known):
            return derived(self.value * other.value, self * other.value, other * self.value)
        if not isinstance(other, int | float):
            return NotImplemented
        ends = [end * other for end in self.interval or ()]
        bound = OPPOSITE[self.bound] if other < 0 else self.bound
        interval = (min(ends), max(ends)) if ends else None
        return Known(self.value * other, self.estimated_from, bound, interval)

    def __truediv__(self, other: Known | float) -> Known:
        if isinstance(other, Known):
            return derived(self.value / other.value, self * other.value, -(other * self.value))
        if not isinstance(other, int | float):
            return NotImplemented
        return replace(self * (1 / other), value=self.value / other)

    def __rtruediv__(self, other: float) -> Known:
        return derived(other / self.value, -(self * other))

    __radd__, __rmul__ = __add__, __mul__


@dataclass(frozen=True)
class Absent(_Marked):
    """It also stands in for a group of figures that are all absent for one reason."""

    reason: Reason
    value = estimated_from = bound = interval = None
    is_estimate = False

    def __neg__(self) -> Absent:
        return self

    def __add__(self, other: Figure | float) -> Absent:
        return self

    __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __add__


Figure = Known | Absent


def measured(value: float) -> Known:
    return Known(value, None)


def measured_or(value: float | None, why_absent: Reason) -> Figure:
    return Absent(why_absent) if value is None else measured(value)


def predicted(value: float) -> Known:
    return Known(value, Why.PREDICTED())


def derived(value: float, *inputs: Known) -> Known:
    """A value that rises with each of the inputs. Negate one with which it falls.

    It has the origin of the first estimate among them. Bounds that pull both ways bound nothing,
    and leave an estimate.
    """
    origin = next((each.estimated_from for each in inputs if each.is_estimate), None)
    bounds = {each.bound for each in inputs if each.bound is not None}
    if len(bounds) > 1:
        return Known(value, origin or Why.OPPOSED_BOUNDS())
    return Known(value, origin, next(iter(bounds), None))


def unless_absent(group: T | Absent) -> T | None:
    """For a view that leaves out a group of figures where it is absent."""
    return None if isinstance(group, Absent) else group


@dataclass(frozen=True)
class Column:
    """One figure for each of many rows. NaN is absent."""

    values: NDArray[np.float64]
    estimated_from: Reason | None
    bound: Bound | None = None
    estimated_rows: NDArray[np.bool_] | None = None  # where the other rows are measured

    def __getitem__(self, row: int) -> Figure:
        if not np.isfinite(value := float(self.values[row])):
            return Absent(Why.NOT_IN_THIS_ROW())
        is_measured = self.estimated_rows is not None and not self.estimated_rows[row]
        return Known(value, None if is_measured else self.estimated_from, self.bound)
