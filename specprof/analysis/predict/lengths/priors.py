"""What real GPU servers are like, which stands in for whatever the runs at hand do not show."""

from __future__ import annotations

from typing import NamedTuple


class Priors(NamedTuple):
    """`python -m benchmarks.forecast` fits these to public sweeps, and scores them."""

    fixed_cost: float = 0.02  # of having any draft, in plain steps: the median
    fixed_spread: float = 0.2  # half of all servers are within this many positions' costs of that
    step_roughness: float = 0.08  # of a `Curve`, for a step that grows as 1 + length does
    trend_spread: float = 0.3  # of the power of the depth by which the odds of a hit change
    tokens_roughness: float = 0.007


PRIORS = Priors()
