"""tok/s at another draft length, acceptance or link latency, alone or together.

Each change alone is priced as the report prices it. All else is marked as an extrapolation.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from specprof.model.figure import (
    OPPOSITE,
    Absent,
    Bound,
    Figure,
    Interval,
    Known,
    derived,
    predicted,
)
from specprof.model.reasons import Reason, Why

DRAFT_LENGTH, ACCEPTANCE, LINK_LATENCY = KNOBS = ("draft length", "acceptance", "link latency")


class Length(NamedTuple):
    """As multiples of today's."""

    tokens: float
    step: float
    step_range: Interval


@dataclass(frozen=True)
class Knob:
    values: tuple[float, ...]
    today: Known
    good: float | None  # at which it gives the report's what-if


@dataclass(frozen=True)
class Prediction:
    gain: Known  # its interval is over every step cost that fits the data
    tokens_per_s: Figure
    tokens_per_step: Figure
    step_ms: Figure
    extrapolations: tuple[Reason, ...]


@dataclass(frozen=True)
class Scenarios:
    knobs: dict[str, Knob | Absent]
    tokens_per_s: Figure
    tokens_per_step: Figure
    step_ms: Figure
    accept_length: Figure  # stands in for absent tokens per step, which it bounds
    depth: int | None
    lengths: dict[int, Length]
    drafted_step: float  # what a step with a draft costs, as a multiple of the mean step
    link_savings: dict[float, float]  # by latency, as shares of the step
    link_bound: Bound | None  # of the gain from each
    acceptance_bound: Bound | None

    def predict(self, settings: dict[str, float]) -> Prediction:
        """`settings` has one of its `values` for each knob that is not as it is today."""
        if not settings:
            today = (f for f in (self.tokens_per_s, self.tokens_per_step) if isinstance(f, Known))
            gain = derived(1.0, *today)
            return Prediction(gain, self.tokens_per_s, self.tokens_per_step, self.step_ms, ())
        tokens, steps, notes = predicted(1.0), [1.0, 1.0, 1.0], []
        depth = int(settings.get(DRAFT_LENGTH, self.depth or 0))
        if DRAFT_LENGTH in settings:
            length = self.lengths[depth]
            tokens, steps = predicted(length.tokens), [length.step, *length.step_range]
            if depth > (self.depth or 0):
                notes.append(Why.LONGER_DRAFT())
                notes += [] if ACCEPTANCE in settings else [Why.DEEPER_POSITIONS()]
        if ACCEPTANCE in settings:
            today_tokens = self.tokens_per_step.value or self.accept_length.value or 1.0
            tokens = predicted(tokens_at(settings[ACCEPTANCE], depth) / today_tokens)
            tokens = tokens.bounded(self.acceptance_bound)
            steps = [step * self.drafted_step for step in steps]
        saved = self.link_savings[settings[LINK_LATENCY]] if LINK_LATENCY in settings else 0.0
        # Collectives may or may not grow with the step, so the slower of the two is taken.
        likeliest, low, high = (max(each - saved, each * (1 - saved)) for each in steps)
        step = predicted(likeliest).bounded(OPPOSITE[self.link_bound] if saved > 0 else None)
        if saved < 0:
            notes.append(Why.SLOWER_LINK())
        if len(settings) > 1:
            notes.append(Why.COMBINED_CHANGES())
        gain = (tokens / step).within((tokens.value / high, tokens.value / low))
        return Prediction(
            gain=gain,
            tokens_per_s=gain * self.tokens_per_s,
            tokens_per_step=tokens.bounded(None) * self.tokens_per_step,
            step_ms=step * self.step_ms,
            extrapolations=tuple(notes),
        )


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
