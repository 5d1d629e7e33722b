"""Predicting a sweep's other lengths from one or two of its runs."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from specprof.analysis.predict.lengths.forecast import RANGE_PERCENTS, forecast
from specprof.analysis.predict.lengths.tokens import acceptance_for, tokens_at

NEAR_BEST = 0.95
ONE_RUN, TWO_RUNS = "Plain and one length", "Plain and two lengths"
GIVEN = {ONE_RUN: (1, True), TWO_RUNS: (2, True), "One length alone": (1, False)}


class Score(NamedTuple):
    errors: list[float]  # one for each predicted length
    leviathans_errors: list[float]
    is_held: list[bool]
    widths: list[float]  # half of the range, as a share of the prediction
    losses: list[float]
    is_near_best: list[bool]  # one for each choice of runs
    leviathan_is_near_best: list[bool]

    def __add__(self, other):
        return Score(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


NOTHING = Score(*([] for _ in Score._fields))


def leviathan(plain, runs, k):
    """One acceptance rate, and a cost that is linear from the plain step to the nearest run's."""
    run = min(runs, key=lambda each: abs(np.log(each.k / k)))
    tokens = tokens_at(acceptance_for(run.tokens_per_step, run.k), k)
    return tokens / (1 + (run.step_ms / plain.step_ms - 1) * k / run.k)


def score(sweep, priors, run_count, has_plain=True):
    choices = combinations(sweep.runs, run_count)
    return sum((score_from(sweep, priors, runs, has_plain) for runs in choices), NOTHING)


def score_from(sweep, priors, runs, has_plain):
    found = forecast([sweep.plain] * has_plain + list(runs), sweep.server, priors=priors)
    others = [k for k in sweep.speedups if k not in found.ran]
    # Without a plain run, the forecast is of the gain over a run that it was given.
    over, scale = (0, 1) if has_plain else (runs[0].k, sweep.speedups[runs[0].k])
    ours = [found.gain(k, over) * scale for k in others]
    theirs = {k: leviathan(sweep.plain, runs, k) for k in sweep.speedups}
    truths = [sweep.speedups[k] for k in others]

    speedups = ({0: 1.0} if has_plain else {}) | sweep.speedups
    advised = found.best(list(speedups)), max(speedups, key=lambda k: theirs.get(k, 1))
    is_near_best = [speedups[k] >= NEAR_BEST * max(speedups.values()) for k in advised]
    return Score(
        [abs(each.value / truth - 1) for each, truth in zip(ours, truths, strict=True)],
        [abs(theirs[k] / truth - 1) for k, truth in zip(others, truths, strict=True)],
        [e.interval[0] <= truth <= e.interval[1] for e, truth in zip(ours, truths, strict=True)],
        [(each.interval[1] - each.interval[0]) / 2 / each.value for each in ours],
        list(map(_loss, ours, truths)),
        is_near_best[:1],
        is_near_best[1:],
    )


def _loss(figure, truth):
    """The pinball loss of the median and of both ends, which only true quantiles minimise."""
    low, high = figure.interval
    misses = np.log(truth / np.array([low, figure.value, high]))
    shares = np.array([RANGE_PERCENTS[0], 50, RANGE_PERCENTS[1]]) / 100
    return float(np.maximum(shares * misses, (shares - 1) * misses).sum())


def left_out_scores(sweeps, fit_priors):
    """By what the forecast is given. Each sweep's priors are fitted to the other sources alone."""
    sources = {sweep.source for sweep in sweeps}
    priors = {own: fit_priors([each for each in sweeps if each.source != own]) for own in sources}
    return {
        given: sum((score(each, priors[each.source], *how) for each in sweeps), NOTHING)
        for given, how in GIVEN.items()
    }
