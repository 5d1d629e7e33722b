"""Finding the same steps in two recordings, by their content and order. No clock is shared.

Keys repeat when requests do. The right repeat is the one with the same rhythm: ranks that wait
for each other share every hiccup, while the times of any other repeat wander off.
"""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd

from specprof.model.tables import Rows
from specprof.records import ABSENT

FEWEST_STEPS, ENOUGH_STEPS = 8, 32
WINDOW_STEPS, WINDOWS, MOST_SEEDS = 24, 24, 6
MANY_PLACES = 3000  # of more, only the steadiest are followed further
STRETCH_STEPS = 256  # that share one estimate of the offset
LARGEST_DRIFT = 2e-4  # between two clocks
LEAST_MATCHED = 0.8  # of the steps in the common time
# Over this many steps, a wandering offset changes about four times as much as over one.
FAR_STEPS, LARGEST_WANDER = 16, 2.5
NEGLIGIBLE_SHARE, LARGEST_PAUSE_DRIFT = 0.02, 0.05  # of a step
LEAST_MEETING, MEETING_SLACK_NS = 0.75, 50_000
LIKE_NOISE = 1.5
UNMATCHED = -1


class StepMarks(NamedTuple):
    """In the order of the steps."""

    keys: Rows
    at_ns: Rows
    call_ns: Rows  # the length of the all-reduce that ended then, or ABSENT


class Alignment(NamedTuple):
    lead: Rows  # positions, pair by pair
    other: Rows
    offsets_ns: Rows  # of the other's clock, at each pair
    noise_ns: int  # the median distance of a pair from its offset


def align(lead: StepMarks, other: StepMarks) -> Alignment | None:
    """None if they have too few steps in common."""
    if min(len(lead.keys), len(other.keys)) < FEWEST_STEPS:
        return None
    period_ns = max(float(np.median(np.diff(lead.at_ns))), 1.0)
    tried = (_alignment(lead, other, seed, period_ns) for seed in _seeds(lead, other))
    found = [alignment for alignment in tried if alignment is not None]
    found = [alignment for alignment in found if len(alignment.lead) >= ENOUGH_STEPS] or found
    least_ns = min((alignment.noise_ns for alignment in found), default=0)
    quiet = (alignment for alignment in found if alignment.noise_ns <= LIKE_NOISE * least_ns)
    return max(quiet, key=lambda alignment: len(alignment.lead), default=None)


def _seeds(lead: StepMarks, other: StepMarks) -> list[tuple[int, int]]:
    """Likely pairs. What two recordings share begins at the start of one, so both are tried."""
    pairs = [*_best_places(lead, other), *((i, j) for j, i in _best_places(other, lead))]
    by_lag = {j - i: (j, i) for j, i in pairs}
    return [by_lag[lag] for lag, _ in Counter(j - i for j, i in pairs).most_common(MOST_SEEDS)]


def _best_places(whole: StepMarks, part: StepMarks) -> list[tuple[int, int]]:
    """For some stretches of `part`: where in `whole` they fit best, and where they start."""
    last, places = len(part.keys) - FEWEST_STEPS, []
    starts = {*np.linspace(0, last, WINDOWS).astype(int).tolist(), *range(min(last, 4))}
    for start in sorted(starts):
        for length in (min(WINDOW_STEPS, len(part.keys) - start), FEWEST_STEPS):
            stretch = StepMarks(*(column[start : start + length] for column in part))
            if (place := _best_place(whole, stretch, start)) is not None:
                places.append((place, start))
                break
    return places


def _best_place(whole: StepMarks, stretch: StepMarks, near: int) -> int | None:
    fits = np.flatnonzero(
        whole.keys[: max(len(whole.keys) - len(stretch.keys) + 1, 0)] == stretch.keys[0]
    )
    unsteady_ns = np.zeros(len(fits))
    for ahead in range(1, len(stretch.keys)):
        is_same = whole.keys[fits + ahead] == stretch.keys[ahead]
        fits, unsteady_ns = fits[is_same], unsteady_ns[is_same]
        passed_ns = whole.at_ns[fits + ahead] - whole.at_ns[fits]
        unsteady_ns += np.abs(passed_ns - (stretch.at_ns[ahead] - stretch.at_ns[0]))
        if len(fits) > MANY_PLACES:
            best = np.argpartition(unsteady_ns, len(fits) // 3)[: len(fits) // 3]
            fits, unsteady_ns = fits[best], unsteady_ns[best]
    return int(fits[np.lexsort((abs(fits - near), unsteady_ns))[0]]) if len(fits) else None


def _alignment(
    lead: StepMarks, other: StepMarks, seed: tuple[int, int], period_ns: float
) -> Alignment | None:
    ours, theirs = _in_order(lead, other, _follow(lead, other, seed, period_ns))
    if len(ours) < FEWEST_STEPS:
        return None
    apart_ns, times_ns = other.at_ns[theirs] - lead.at_ns[ours], lead.at_ns[ours]
    stretches = _stretches(np.arange(len(ours)))
    offsets_ns = _offsets_ns(apart_ns, times_ns, stretches)

    their_ns = other.at_ns - int(np.median(offsets_ns))
    first_ns, last_ns = max(lead.at_ns[0], their_ns[0]), min(lead.at_ns[-1], their_ns[-1])
    common = min(int(((ns >= first_ns) & (ns <= last_ns)).sum()) for ns in (lead.at_ns, their_ns))
    if len(ours) < LEAST_MATCHED * common or _wanders(apart_ns, times_ns, period_ns):
        return None
    later_ns = apart_ns - offsets_ns
    # No rank leaves an all-reduce before all have entered it.
    our_ns, their_ns = lead.call_ns[ours], other.call_ns[theirs]
    slack_ns = MEETING_SLACK_NS + LARGEST_DRIFT * max(np.ptp(times_ns[s]) for s in stretches)
    meets = (later_ns >= -our_ns - slack_ns) & (later_ns <= their_ns + slack_ns)
    if (meets | (our_ns == ABSENT) | (their_ns == ABSENT)).mean() < LEAST_MEETING:
        return None
    # Clocks drift on while the server idles. Only now, since any runs fit in short enough pieces.
    is_pause = LARGEST_DRIFT * np.diff(times_ns) > LARGEST_PAUSE_DRIFT * period_ns
    busy = np.split(np.arange(len(ours)), np.flatnonzero(is_pause) + 1)
    offsets_ns = _offsets_ns(apart_ns, times_ns, [s for each in busy for s in _stretches(each)])
    return Alignment(ours, theirs, offsets_ns, int(np.median(np.abs(later_ns))))


def _stretches(positions: Rows) -> list[Rows]:
    return np.array_split(positions, -(-len(positions) // STRETCH_STEPS))


def _offsets_ns(apart_ns: Rows, times_ns: Rows, stretches: list[Rows]) -> Rows:
    base_ns = int(apart_ns[0])  # a float has too few digits for a clock
    medians = [(np.median(times_ns[s]), np.median(apart_ns[s] - base_ns)) for s in stretches]
    drifts_ns: Rows = np.interp(times_ns, *np.array(medians).T).astype(np.int64)
    return base_ns + drifts_ns


def _wanders(apart_ns: Rows, times_ns: Rows, period_ns: float) -> bool:
    def change_ns(values_ns: Rows, steps: int) -> float:
        return float(np.median(np.abs(values_ns[steps:] - values_ns[:-steps])))

    far = min(FAR_STEPS, len(apart_ns) // 2)
    allowed_ns = NEGLIGIBLE_SHARE * period_ns + LARGEST_DRIFT * change_ns(times_ns, far)
    return change_ns(apart_ns, far) > LARGEST_WANDER * change_ns(apart_ns, 1) + allowed_ns


def _follow(lead: StepMarks, other: StepMarks, seed: tuple[int, int], period_ns: float) -> Rows:
    """The lead's position for each of the other's steps, from the seed outwards both ways."""
    count, partners = len(lead.keys), np.full(len(other.keys), UNMATCHED)
    codes = np.unique(np.concatenate([lead.keys, other.keys]), return_inverse=True)[1]
    by_key = np.sort(codes[:count] * (count + 1) + np.arange(count))
    seed_at = (seed[0] + np.arange(FEWEST_STEPS), seed[1] + np.arange(FEWEST_STEPS))
    for positions in (np.arange(seed[1], len(partners)), np.arange(seed[1])[::-1]):
        offset_ns = int(np.median(other.at_ns[seed_at[1]] - lead.at_ns[seed_at[0]]))
        last = seed
        for start in range(0, len(positions), STRETCH_STEPS):
            own = positions[start : start + STRETCH_STEPS]
            expected_ns = other.at_ns[own] - offset_ns
            near = codes[count + own] * (count + 1) + np.searchsorted(lead.at_ns, expected_ns)
            after = np.searchsorted(by_key, near)
            # The next in order, and the two with the same key that are nearest in time.
            options = by_key[np.clip([after - 1, after], 0, count - 1)] % (count + 1)
            options = np.vstack([np.clip(own + last[0] - last[1], 0, count - 1), options])
            off_ns = np.abs(lead.at_ns[options] - expected_ns).astype(float)
            off_ns[lead.keys[options] != other.keys[own]] = np.inf
            off_ns -= LARGEST_DRIFT * np.abs(other.at_ns[own] - other.at_ns[last[1]])
            choice = np.where(off_ns[0] < period_ns / 2, 0, off_ns.argmin(axis=0))
            columns = np.arange(len(own))
            is_near = off_ns[choice, columns] < 2 * period_ns
            if is_near.any():
                theirs, ours = own[is_near], options[choice, columns][is_near]
                partners[theirs], last = ours, (int(ours[-1]), int(theirs[-1]))
                offset_ns = int(np.median(other.at_ns[theirs] - lead.at_ns[ours]))
    return partners


def _in_order(lead: StepMarks, other: StepMarks, partners: Rows) -> tuple[Rows, Rows]:
    """Where a rank stalled, the order of its neighbours says more than the step's own time."""
    positions = np.arange(len(partners))
    lags = pd.Series(np.where(partners == UNMATCHED, np.nan, partners - positions))
    usual = lags.where(lags == lags.rolling(9, center=True, min_periods=1).median())
    before, after = usual.ffill(), usual.bfill()
    is_at_an_end = (before.isna() != after.isna()).to_numpy()
    by_order = positions + before.fillna(after).fillna(0).to_numpy(np.int64)
    is_clear = (before == after).to_numpy() | (is_at_an_end & (partners != UNMATCHED))
    fits = is_clear & (by_order >= 0) & (by_order < len(lead.keys))
    fits[fits] = lead.keys[by_order[fits]] == other.keys[fits]
    partners = np.where(fits, by_order, partners)
    is_later = partners > np.maximum.accumulate(np.append(UNMATCHED, partners[:-1]))
    return partners[is_later], positions[is_later]
