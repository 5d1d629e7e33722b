"""Choosing among the runs of a log, or of a server that came back with other settings."""

from __future__ import annotations

import copy
from dataclasses import replace

from specprof.errors import SpecprofError
from specprof.recording.reader import Recording


def every_run(recording: Recording) -> list[Recording]:
    """Each is the recording with one run's facts."""
    runs, whole = [], recording.facts
    for facts in whole.runs:
        runs.append(copy.copy(recording))
        runs[-1].facts = replace(facts, runs=whole.runs, source=facts.source or whole.source)
    return [recording if run.facts.run == whole.run else run for run in runs] or [recording]


def numbered_run(recording: Recording, number: int | None) -> Recording:
    """People count runs from 1."""
    if number is None:
        return recording
    runs = every_run(recording)
    if not 1 <= number <= len(runs):
        has = "one run" if len(runs) == 1 else f"runs 1 to {len(runs)}"
        raise SpecprofError(f"there is no run {number}: {recording.name} has {has}.")
    return runs[number - 1]
