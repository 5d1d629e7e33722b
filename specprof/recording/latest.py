"""The end of a recording, found at a cost that does not depend on its length."""

from __future__ import annotations

import copy
from typing import NamedTuple

import pandas as pd

from specprof.model.facts import Facts
from specprof.recording.reader import Recording

FIRST_GUESS_ROWS, GROWTH = 2000, 8


class Mark(NamedTuple):
    """It changes whenever the file gains anything that a report shows."""

    steps: int
    windows: int
    facts: Facts


def mark_of(recording: Recording) -> Mark:
    steps, windows = recording.steps["step"], recording.windows["window"]
    return Mark(_count(steps), _count(windows), recording.facts)


def rows_within(recording: Recording, seconds: float) -> int | None:
    """The `last_steps` that go back that far from the latest. None for all, or without a clock."""
    mark, guess = mark_of(recording), FIRST_GUESS_ROWS
    total = mark.windows if recording.facts.has_windows else mark.steps
    while True:
        if recording.facts.has_windows:
            times_ns = Recording(recording.path, guess).windows["at_ns"]
        else:
            times_ns = recording.rows("steps", range(max(total - guess, 0), total))["result_ns"]
        is_older = (times_ns < times_ns.max() - seconds * 1e9).fillna(False).to_numpy(bool)
        if is_older.any():
            return max(int(is_older[::-1].argmax()), 1)
        if guess >= total:
            return None
        guess *= GROWTH


def latest_windows(recording: Recording, seconds: float) -> Recording:
    """Cut to the end of the run that its facts describe, which need not be the file's last."""
    windows, cut = recording.windows, copy.copy(recording)
    is_own = windows["run"].fillna(0) == recording.facts.run
    is_older = windows["at_ns"] < windows["at_ns"][is_own].max() - seconds * 1e9
    cut.windows = windows[~(is_own & is_older.fillna(False))]
    return cut


def _count(numbers: pd.Series) -> int:
    return int(numbers.max()) + 1 if len(numbers) else 0
