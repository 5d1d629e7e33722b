"""A time as a sum of non-negative terms, with every way of splitting it that the data allow.

A server at one batch size and draft length does not show which term its time belongs to. So all
subsets of the terms are fitted, and those are kept that do about as well as the best.
"""

from __future__ import annotations

from itertools import combinations

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

DRIFT = 0.03  # how far the mean at one load may be off, however many steps it has
AS_GOOD = 4.0  # in chi-square: two standard errors
ROUNDING = 1e-9  # in chi-square


def load_means(steps: pd.DataFrame, keys: list[pd.Series]) -> pd.DataFrame:
    """Each column's mean at each load, its `steps`, and the standard `error` of `ms`."""
    groups = steps.groupby([key.to_numpy() for key in keys])
    means, counts = groups.mean(), groups.size()
    shares = steps["ms"] / groups["ms"].transform("mean").clip(lower=1e-9)
    spread = float(((shares - 1) ** 2).sum()) / max(len(steps) - len(means), 1)
    means["error"] = means["ms"] * np.sqrt(spread / counts + DRIFT**2)
    return means.assign(steps=counts).reset_index(drop=True)


def plausible_fits(loads: pd.DataFrame, terms: Matrix, alternatives: int = 0) -> Matrix:
    """One row of coefficients for each fit. The first is their mean, weighted by likelihood.

    `terms` has a row for each load. Of its last `alternatives` columns, a fit uses one at most.
    """
    errors, term_count = loads["error"].clip(lower=1e-9).to_numpy(float), terms.shape[1]
    design = terms / errors[:, None]
    scales = np.linalg.norm(design, axis=0)
    design, target = design / np.maximum(scales, 1e-30), loads["ms"].to_numpy(float) / errors
    present = np.flatnonzero(scales)

    def misfit(fit: Matrix) -> float:
        return float(((design @ fit - target) ** 2).sum())

    usual, extra = (
        present[(present >= term_count - alternatives) == is_extra] for is_extra in (False, True)
    )
    subsets = [list(each) for size in range(len(usual)) for each in combinations(usual, size + 1)]
    found = []
    for chosen in [*subsets, *([*each, one] for each in subsets for one in extra)]:
        part = design[:, chosen]
        solution, _, rank, _ = np.linalg.lstsq(part, target, rcond=1e-6)
        if rank == len(chosen) and (solution >= 0).all():
            fit, spread = np.zeros(term_count), np.zeros((term_count, term_count))
            fit[chosen], spread[np.ix_(chosen, chosen)] = solution, np.linalg.inv(part.T @ part)
            found.append((fit, spread))
    if not found:
        return np.zeros((1, term_count))
    best = min(misfit(fit) for fit, _ in found)
    # Where no sum of terms fits well, the errors must have been larger.
    unit = max(best / max(len(target) - len(usual), 1), 1)

    def toll(fit: Matrix) -> float:
        """One of many alternatives will fit the noise, so it has to do clearly better."""
        return AS_GOOD * unit * bool(fit[extra].any())

    best, fits = min(misfit(fit) + toll(fit) for fit, _ in found), []
    for fit, spread in found:
        # An alternative that fits exactly as well as the best has no room, but for rounding.
        if (room := best + AS_GOOD * unit - misfit(fit) - toll(fit)) >= -ROUNDING * unit:
            fits += [fit, *_edges(fit, spread, max(room, 0))]
    weights = [np.exp((best - misfit(fit) - toll(fit)) / unit / 2) for fit, _ in found]
    likeliest = np.average([fit for fit, _ in found], axis=0, weights=weights)
    return np.asarray(np.array([likeliest, *fits]) / np.maximum(scales, 1e-30))


def _edges(fit: Matrix, spread: Matrix, room: float) -> list[Matrix]:
    """The fits in which one term is as large or as small as the misfit allows."""
    edges = []
    for term in np.flatnonzero(np.diag(spread) > 0):
        for sign in (-1, 1):
            move = sign * spread[term] * np.sqrt(room / spread[term, term])
            reach = np.min(fit[move < 0] / -move[move < 0], initial=1.0)
            edges.append(np.maximum(fit + reach * move, 0))
    return edges
