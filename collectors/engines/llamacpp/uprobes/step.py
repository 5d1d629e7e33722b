"""What the probes saw of one step, before it is checked and counted."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from specprof.records import ABSENT, Phase


@dataclass
class Slot:
    """One request's share of a forward pass. Its sampler's address tells it from the others."""

    sampler: int
    first_row: int  # in the batch
    ends_prompt: bool
    samples: int = 0
    delivered: int = 0
    told_accepted: int | None = None  # what the server told its drafters
    drafter: str | None = None


@dataclass
class Step:
    start_ns: int
    previous_end_ns: int  # ABSENT unless the step before it was seen
    end_ns: int = ABSENT
    ordinal: int | None = None  # of its hit on the probe that counts steps
    is_whole: bool = True
    has_decoded: bool = False
    tokens: int = ABSENT
    outputs: int = ABSENT  # rows of the batch whose logits are kept
    has_waiting_prompt: bool = False
    slots: list[Slot] = field(default_factory=list)
    spans: list[tuple[Phase, int, int]] = field(default_factory=list)
    drafter_calls: Counter[str] = field(default_factory=Counter)
    drafter_ns: Counter[str] = field(default_factory=Counter)
    phase: Phase = Phase.HOST
    _phase_since_ns: int = 0

    def enter(self, phase: Phase, at_ns: int) -> None:
        """Phases are exclusive: entering one ends the one before."""
        if phase is not self.phase:
            if self.phase is not Phase.HOST:
                self.spans.append((self.phase, self._phase_since_ns, at_ns - self._phase_since_ns))
            self.phase, self._phase_since_ns = phase, at_ns
        self.end_ns = at_ns
