"""Observations from single steps, from windows or from traces. `observe` chooses the builder."""

from __future__ import annotations

from specprof.analysis.observe.builders import steps, traces, windows
from specprof.analysis.observe.estimates import Estimator
from specprof.analysis.observe.observations import Observations, SourceKind
from specprof.model.facts import Facts
from specprof.recording.reader import Recording

SOURCES = {each.name: each for each in (traces.TRACES, *windows.SOURCES)}


def source_of(facts: Facts) -> SourceKind:
    return SOURCES.get(facts.source or "", steps.RECORDING)


def observe(
    recording: Recording, estimator: Estimator | None = None, with_prefill: bool | None = None
) -> Observations:
    """`estimator` is asked where collectives were neither measured nor traced in some steps.

    `with_prefill` is for a baseline, whose times must be of the same kind as the run's.
    """
    source = source_of(recording.facts)
    if source is traces.TRACES:
        return traces.observe_traces(recording)
    if source is steps.RECORDING:
        return steps.observe_steps(recording, estimator)
    return windows.observe_windows(recording, source, estimator, with_prefill)
