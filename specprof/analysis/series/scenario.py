"""tok/s at another draft length, acceptance or link latency, alone or together.

Each change alone is priced as the report prices it. All else is marked as an extrapolation.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import NamedTuple

from specprof.analysis.resampling import Interval

DRAFT_LENGTH, ACCEPTANCE, LINK_LATENCY = KNOBS = ("draft length", "acceptance", "link latency")
LONGER = "no draft this long was seen; a token costs what it does today"
DEEPER = "its further positions are accepted as often as today's last"
SLOWER = "no link this slow was seen: every collective is given the same added delay"
TOGETHER = "the changes are priced one by one, and then combined"


class Length(NamedTuple):
    """As multiples of today's."""

    tokens: float
    step: float
    step_range: Interval


@dataclass(frozen=True)
class Knob:
    """One without `values` cannot be turned, and `why_not` says how to get it."""

    values: tuple[float, ...] = ()
    today: float | None = None
    good: float | None = None  # at which it gives the report's what-if
    why_not: str = ""


UNKNOWN = Knob(why_not="it needs the recording")


@dataclass(frozen=True)
class Prediction:
    gain: float
    gain_range: Interval  # over every step cost that fits the data
    tokens_per_s: float | None
    tokens_per_step: float | None
    step_ms: float | None
    bound: str  # "≤", "≥" or nothing
    extrapolations: tuple[str, ...]


@dataclass(frozen=True)
class Scenarios:
    knobs: dict[str, Knob] = field(default_factory=lambda: dict.fromkeys(KNOBS, UNKNOWN))
    tokens_per_s: float | None = None
    tokens_per_step: float | None = None
    step_ms: float | None = None
    depth: int | None = None
    lengths: dict[int, Length] = field(default_factory=dict)
    drafted_step: float = 1.0  # what a step with a draft costs, as a multiple of the mean step
    link_savings: dict[float, float] = field(default_factory=dict)  # by latency, as shares of it
    link_is_upper_bound: bool = False
    link_is_lower_bound: bool = False
    accept_length: float | None = None  # stands in for absent tokens per step, which it bounds
    acceptance_is_lower_bound: bool = False

    def predict(self, settings: dict[str, float]) -> Prediction:
        """`settings` has one of its `values` for each knob that is not as it is today."""
        tokens, steps, notes = 1.0, [1.0, 1.0, 1.0], []
        depth = int(settings.get(DRAFT_LENGTH, self.depth or 0))
        if DRAFT_LENGTH in settings:
            length = self.lengths[depth]
            tokens, steps = length.tokens, [length.step, *length.step_range]
            if depth > (self.depth or 0):
                notes += [LONGER] + [DEEPER] * (ACCEPTANCE not in settings)
        if ACCEPTANCE in settings:
            today = self.tokens_per_step or self.accept_length or 1.0
            tokens = tokens_at(settings[ACCEPTANCE], depth) / today
            steps = [step * self.drafted_step for step in steps]
        saved = self.link_savings[settings[LINK_LATENCY]] if LINK_LATENCY in settings else 0.0
        # Collectives may or may not grow with the step, so the slower of the two is taken.
        step, low, high = (max(each - saved, each * (1 - saved)) for each in steps)
        notes += [SLOWER] * (saved < 0) + [TOGETHER] * (len(settings) > 1)
        gain = tokens / step
        is_lower_bound = ACCEPTANCE in settings and self.acceptance_is_lower_bound
        at_least = "≥" if is_lower_bound or (saved > 0 and self.link_is_lower_bound) else ""
        return Prediction(
            gain=gain,
            gain_range=(tokens / high, tokens / low),
            tokens_per_s=self.tokens_per_s and self.tokens_per_s * gain,
            tokens_per_step=self.tokens_per_step and self.tokens_per_step * tokens,
            step_ms=self.step_ms and self.step_ms * step,
            bound="≤" * (saved > 0 and self.link_is_upper_bound) or at_least,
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
