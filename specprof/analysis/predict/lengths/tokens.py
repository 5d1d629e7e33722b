"""The tokens that a step gives at each draft length."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import NormalDist

import numpy as np

from specprof.analysis.arrays import Floats
from specprof.analysis.predict.lengths.curve import Curve, Points
from specprof.analysis.predict.lengths.priors import Priors
from specprof.analysis.predict.lengths.run import Run, Server

LOG_ODDS = np.linspace(-7, 7, 141)  # of a hit at the first position
TRENDS = np.array([NormalDist().inv_cdf((at + 0.5) / 9) for at in range(9)])
LOOKUP_TREND_SPREAD = 0.5  # its hits depend on the text, which the sweeps of drafters do not show
SEED = 1


def tokens_at(acceptance: float, depth: int) -> float:
    """A step's tokens, where each position is accepted that often once it is reached."""
    if acceptance >= 1:
        return depth + 1.0
    return (1 - acceptance ** (depth + 1)) / (1 - acceptance)


def acceptance_for(tokens_per_step: float, depth: int) -> float:
    """The inverse of `tokens_at`."""
    low, high = 0.0, 1.0
    for _ in range(50):
        middle = (low + high) / 2
        low, high = (middle, high) if tokens_at(middle, depth) < tokens_per_step else (low, middle)
    return round(high, 12)


class Tokens:
    """One acceptance rate, which may rise or fall a little with the depth in the draft.

    A lookup finds nothing in some of the text, whatever its length. So that share of the tokens
    takes a step each, and the rate is that of the rest.
    """

    def __init__(self, runs: Sequence[Run], server: Server, priors: Priors) -> None:
        """The runs have drafts, and are by rising length."""
        self._runs, self._roughness = runs, priors.tokens_roughness
        self._trend_spread = LOOKUP_TREND_SPREAD if server.only_looks_up else priors.trend_spread
        self._undrafted = float(np.mean([(1 - r.coverage) / r.tokens_per_step for r in runs]))

    def draws(self, lengths: Floats) -> Floats:
        seen = [(run.k, run.tokens_per_step, run.tokens_noise) for run in self._runs]
        ran, tokens, noises = np.array(seen, float).T
        every_rate_alike = -np.logaddexp(0, LOG_ODDS) - np.logaddexp(0, -LOG_ODDS)
        curve = Curve(
            np.repeat(every_rate_alike, len(TRENDS)),
            self._points(ran),
            np.log(tokens),
            noises,
            self._roughness,
            has_free_level=False,
        )
        drawn = curve.draws(self._points(lengths), SEED)[0]
        return np.clip(self._within_positions(drawn, lengths), 1, lengths + 1)

    def _within_positions(self, drawn: Floats, lengths: Floats) -> Floats:
        """A shorter draft keeps at least its own positions' hits, and no further position is
        accepted more often than the last. `lengths` hold those of the runs."""
        for run, keep in ((self._runs[0], np.maximum), (self._runs[-1], np.minimum)):
            is_beyond = lengths < run.k if keep is np.maximum else lengths > run.k
            if len(run.by_position) != run.k or not sum(run.by_position):
                continue
            hits = np.pad(run.by_position, (0, int(lengths.max())), "edge").cumsum()
            accepted = (run.tokens_per_step - 1) / run.coverage * hits / hits[run.k - 1]
            share = self._per_step(1 + accepted[lengths.astype(int) - 1]) / run.tokens_per_step
            bound = share * drawn[:, lengths == run.k]
            drawn = np.where(is_beyond, keep(drawn, bound), drawn)
        return drawn

    def _points(self, lengths: Floats) -> Points:
        depths = np.arange(1, lengths.max() + 1)
        trends = np.outer(self._trend_spread * TRENDS, np.log(depths))
        log_odds = np.add.outer(LOG_ODDS, trends).reshape(-1, len(depths))
        accepted = np.cumprod(1 / (1 + np.exp(-log_odds)), axis=1).cumsum(axis=1)
        return Points(lengths, np.log(self._per_step(1 + accepted[:, lengths.astype(int) - 1])))

    def _per_step(self, accept_length: Floats) -> Floats:
        return np.asarray(1 / (self._undrafted + (1 - self._undrafted) / accept_length))
