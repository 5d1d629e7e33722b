"""Comparing timings, and printing a figure against its target."""

import random
import statistics

RESAMPLES = 1000


def shift(values, baseline):
    """How far the median has moved from the baseline's, and half of that figure's 95% interval."""
    chance = random.Random(0)

    def resampled(sample):
        return statistics.median(chance.choices(sample, k=len(sample)))

    shifts = [resampled(values) - resampled(baseline) for _ in range(RESAMPLES)]
    low, *_, high = statistics.quantiles(shifts, n=40)
    return statistics.median(values) - statistics.median(baseline), (high - low) / 2


def median(values):
    """Also gives half of its 95% interval."""
    return shift(values, [0])


def mean(values):
    """Also gives half of its 95% interval."""
    chance = random.Random(0)
    means = [statistics.fmean(chance.choices(values, k=len(values))) for _ in range(RESAMPLES)]
    low, *_, high = statistics.quantiles(means, n=40)
    return statistics.fmean(values), (high - low) / 2


def show(what, value, unit="", at_most=None, give_or_take=None):
    line = f"{what}: {value:.2f}{'' if give_or_take is None else f' ± {give_or_take:.2f}'} {unit}"
    if at_most is not None:
        verdict = "met" if value + (give_or_take or 0) <= at_most else "not shown"
        line += f" (target {at_most:.3g}: {verdict if value <= at_most else 'MISSED'})"
    print(line.rstrip(), flush=True)
