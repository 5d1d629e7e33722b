"""The priors with which one run best predicts the others, in some sweeps."""

from functools import cache
from statistics import mean

from benchmarks.forecast.scoring import score
from specprof.analysis.predict.lengths.priors import Priors

CHOICES = {
    "fixed_positions": (-0.1, 0, 0.1, 0.2, 0.4),
    "fixed_spread": (0.05, 0.1, 0.2, 0.3, 0.5),
    "step_roughness": (0.03, 0.05, 0.08, 0.12, 0.18),
    "trend_spread": (0.1, 0.2, 0.3, 0.4, 0.6),
    "tokens_roughness": (0.003, 0.005, 0.007, 0.01, 0.014),
}


def fit_priors(sweeps):
    """One value at a time, from the middle of the choices, so that no earlier fit leaks in."""
    priors = Priors(**{name: values[len(values) // 2] for name, values in CHOICES.items()})
    for name in [*CHOICES] * 2:
        tried = [priors._replace(**{name: value}) for value in CHOICES[name]]
        priors = min(tried, key=lambda each: mean(_loss(sweep, each) for sweep in sweeps))
    return priors


@cache
def _loss(sweep, priors):
    return mean(score(sweep, priors, run_count=1).losses)
