"""What real GPU servers are like, which stands in for whatever the runs at hand do not show."""

from __future__ import annotations

from typing import NamedTuple


class Priors(NamedTuple):
    """`python -m benchmarks.forecast` fits these to public sweeps, and scores them."""

    # The cost of having any draft, counted in the costs of one position:
    fixed_positions: float = 0.2  # its median
    fixed_spread: float = 0.1  # half of all servers are within this of the median
    step_roughness: float = 0.08  # of a `Curve`, for a step that grows as 1 + length does
    trend_spread: float = 0.3  # of the power of the depth by which the odds of a hit change
    tokens_roughness: float = 0.005


PRIORS = Priors()
