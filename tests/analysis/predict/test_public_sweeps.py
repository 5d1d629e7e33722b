"""The forecast against real GPU sweeps, each with priors that were fitted to other sources."""

import numpy as np
import pytest

from benchmarks.forecast.fitting import fit_priors, loss
from benchmarks.forecast.other_loads import other_load_errors
from benchmarks.forecast.scoring import ONE_RUN, TWO_RUNS, left_out_scores
from benchmarks.forecast.sweeps import read_sweeps
from specprof.analysis.predict.lengths.priors import PRIORS
from tests.support.shared_data import needs_shared_data

pytestmark = [needs_shared_data, pytest.mark.slow]


def test_it_beats_leviathans_formula_on_sources_that_were_left_out():
    sweeps = read_sweeps()
    scores = left_out_scores(sweeps, fit_priors)
    for found in (scores[ONE_RUN], scores[TWO_RUNS]):
        assert np.median(found.errors) < np.median(found.leviathans_errors)
        assert np.mean(found.is_near_best) >= 0.9
    assert all(np.mean(found.is_held) >= 0.85 for found in scores.values())
    shipped, fitted = (sum(loss(s, each) for s in sweeps) for each in (PRIORS, fit_priors(sweeps)))
    assert shipped < 1.01 * fitted


def test_a_load_with_only_a_plain_run_is_predicted_from_another():
    errors, is_held = np.array(list(other_load_errors(read_sweeps()))).T
    assert np.median(errors) < 0.1
    assert is_held.mean() >= 0.85
