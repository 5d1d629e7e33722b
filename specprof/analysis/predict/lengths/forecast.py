"""Every draft length at one load, as draws that agree with the runs that were made there."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from specprof.analysis.arrays import Floats
from specprof.analysis.predict.lengths.curve import DRAWS
from specprof.analysis.predict.lengths.priors import PRIORS, Priors
from specprof.analysis.predict.lengths.run import Run, Server
from specprof.analysis.predict.lengths.step_cost import StepCost
from specprof.analysis.predict.lengths.tokens import Tokens, acceptance_for, tokens_at
from specprof.model.figure import Known, predicted

EVERY_LENGTH_UP_TO = 8
LONGER_LENGTHS = (10, 12, 16, 24, 32, 48, 64)
FURTHEST = 1.5  # times the longest run, above EVERY_LENGTH_UP_TO
RANGE_PERCENTS = (2.5, 97.5)
BAD_LUCK_PERCENT = 10
TIE, WORTH_A_CHANGE = 0.99, 1.02
OUTCOMES = 10  # of a run that is not made yet
WORTH_A_RUN, AS_TELLING = 0.003, 0.001  # as shares of the speed
SEED = 3


@dataclass(frozen=True)
class Forecast:
    """Each array has a row for each draw, and a column for each of `lengths`."""

    runs: Sequence[Run]
    cost: StepCost
    lengths: list[int]  # from 0
    tokens_per_step: Floats
    step_ms: Floats

    @cached_property
    def speeds(self) -> Floats:
        """Of one request, in tokens a millisecond."""
        return self.tokens_per_step / self.step_ms

    @property
    def ran(self) -> set[int]:
        return {run.k for run in self.runs}

    def gain(self, k: int, over: int) -> Known:
        speeds = self.speeds[:, [self.lengths.index(k), self.lengths.index(over)]]
        return summary(speeds[:, 0] / speeds[:, 1])

    def best(self, among: Sequence[int], ran: Collection[int] | None = None) -> int:
        """The fastest of those that stay near the top even with bad luck.

        A length that ran is preferred to a prediction that is hardly faster.
        """
        unlucky = np.percentile(self._shares_of_best(among), BAD_LUCK_PERCENT, axis=0)
        speeds = dict(zip(self.lengths, np.median(self.speeds, axis=0), strict=True))
        safe = [k for k, share in zip(among, unlucky, strict=True) if share >= TIE * unlucky.max()]
        best = max(safe, key=speeds.__getitem__)
        has_run = (k for k in among if k in (self.ran if ran is None else ran))
        fastest_run = max(has_run, key=speeds.__getitem__, default=best)
        return fastest_run if speeds[best] < WORTH_A_CHANGE * speeds[fastest_run] else best

    def most_telling(
        self, among: Sequence[int], tried: Collection[int]
    ) -> tuple[int, float] | None:
        """The length to run next, and the share of speed that its result is expected to gain.

        The draws are grouped by what the run would show, and each group chooses its own length.
        """
        shares, gains = self._shares_of_best(among), {}
        known = self.speeds[:, self.lengths.index(max(self.ran))]
        for k in (each for each in among if each not in tried):
            by_outcome = shares[np.argsort(self.speeds[:, self.lengths.index(k)] / known)]
            chosen = by_outcome.reshape(OUTCOMES, -1, len(among)).mean(axis=1).max(axis=1)
            gains[k] = float(chosen.mean() - shares.mean(axis=0).max())
        # Of runs that tell about as much, the fastest may also turn out to be the answer.
        telling = [k for k, gain in gains.items() if gain >= max(gains.values()) - AS_TELLING]
        if not telling:
            return None
        k = max(telling, key=lambda each: shares[:, among.index(each)].mean())
        return k, gains[k]

    def _shares_of_best(self, among: Sequence[int]) -> Floats:
        speeds = self.speeds[:, [self.lengths.index(k) for k in among]]
        return np.asarray(speeds / speeds.max(axis=1)[:, None])


def summary(draws: Floats) -> Known:
    """The median, with the range as its interval. Further digits would be chance."""
    found = np.percentile(draws, (RANGE_PERCENTS[0], 50, RANGE_PERCENTS[1]))
    low, middle, high = (float(f"{each:.4g}") for each in found)
    return predicted(middle).within((low, high))


def lengths_around(ran: Sequence[int]) -> list[int]:
    longer = (k for k in LONGER_LENGTHS if k <= FURTHEST * max(ran))
    return sorted({*range(EVERY_LENGTH_UP_TO + 1), *longer, *ran})


def forecast(
    runs: Sequence[Run], server: Server, lengths: list[int] | None = None, priors: Priors = PRIORS
) -> Forecast:
    """From one run for each of some lengths, of which at least one drafts."""
    lengths = lengths or lengths_around([run.k for run in runs])
    drafting = sorted((run for run in runs if run.k), key=lambda run: run.k)
    ks = np.array(lengths[1:], float)
    tokens = np.column_stack([np.ones(DRAWS), Tokens(drafting, server, priors).draws(ks)])

    nearest = [min(drafting, key=lambda run: abs(np.log(run.k / k))) for k in ks]
    with_draft = np.array(list(map(_with_draft, nearest, ks, np.median(tokens[:, 1:], axis=0))))
    drafted = with_draft * list(map(_draft_tokens, nearest, lengths[1:]))
    cost = StepCost(runs, server, priors)
    step_ms = cost.draws_ms(np.append(0, drafted), np.append(0, with_draft))
    if cost.has_drafting_apart:
        step_ms[:, 1:] += _drafting_ms(drafting, server, ks)
    tokens = _through(tokens, lengths, {0: 1} | {run.k: run.tokens_per_step for run in runs})
    step_ms = _through(step_ms, lengths, {run.k: run.step_ms for run in runs})
    return Forecast(runs, cost, lengths, tokens, step_ms)


def _through(draws: Floats, lengths: list[int], measured: dict[int, float]) -> Floats:
    """A noisy run is shown as it was measured, so its neighbours have to agree with that."""
    medians = dict(zip(lengths, np.median(draws, axis=0), strict=True))
    ks = sorted(measured)
    misses = np.log([measured[k] / medians[k] for k in ks])
    return np.asarray(draws * np.exp(np.interp(lengths, ks, misses)))


def _with_draft(run: Run, k: float, tokens_per_step: float) -> float:
    """Steps without a draft give a token each, so they are a fixed share of the tokens."""
    if k == run.k:
        return run.with_draft
    return max(1 - (1 - run.with_draft) * tokens_per_step / run.tokens_per_step, 0)


def _draft_tokens(run: Run, k: int) -> float:
    """A tree keeps its width, and a drafter that may stop early stops as readily as it did."""
    tokens = run.draft_tokens or run.k
    if tokens >= run.k or k == run.k:
        return tokens * (k / run.k)
    return tokens_at(acceptance_for(tokens, run.k - 1), k - 1)


def _drafting_ms(runs: Sequence[Run], server: Server, ks: Floats) -> Floats:
    """A line between the runs. Beyond them, it grows as this kind of drafter does."""
    growth = np.random.default_rng(SEED).random((DRAWS, 1))  # the share that follows the length
    if server.only_looks_up or server.drafts_token_by_token:
        growth[:] = server.drafts_token_by_token
    ms = np.interp(ks, [run.k for run in runs], [run.drafting_ms or 0 for run in runs])
    for run, is_beyond in ((runs[0], ks < runs[0].k), (runs[-1], ks > runs[-1].k)):
        times = np.array([_draft_tokens(run, int(k)) for k in ks]) / _draft_tokens(run, run.k)
        ms = ms + growth * ((run.drafting_ms or 0) - run.catch_up_ms) * (times - 1) * is_beyond
    return np.asarray(ms)
