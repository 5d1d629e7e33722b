"""The priors with which one or two runs best predict the others, in some sweeps."""

from dataclasses import replace
from functools import cache
from statistics import mean

from benchmarks.forecast.scoring import score
from specprof.analysis.predict.lengths.priors import Priors

CHOICES = {
    "fixed_cost": (0, 0.01, 0.02, 0.03, 0.05),
    "fixed_spread": (0.05, 0.1, 0.2, 0.3, 0.5),
    "step_roughness": (0.03, 0.05, 0.08, 0.12, 0.18),
    "trend_spread": (0.1, 0.2, 0.3, 0.4, 0.6),
    "tokens_roughness": (0.003, 0.005, 0.007, 0.01, 0.014),
}
CLEARLY_BETTER = 0.98


def fit_priors(sweeps):
    """One value at a time, from the middle of the choices. A few sweeps justify no fine tuning."""
    priors = Priors(**{name: values[len(values) // 2] for name, values in CHOICES.items()})
    for name in [*CHOICES] * 2:
        tried = (priors._replace(**{name: value}) for value in CHOICES[name])
        losses = {each: mean(loss(sweep, each) for sweep in sweeps) for each in tried}
        if min(losses.values()) < CLEARLY_BETTER * losses[priors]:
            priors = min(losses, key=losses.get)
    return priors


@cache
def loss(sweep, priors):
    """Of the pairs, those of every other length will do."""
    from_one = score(sweep, priors, run_count=1).losses
    from_two = score(replace(sweep, runs=sweep.runs[::2]), priors, run_count=2).losses
    return mean(from_one) + mean(from_two)
