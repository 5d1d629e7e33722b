"""The one place where a recording is read for analysis."""

from __future__ import annotations

from specprof.collectors.engines.registry import with_traits
from specprof.recording.reader import Recording
from specprof.recording.stores import Place
from specprof.session.console import Advance


def read_recording(
    place: Place, last_steps: int | None = None, advance: Advance | None = None
) -> Recording:
    """As `Recording`, and its engine says what its settings mean, in `facts.traits`."""
    recording = Recording(place, last_steps, advance)
    recording.facts = with_traits(recording.facts)
    return recording
