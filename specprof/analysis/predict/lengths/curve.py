"""A figure as a function of the draft length, with the doubt that the measured points leave.

Many candidate shapes are weighed by how well they fit. The truth may also wander from any shape,
by a random walk along the length. So a draw passes through the measured points, and draws fan out
with the distance from them.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from specprof.analysis.arrays import Floats

DRAWS = 1000
# Most servers are smooth, and a few change kernels on the way: times the roughness, and how often.
ROUGHNESSES = ((0.5, 0.5), (1.5, 0.35), (4.0, 0.15))
OWN_SHARE = 0.4  # of the roughness: how far one length strays, whatever its neighbours do
FREE_LEVEL = 3.0  # a spread of logarithms that rules nothing out
ROUNDING = 1e-10  # a smaller variance is none


class Points(NamedTuple):
    """Places on the curve, and the logarithm of each shape there, with a row for each shape."""

    lengths: Floats
    shapes: Floats


@dataclass(frozen=True)
class Curve:
    log_weights: Floats  # of the shapes, before any measurement
    seen: Points
    log_values: Floats  # measured there
    noises: Floats  # of those
    roughness: float  # how far the walk strays while 1 + length grows by a factor of e
    has_free_level: bool  # so the shapes give only ratios

    def draws(self, wanted: Points, seed: int) -> tuple[Floats, NDArray[np.intp]]:
        """Values at the wanted points, with a row for each draw; and the shape behind each."""
        generator = np.random.default_rng(seed)
        evenly = (generator.permutation(DRAWS) + 0.5) / DRAWS
        kinds, shapes = np.divmod(np.searchsorted(self._cumulated, evenly), len(self.log_weights))
        scatter = generator.standard_normal((len(wanted.lengths), DRAWS)).T
        logs, misses = wanted.shapes[shapes], self.log_values - self.seen.shapes[shapes]
        for kind, (times, _) in enumerate(ROUGHNESSES):
            across = self._covariance(self.seen.lengths, wanted.lengths, times)
            pull = np.linalg.solve(self._seen_covariance(times), across)
            left = self._covariance(wanted.lengths, wanted.lengths, times) - across.T @ pull
            rows = kinds == kind
            logs[rows] += misses[rows] @ pull + scatter[rows] @ _square_root(left)
        return np.exp(logs), shapes

    @cached_property
    def _cumulated(self) -> Floats:
        """The chances of all the shapes, for each of ROUGHNESSES in turn."""
        logs, misses = [], self.log_values - self.seen.shapes
        for times, how_often in ROUGHNESSES:
            covariance = self._seen_covariance(times)
            distances = ((misses @ np.linalg.inv(covariance)) * misses).sum(axis=1)
            fits = -(distances + np.linalg.slogdet(covariance)[1]) / 2
            logs.append(np.log(how_often) + self.log_weights + fits)
        cumulated = np.exp(np.array(logs) - np.max(logs)).cumsum()
        return np.asarray(cumulated / cumulated[-1])

    def _seen_covariance(self, times: float) -> Floats:
        noise = np.diag(self.noises**2 + ROUNDING / 100)
        return self._covariance(self.seen.lengths, self.seen.lengths, times) + noise

    def _covariance(self, some: Floats, others: Floats, times: float) -> Floats:
        walked = np.minimum.outer(np.log1p(some), np.log1p(others))
        strayed = walked + OWN_SHARE**2 * np.equal.outer(some, others)
        level = FREE_LEVEL**2 * self.has_free_level
        return np.asarray((times * self.roughness) ** 2 * strayed + level)


def _square_root(covariance: Floats) -> Floats:
    """The symmetric one, which also exists where a point is known exactly."""
    variances, axes = np.linalg.eigh(covariance)
    return np.asarray(axes * np.sqrt(np.maximum(variances - ROUNDING, 0)) @ axes.T)
