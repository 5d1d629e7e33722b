"""Splitting a time into terms."""

import numpy as np
import pandas as pd

from specprof.analysis.predict.fitting import plausible_fits


def test_rounding_does_not_decide_whether_an_alternative_that_ties_is_kept():
    # At two batch sizes, a jump between them explains the times as well as a slope.
    constant, slope, jump = [1, 1, 1, 1], [1, 1, 2, 2], [0, 0, 1, 1]
    terms = np.array([constant, slope, jump], float).T
    for noise_ms in np.random.default_rng(0).normal(0, 0.3, (50, 4)):
        loads = pd.DataFrame({"ms": np.array([10, 10, 15, 15]) + noise_ms, "error": 0.3})
        assert plausible_fits(loads, terms, alternatives=1)[1:, 2].max() > 0
