"""The one run that would most reduce the doubt about the best lengths."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

from specprof.analysis.predict.lengths.forecast import WORTH_A_RUN
from specprof.analysis.tuning.table import TunedLoad, Tuning, tune
from specprof.recording.reader import Recording

FIRST_LENGTHS = (3, 2, 1)  # from 3, the forecast reaches both ways. A failed start tries the next
MOST_STARTS = 5  # with drafts


class Purpose(Enum):
    """The most pressing first."""

    REPEAT = auto()  # the plain run, which drifted
    BASELINE = auto()  # without it, nothing says whether speculation pays
    FIND_FASTER = auto()
    CONFIRM = auto()  # the best length is only predicted
    LITTLE = auto()  # it is unlikely to change the advice


class NextRun(NamedTuple):
    k: int
    batch: int
    purpose: Purpose
    expected_gain: float = 0  # as a share of tok/s: what its result is worth, on average


def next_run(tuning: Tuning, tried: Collection[int] = ()) -> NextRun | None:
    """None where every length that could be the best has run, or been tried."""
    runs = (run for load in tuning.loads for run in _candidates(load, {*tried}))
    return min(runs, key=lambda run: (run.purpose.value, -run.expected_gain), default=None)


def length_worth_a_start(recordings: Sequence[Recording], tried: Collection[int]) -> int | None:
    """For a server that is then measured at every load. `tried` may have failed to start."""
    tuning = tune(recordings)
    if not tuning.loads:
        return next((k for k in FIRST_LENGTHS if k not in tried), None)
    run = next_run(tuning, {0, *tried})
    if run is None or run.purpose is Purpose.LITTLE or len({*tried} - {0}) >= MOST_STARTS:
        return None
    return run.k


def _candidates(tuned: TunedLoad, tried: set[int]) -> Iterator[NextRun]:
    can_repeat = 0 not in tried
    batch, tried = tuned.load.batch, tried | {*tuned.load.measured}
    if tuned.load.has_drifted and can_repeat:
        yield NextRun(0, batch, Purpose.REPEAT)
    if 0 not in tried:
        yield NextRun(0, batch, Purpose.BASELINE)
    if tuned.best.k not in tried:
        yield NextRun(tuned.best.k, batch, Purpose.CONFIRM)
    rates = {k: each.tokens_per_s.value for k, each in tuned.load.measured.items() if k}
    if rates and rates[max(rates)] < max(rates.values()):  # so the peak is behind the longest run
        tried |= {k for k in tuned.lengths if k > max(rates)}
    if telling := tuned.forecast.most_telling(tuned.choices, tried):
        k, gain = telling
        purpose = Purpose.FIND_FASTER if gain >= WORTH_A_RUN else Purpose.LITTLE
        yield NextRun(k, batch, purpose, gain)
