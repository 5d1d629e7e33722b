"""What a trial of draft lengths measured. docs/reference/trial.md explains the method."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from specprof.analysis.measure.trial.exactness import Handicap, handicap_of
from specprof.analysis.measure.trial.sampling import Comparison, SampledArm, compare_arms
from specprof.analysis.observe.observations import Observations
from specprof.analysis.observe.timed import batch_cells
from specprof.analysis.resampling import Sampled
from specprof.model.figure import Absent, Bound, Figure, Known, derived, measured
from specprof.model.reasons import Why

__all__ = ["Arm", "Handicap", "Trial", "TrialPlain", "measure_trial"]

MOST_MISSED_SHARE = 0.5
SLIGHT_DRAFTING = 0.02  # of a step
DRAFTERS_HOST_WORK = 0.15  # of a step. So much of it has been seen outside the draft phase


@dataclass(frozen=True)
class Arm:
    """One draft length, at the trial's batch. At length 0 a drafter may still make one pass."""

    k: int
    steps: int
    step_ms: Figure
    tokens_per_step: Figure
    tokens_per_s: Figure
    draft_ms: Figure
    gain: Figure  # its tok/s over that of the server's own length
    handicap: Handicap | None

    @property
    def is_lower_bound(self) -> bool:
        """A server that was started at this length would be at least as fast."""
        return self.handicap is not None


@dataclass(frozen=True)
class TrialPlain:
    """Length 0 without its drafting, and the server's own length against that."""

    step_ms: Known
    speedup: Known
    break_even: Known
    without_collectives_ms: float | None


@dataclass(frozen=True)
class Trial:
    arms: list[Arm]  # by rising length. The last is the server's own
    batch: Known
    rounds: int
    requests: int
    missed_share: Known  # of the requests, which ended before they had met every length
    plain: TrialPlain | Absent
    speedup_by_load: dict[float, Known]  # by `batch_cells`


def measure_trial(seen: Observations) -> Trial | Absent | None:
    """None where no trial was asked for."""
    told = seen.facts.trial
    if problem := told.get("problem"):
        return Absent(Why.STATED(problem))
    if seen.trial is None:
        return Absent(Why.NO_TRIAL_STEPS()) if told else None
    found = compare_arms(seen.trial)
    if found is None:
        return Absent(Why.TOO_FEW_TRIAL_STEPS())
    cells = batch_cells(seen.trial.timed.steps)
    at_loads = {float(cell): compare_arms(seen.trial, cells == cell) for cell in cells.unique()}
    plains = {cell: _plain(seen, each) for cell, each in at_loads.items() if each is not None}
    return Trial(
        arms=[_arm(seen, found, each) for each in found.arms],
        batch=measured(found.batch),
        rounds=found.rounds,
        requests=found.requests,
        missed_share=measured(found.missed_share),
        plain=_plain(seen, found),
        speedup_by_load={c: p.speedup for c, p in plains.items() if isinstance(p, TrialPlain)},
    )


def _arm(seen: Observations, found: Comparison, arm: SampledArm) -> Arm:
    own, handicap = found.arms[-1], handicap_of(arm, found.arms[-1], seen.facts)
    of_time, of_rate = (Bound.AT_MOST, Bound.AT_LEAST) if handicap else (None, None)
    draft_ms: Figure = seen.lacking("draft")
    if arm.draft_ms is not None:
        draft_ms = Known(float(arm.draft_ms[0]), None, of_time)
    step_ms = Known(float(arm.step_ms[0]), None, of_time, found.by_round.interval(arm.step_ms))
    rate = arm.delivered / arm.step_ms
    return Arm(
        k=arm.length,
        steps=len(arm.steps),
        step_ms=step_ms,
        tokens_per_step=_of_tokens(found, arm.tokens) if arm.length else measured(1.0),
        tokens_per_s=_of_tokens(found, 1000 * found.batch * rate).bounded(of_rate),
        draft_ms=draft_ms,
        gain=_of_tokens(found, rate * own.step_ms / own.delivered).bounded(of_rate),
        handicap=handicap,
    )


def _of_tokens(found: Comparison, figure: Sampled) -> Known:
    """Where most requests are shorter than a round, each arm has its own sample of them."""
    is_rough = found.missed_share > MOST_MISSED_SHARE
    origin = Why.SHORT_TRIAL_REQUESTS(found.missed_share) if is_rough else None
    fewest = min(found.by_round, found.by_request, key=lambda groups: groups.count)
    return Known(float(figure[0]), origin, None, fewest.interval(figure))


def _plain(seen: Observations, found: Comparison) -> TrialPlain | Absent:
    off, own = found.arms[0], found.arms[-1]
    if off.length:
        return Absent(Why.TOO_FEW_TRIAL_STEPS())
    draft_ms = np.zeros(1) if off.draft_ms is None else off.draft_ms
    plain_ms = off.step_ms - draft_ms
    if plain_ms[0] <= 0:  # only in a damaged file
        return Absent(Why.TOO_FEW_TRIAL_STEPS())
    drafting = float(draft_ms[0] / plain_ms[0])
    is_bound = off.draft_ms is None or handicap_of(off, own, seen.facts) is not None
    step_ms = Known(
        float(plain_ms[0]),
        Why.TRIAL_LESS_DRAFTING() if drafting > SLIGHT_DRAFTING else None,
        Bound.AT_MOST if is_bound else None,
        found.by_round.interval(plain_ms),
    )
    ratio = _of_tokens(found, own.delivered * plain_ms / own.step_ms)
    speedup = derived(ratio.value, step_ms, ratio)
    if ratio.interval is not None:
        # Taking the drafting off leaves the drafter's work on the host. And on a GPU, the
        # drafting may have run beside other work, and so have cost less than its time.
        low, high = ratio.interval
        overlap = drafting if (off.steps["clock"] == "device").any() else 0
        low, high = low / (1 + min(drafting, DRAFTERS_HOST_WORK)), high * (1 + overlap)
        speedup = speedup.within((low, high))
    alone_ms = None
    if off.target_collectives_ms is not None and not is_bound:
        alone_ms = step_ms.value - off.target_collectives_ms
    return TrialPlain(step_ms, speedup, float(own.step_ms[0]) / step_ms, alone_ms)
